"""How much room a disk has, and keeping some of it for when it is full."""

import errno
import os

from qyard.host.files import remove_if_present

# A disk counts as full below this, or below that share of a small one.
FULL_BELOW_BYTES, FULL_BELOW_SHARE = 1 << 20, 1 / 32
BLOCK_BYTES = 4 << 10


def means_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def size_of_disk(path: str) -> int:
    status = os.statvfs(path)
    return status.f_blocks * status.f_frsize


def has_room(path: str, size: int = 0) -> bool:
    """A quota does not show here. Nor does anything on a file system that gives no figures."""
    try:
        status = os.statvfs(path)
    except OSError:
        return True
    least = min(FULL_BELOW_BYTES, FULL_BELOW_SHARE * status.f_blocks * status.f_frsize)
    free = (status.f_bavail if os.geteuid() else status.f_bfree) * status.f_frsize
    has_inodes = status.f_ffree or not status.f_files
    return not status.f_blocks or (free >= least + size and bool(has_inodes))


class Reserve:
    """A file that does nothing but hold room."""

    def __init__(self, path: str, size: int) -> None:
        self.path, self.size = path, size

    def take(self) -> bool:
        """As much as there is. False if that is not all."""
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            return not means_full(error)
        try:
            step = self.size
            while step >= BLOCK_BYTES and (held := os.fstat(descriptor).st_size) < self.size:
                try:
                    os.posix_fallocate(descriptor, held, min(step, self.size - held))
                except OSError as error:
                    if not means_full(error):
                        return True  # This file system holds no room, so none can be missed.
                    step //= 2
            return os.fstat(descriptor).st_size >= self.size
        finally:
            os.close(descriptor)

    def release(self) -> None:
        try:  # noqa: SIM105 (contextlib is slow to import)
            remove_if_present(self.path)
        except PermissionError:  # Root made it, and has stepped down.
            pass
