"""A daemon's log. It is stderr, and neither a full disk nor a long life troubles it."""

import contextlib
import logging
import os
import sys

from qyard.model.errors import InputError

MAX_LOG_BYTES = 16 << 20
OLDER = ".old"
FORMAT_VARIABLE = "QYARD_LOG_FORMAT"


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.path: str | None = None  # Only of a file that is ours to rotate.
        self.max_bytes = MAX_LOG_BYTES
        self._lost = 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = f"{self.format(record)}\n"
        except Exception:
            self.handleError(record)
            return
        if self._lost:  # The last may have been cut short.
            gap = {"name": __name__, "levelname": "WARNING", **about("log_gap", lost=self._lost)}
            gap["msg"] = f"({self._lost:,} messages could not be written here)"
            text = f"\n{self.format(logging.makeLogRecord(gap))}\n{text}"
        with contextlib.suppress(OSError):
            self._rotate()
        try:
            data = text.encode(errors="backslashreplace")
            while data:
                data = data[os.write(2, data) :]
            self._lost = 0
        except OSError:
            self._lost += 1

    def _rotate(self) -> None:
        if self.path is None or (status := os.fstat(2)).st_size < self.max_bytes:
            return
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(status, os.stat(self.path)):  # Or one who shares it was first.
                os.replace(self.path, self.path + OLDER)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        fresh = os.open(self.path, flags, status.st_mode & 0o666)
        try:
            for number in (1, 2):
                if os.path.samestat(status, os.fstat(number)):
                    os.dup2(fresh, number)
        finally:
            os.close(fresh)


_handler = _Handler()


def begin(program: str) -> None:
    with contextlib.suppress(OSError):
        path = os.readlink("/proc/self/fd/2")
        _handler.path = path if os.path.basename(path) == f"{program}.log" else None
    form = f"%(asctime)s {program}: %(message)s"
    logging.basicConfig(handlers=[_handler], level=logging.INFO, format=form)
    if (chosen := os.environ.get(FORMAT_VARIABLE) or "text") == "json":
        from qyard.host import json_log

        _handler.setFormatter(json_log.Formatter(program))
        sys.stderr = json_log.Stderr()
    elif chosen != "text":
        raise InputError(f"{chosen!r} is neither text nor json", where=FORMAT_VARIABLE)


def about(event: str, **facts: object) -> dict[str, object]:
    """The `extra` of a message that programs may look for. A JSON log gives each its own key."""
    return {"facts": {"event": event, **facts}}


def limit(max_bytes: int) -> None:
    _handler.max_bytes = max_bytes
