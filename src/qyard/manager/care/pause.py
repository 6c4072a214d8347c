"""While a backup or a check reads a pool's files, qm removes none.

It is a lock in the pool's directory, so it needs no running qm, and ends with its holder.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator

LOCK_FILE = "removal.lock"


@contextlib.contextmanager
def no_removals(directory: str) -> Iterator[None]:
    """Waits for a step that is under way."""
    with _lock_file(directory) as descriptor:
        if descriptor is not None:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def removing(directory: str) -> Iterator[bool]:
    """Whether it may be done now."""
    with _lock_file(directory) as descriptor:
        may = True
        try:
            if descriptor is not None:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            may = False
        yield may


@contextlib.contextmanager
def _lock_file(directory: str) -> Iterator[int | None]:
    """None on a disk that is read-only, or too full even for this."""
    try:
        descriptor = os.open(os.path.join(directory, LOCK_FILE), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError:
        descriptor = None
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)
