"""Adds events to a log exactly once, though others write to it and any writer may be killed."""

import contextlib
import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from qyard.formats.condor.event_log import END, STAMP_CHARS
from qyard.host.files import sync

LOCK_PATIENCE_S = 5
LONGEST_EVENT_BYTES = 1 << 20
_END = END.encode()


class HalfWrittenError(OSError):
    """Some of the events may be in the file."""


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def append_once(path: str, events: Sequence[bytes], since: int, umask: int) -> None:
    """Appends those of the events that the file has not gained since it was that long."""
    with _opened(path, umask) as descriptor:
        size = os.fstat(descriptor).st_size
        data = b"".join(events)
        if size != since:
            with open(descriptor, "rb", closefd=False) as file:
                file.seek(since if since < size else 0)
                data = _lacking(file, events)
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
            os.fsync(descriptor)
        except OSError as error:
            if written and not _take_back(descriptor, size, written):
                raise HalfWrittenError(error.errno, error.strerror) from None
            raise
    if not size:
        with contextlib.suppress(OSError):  # One may write in a directory that one cannot read.
            sync(os.path.dirname(path))


@contextlib.contextmanager
def _opened(path: str, umask: int) -> Iterator[int]:
    flags, mode = os.O_RDWR | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY, 0o666 & ~umask
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, mode)
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, mode)  # The process's own umask is another job's.
    except FileExistsError:
        descriptor = os.open(path, flags | os.O_CREAT, mode)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "it is not a plain file")
        _lock(descriptor)
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> None:
    """Against other couriers. A file system without locks still has O_APPEND."""
    deadline = time.monotonic() + LOCK_PATIENCE_S
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        except OSError:
            return None
    raise OSError(errno.EAGAIN, "another program keeps it locked")


def _lacking(file: BinaryIO, events: Sequence[bytes]) -> bytes:
    found, tail = 0, b""
    while found < len(events) and (line := file.readline(LONGEST_EVENT_BYTES)):
        tail = tail + line if len(tail) < LONGEST_EVENT_BYTES else line
        if line == _END:
            found += len(tail) == len(events[found]) and _begins(events[found], tail)
            tail = b""
    rest = b"".join(events[found:])
    return rest[len(tail) :] if rest and _begins(events[found], tail) else rest


def _begins(event: bytes, text: bytes) -> bool:
    """The time is left out, since the last courier may have had another time zone."""
    start = event.index(b") ") + 2
    stop = start + STAMP_CHARS
    return event.startswith(text[:start]) and event.startswith(text[stop:], stop)


def _take_back(descriptor: int, size: int, written: int) -> bool:
    with contextlib.suppress(OSError):
        if os.fstat(descriptor).st_size == size + written:
            os.ftruncate(descriptor, size)
            return True
    return False
