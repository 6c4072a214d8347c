"""Removing what a job has left, however deep it is and whatever its modes."""

import contextlib
import os
import stat

LONG_PATH_BYTES = 2_000


def remove_tree(path: str | bytes) -> None:
    """It follows no link, and leaves what it cannot remove."""
    top = os.fsencode(path)
    todo, emptied = [top], []
    while todo:
        with contextlib.suppress(OSError):
            if not stat.S_ISDIR(os.lstat(found := todo.pop()).st_mode):
                os.unlink(found)
                continue
            os.chmod(found, 0o700)
            if len(found) > len(top) + LONG_PATH_BYTES:  # Deeper paths could not be named.
                os.rename(found, nearer := os.path.join(top, os.urandom(8).hex().encode()))
                found = nearer
            emptied.append(found)
            todo += (os.path.join(found, name) for name in os.listdir(found))
    for directory in reversed(emptied):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
