"""How many commits a store in a file has confirmed, kept where SQLite cannot lose it.

SQLite takes a bad frame in its log for the end of it, and drops all later commits without a word.
The mark is written after each commit has been synced, and is not synced itself. So a power cut can
leave it behind the store, or unreadable, but never ahead.
"""

import contextlib
import os
import zlib

from qyard.host.files import read_if_present

SUFFIX = "-mark"


def read(store_path: str) -> int:
    """0 if nothing is known."""
    raw = read_if_present(store_path + SUFFIX, 0, 100) or b""
    digits = raw.partition(b" ")[0]
    return int(digits) if digits.isdigit() and raw == _text(int(digits)) else 0


class Mark:
    def __init__(self, store_path: str) -> None:
        self._path, self._descriptor = store_path + SUFFIX, -1

    def set(self, commits: int) -> None:
        with contextlib.suppress(OSError):  # One that is behind only notices less.
            if self._descriptor < 0:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._descriptor, _text(commits), 0)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


def _text(commits: int) -> bytes:
    digits = b"%020d" % commits
    return b"%s %08x\n" % (digits, zlib.crc32(digits))
