"""Copying directories so that they are on the disk, and so that what was one file stays one."""

import os
import stat
from collections.abc import Callable

from qyard.host.files import remove_if_present, sync
from qyard.spool.blobs import copy, link_or_copy
from qyard.spool.sweeping import entries


class Copier:
    """What vanishes meanwhile is passed over, and so are sockets."""

    def __init__(self, is_wanted: Callable[[str], bool] = lambda relative: True) -> None:
        self.bytes = 0
        self._is_wanted = is_wanted
        # With the size and date, since the number of a file that was replaced may be used again.
        self._copies: dict[tuple[int, ...], str] = {}

    def tree(self, source: str, target: str, relative: str = "") -> None:
        """It replaces the files that the target has, and leaves the others."""
        os.makedirs(folder := os.path.join(target, relative), 0o700, exist_ok=True)
        for name, status in entries(os.path.join(source, relative)):
            if not self._is_wanted(inner := os.path.join(relative, name)):
                continue
            if stat.S_ISDIR(status.st_mode):
                self.tree(source, target, inner)
            else:
                self.file(os.path.join(source, inner), os.path.join(target, inner))
        sync(folder)

    def file(self, source: str, target: str) -> None:
        try:
            status = os.lstat(source)
            remove_if_present(target)
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(source), target)
            elif stat.S_ISREG(status.st_mode):
                self._content(source, target)
        except FileNotFoundError:
            if os.path.lexists(source):
                raise
        except OSError as error:
            error.filename = error.filename or target
            raise

    def _content(self, source: str, target: str) -> None:
        with open(source, "rb") as old:
            status = os.fstat(old.fileno())
            identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
            if (earlier := self._copies.get(identity, target)) != target:
                link_or_copy(earlier, target)
                return
            with open(target, "xb") as new:
                os.fchmod(new.fileno(), status.st_mode & 0o700)
                copy(old.fileno(), new.fileno())
                os.fsync(new.fileno())
        self.bytes += status.st_size
        if status.st_nlink > 1:
            self._copies[identity] = target
