"""Reading, copying and receiving files of any size in little memory."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable

from qyard.model.errors import DamagedError

CHUNK_BYTES = 1 << 20
_FICLONE = 0x40049409


def digests_of(descriptor: int, algorithms: Iterable[str]) -> dict[str, str]:
    hashes = {name: hashlib.new(name, usedforsecurity=False) for name in algorithms}
    _feed(descriptor, [made.update for made in hashes.values()])
    return {name: made.hexdigest() for name, made in hashes.items()}


def _feed(descriptor: int, updates: Iterable[Callable[[bytes], None]]) -> int:
    offset = 0
    while data := os.pread(descriptor, CHUNK_BYTES, offset):
        offset += len(data)
        for update in updates:
            update(data)
    return offset


def copy(source: int, target: int) -> None:
    """Into an empty file. Where the file system can, the two share their blocks."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        offset = 0
        while sent := os.sendfile(target, source, offset, 1 << 30):
            offset += sent


def link_or_copy(source: str, target: str) -> bool:
    """Returns whether it is a link. Some file systems have none, and ext4 at most 65,000 a file."""
    try:
        os.link(source, target)
        return True
    except FileExistsError:
        return True
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise
    scratch = f"{target}.{os.urandom(4).hex()}.new"
    with open(source, "rb") as old, open(scratch, "xb") as new:
        try:
            copy(old.fileno(), new.fileno())
            os.fsync(new.fileno())
            os.rename(scratch, target)
        except OSError:
            os.unlink(scratch)
            raise
    return False


class Receiver:
    """A blob that arrives in pieces. It carries on from what an earlier one left in the file."""

    def __init__(self, path: str, digest: str, size: int, directory: int | None = None) -> None:
        self.path, self.digest, self.size = path, digest, size
        self._directory, self._hash = directory, hashlib.sha256()
        descriptor = self._open()
        try:
            if os.fstat(descriptor).st_size > size:
                os.ftruncate(descriptor, 0)
            self.offset = _feed(descriptor, [self._hash.update])
        finally:
            os.close(descriptor)

    def write(self, offset: int, data: bytes | memoryview) -> bool:
        """False if the piece would leave a gap. A repeated one is harmless."""
        if offset > self.offset:
            return False
        fresh = memoryview(data)[self.offset - offset : self.size - offset]
        descriptor = self._open()
        try:
            while fresh:
                written = os.pwrite(descriptor, fresh, self.offset)
                self._hash.update(fresh[:written])
                self.offset, fresh = self.offset + written, fresh[written:]
        finally:
            os.close(descriptor)
        return True

    @property
    def is_complete(self) -> bool:
        return self.offset == self.size

    def verify(self) -> None:
        """Once it is complete. If it is wrong, the file goes."""
        if self._hash.hexdigest() != self.digest or self._stored_size() != self.size:
            os.unlink(self.path, dir_fd=self._directory)
            raise DamagedError("its content does not agree with its checksum", self.digest)

    def _stored_size(self) -> int:
        return os.stat(self.path, dir_fd=self._directory).st_size

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        return os.open(self.path, flags, 0o600, dir_fd=self._directory)
