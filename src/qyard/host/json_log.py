"""A log with one JSON object on each line."""

import io
import json
import logging
from datetime import UTC, datetime


class Formatter(logging.Formatter):
    def __init__(self, program: str) -> None:
        super().__init__()
        self._program = program

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "program": self._program,
            "pid": record.process,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class Stderr(io.TextIOBase):
    """Logs what would be printed, such as the error with which a daemon refuses to start."""

    _begun = ""

    def write(self, text: str) -> int:
        self._begun += text
        if self._begun.endswith("\n"):
            whole, self._begun = self._begun.rstrip(), ""
            logging.getLogger("stderr").error("%s", whole)
        return len(text)

    def fileno(self) -> int:
        return 2
