"""Removing from a shelf what no hold needs."""

import contextlib
import os
import shutil
import stat
import time

from qyard.host.files import remove_if_present
from qyard.spool.shelf import (
    DAMAGED,
    DIGEST_SUFFIX,
    INDEX,
    JOBS,
    PARCELS,
    PARTIAL,
    STAGING,
    TRASH,
    Shelf,
)


def entries(folder: str) -> list[tuple[str, os.stat_result]]:
    found = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as listing:
        for entry in listing:
            with contextlib.suppress(FileNotFoundError):
                found.append((entry.name, entry.stat(follow_symlinks=False)))
    return found


def sweep(shelf: Shelf, unused_s: float, abandoned_s: float) -> bool:
    """Returns whether anything is left."""
    now, is_left = time.time(), False
    for name, status in entries(shelf.path(STAGING)):
        if now - status.st_mtime >= abandoned_s:
            shelf.discard(shelf.path(STAGING, name))
    for name, _ in entries(shelf.path(TRASH)):
        shutil.rmtree(shelf.path(TRASH, name), ignore_errors=True)
    for folder, age_s in ((PARTIAL, abandoned_s), (DAMAGED, 0), (INDEX, unused_s)):
        for name, status in entries(shelf.path(folder)):
            path = shelf.path(folder, name)
            if name.endswith(DIGEST_SUFFIX) and os.path.exists(path.removesuffix(DIGEST_SUFFIX)):
                continue
            # Losing a link changes a file's ctime, which so says since when it has been unused.
            if status.st_nlink == 1 and time.time() - status.st_ctime >= age_s:
                remove_if_present(path)
                remove_if_present(path + DIGEST_SUFFIX)
            else:
                is_left = True
    return is_left or any(entries(shelf.path(folder)) for folder in (STAGING, JOBS, PARCELS))


def measure(shelf: Shelf) -> int:
    sizes = {}
    for folder, _, _ in os.walk(shelf.root):
        for _, status in entries(folder):
            sizes[status.st_ino] = status.st_size * stat.S_ISREG(status.st_mode)
    return sum(sizes.values())
