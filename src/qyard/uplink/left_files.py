"""The files that attempts have left on the node, as qd may read them."""

import errno
import os
import stat


class LeftFiles:
    """On a shared node each attempt's are in a directory of its owner, who can put links there."""

    def __init__(self, directory: str, *, is_shared: bool) -> None:
        self.directory, self.is_shared = directory, is_shared

    def path(self, serial: int, name: str) -> str:
        folder = f"{self.directory}/{serial}" if self.is_shared else self.directory
        return f"{folder}/{name}"

    def owner(self, serial: int) -> int:
        """On a shared node. Only root can have made this directory."""
        return os.lstat(f"{self.directory}/{serial}").st_uid

    def open(self, serial: int, path: str) -> int:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        try:
            status = os.fstat(descriptor)
            is_foreign = self.is_shared and status.st_uid != self.owner(serial)
            if is_foreign or not stat.S_ISREG(status.st_mode):
                raise PermissionError(errno.EPERM, "it is not a file of the job's owner")
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def read(self, serial: int, name: str, offset: int, limit: int) -> bytes | None:
        """None if the file is gone, and nothing if the job has put something else in its place."""
        try:
            descriptor = self.open(serial, self.path(serial, name))
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EACCES, errno.ELOOP, errno.ENXIO):
                return b""
            raise
        try:
            return os.pread(descriptor, limit, offset)
        finally:
            os.close(descriptor)
