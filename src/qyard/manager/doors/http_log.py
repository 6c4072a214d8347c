"""What the HTTP server may write to qm's log, which no caller must be able to fill."""

import logging
import time

from aiohttp import web
from aiohttp.http import HttpProcessingError

ERRORS_PER_MINUTE = 10


class _Ration(logging.Filter):
    _minute = _count = 0

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError | web.RequestPayloadError):
            return False  # The caller's fault, and the caller was told.
        if self._minute != (minute := int(time.monotonic() // 60)):
            self._minute, self._count = minute, 0
        self._count += 1
        return self._count <= ERRORS_PER_MINUTE


def http_log() -> logging.Logger:
    log = logging.getLogger(__name__)
    log.filters = [_Ration()]
    return log
