"""One owner's part of the spool. Its calls wait for the disk, and several threads may make them.

A *hold* is a directory of hard links, named by digest, to all the blobs that something needs. The
index has one more link to each, by which the next hold finds it. The links are the reference
counts: a blob that only the index names is unused.
"""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterable
from urllib.parse import quote

from qyard.host.files import remove_if_present, sync
from qyard.model.errors import DamagedError
from qyard.spool.blobs import Receiver, copy, digests_of, link_or_copy
from qyard.spool.packs import Piece

INDEX, PARTIAL, DAMAGED = "index", "partial", "damaged"
STAGING, JOBS, PARCELS = "staging", "jobs", "parcels"  # Of holds.
NAMES, TRASH = "names", "trash"
DIGEST_SUFFIX = ".digest"  # Of a symbolic link beside an index entry whose key is not its digest.
PREFIX = "user-"
MAX_RECEIVERS = 256


class Shelf:
    def __init__(self, spool: str, owner: str) -> None:
        self.owner, self.root = owner, os.path.join(spool, PREFIX + quote(owner, safe=""))
        self.used_bytes = 0  # Counted afresh by each sweep.
        self._receivers: dict[str, Receiver] = {}
        self._locks = [threading.Lock() for _ in range(16)]
        self._is_made = False

    def path(self, *names: str) -> str:
        return os.path.join(self.root, *names)

    def open_hold(self, hold: str) -> None:
        if not self._is_made:
            for folder in (INDEX, PARTIAL, DAMAGED, STAGING, JOBS, PARCELS, NAMES, TRASH):
                os.makedirs(self.path(folder), 0o700, exist_ok=True)
            for folder in (self.root, spool := os.path.dirname(self.root), os.path.dirname(spool)):
                sync(folder)
            self._is_made = True
        os.makedirs(hold, 0o700, exist_ok=True)
        os.utime(hold)

    def recognize(self, key: str) -> tuple[str, int] | None:
        """The digest and size of the blob that was filed under the key."""
        try:
            path = self.path(INDEX, key)
            return os.readlink(path + DIGEST_SUFFIX), os.stat(path).st_size
        except FileNotFoundError:
            return None

    def obtain(self, hold: str, digest: str, size: int, sources: Iterable[str]) -> bool:
        """Whether the hold has the blob, if need be from the first of these paths that does."""
        target = os.path.join(hold, digest)
        if _size_of(target) == size:
            return True
        for source in sources:
            if _size_of(source) == size:
                with contextlib.suppress(FileNotFoundError):
                    remove_if_present(target)
                    if not link_or_copy(source, target) and source.startswith(self.path(INDEX)):
                        self._file_anew(target, source)
                    return True
        return False

    def received_so_far(self, digest: str, size: int) -> int:
        arrived = _size_of(self.path(PARTIAL, digest)) or 0
        return arrived if arrived <= size else 0

    def receive(self, hold: str, piece: Piece, data: memoryview, key: str | None) -> bool:
        """False if the piece does not follow on from the last. The whole is filed under the key."""
        digest, size, offset, _ = piece
        with self._locks[int(digest[0], 16)]:
            if _size_of(target := os.path.join(hold, digest)) == size:
                return True
            partial, receiver = self.path(PARTIAL, digest), self._receivers.pop(digest, None)
            if not receiver or (receiver.offset, receiver.size) != (_size_of(partial), size):
                receiver = Receiver(partial, digest, size)
            before, follows_on = receiver.offset, receiver.write(offset, data)
            self.used_bytes += receiver.offset - before
            if receiver.is_complete:
                receiver.verify()
                self._keep(partial, target, key)
            elif len(self._receivers) < MAX_RECEIVERS:
                self._receivers[digest] = receiver
            return follows_on

    def read(self, holds: Iterable[str], digest: str, offset: int, length: int) -> bytes:
        for path in (os.path.join(hold, digest) for hold in holds):
            with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                if len(data := os.pread(file.fileno(), length, offset)) < length:
                    self.inspect([os.path.dirname(path)], digest)
                    raise DamagedError("the pool's copy is shorter than was asked for", digest)
                return data
        raise DamagedError("the pool no longer has it", digest)

    def inspect(self, holds: Iterable[str], digest: str) -> None:
        """Raises if the blob is damaged, and then sees that it is not given to new holds."""
        for path in (os.path.join(hold, digest) for hold in holds):
            with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                if digests_of(file.fileno(), ["sha256"])["sha256"] != digest:
                    self._condemn(path, digest)
                    raise DamagedError("the pool's copy is damaged", digest)

    def discard(self, path: str) -> None:
        """Gone at once from its place. The next sweep empties the trash."""
        with contextlib.suppress(FileNotFoundError):
            try:
                os.rename(path, self.path(TRASH, os.urandom(8).hex()))
            except OSError:  # On a full disk even that can fail.
                shutil.rmtree(path, ignore_errors=True)

    def _keep(self, partial: str, target: str, key: str | None) -> None:
        digest = os.path.basename(target)
        filed = self.path(INDEX, key) if key else None
        if key == digest:  # A sound copy must not give way to a damaged one.
            with contextlib.suppress(DamagedError):
                self.inspect([self.path(INDEX)], digest)
        self._mend(partial, digest)
        remove_if_present(target)
        hold, size = os.path.dirname(target), os.path.getsize(partial)
        if filed and key == digest and self.obtain(hold, digest, size, [filed]):
            os.unlink(partial)
            self.used_bytes -= size
            return
        sync(partial)
        os.rename(partial, target)
        if filed:
            self._file_anew(target, filed)

    def _file_anew(self, blob: str, filed: str) -> None:
        digest = os.path.basename(blob)
        with contextlib.suppress(OSError):  # It can still be had from its owner.
            remove_if_present(filed)
            if os.path.basename(filed) != digest:
                remove_if_present(filed + DIGEST_SUFFIX)
                os.symlink(digest, filed + DIGEST_SUFFIX)
            link_or_copy(blob, filed)

    def _condemn(self, path: str, digest: str) -> None:
        with contextlib.suppress(OSError):
            os.link(path, self.path(DAMAGED, digest))
        remove_if_present(self.path(INDEX, digest))
        for entry in os.scandir(self.path(INDEX)):
            if entry.is_symlink() and os.readlink(entry.path) == digest:
                remove_if_present(entry.path.removesuffix(DIGEST_SUFFIX))

    def _mend(self, sound: str, digest: str) -> None:
        """Writing through one link mends the blob in every hold, and it is filed again."""
        if os.path.exists(damaged := self.path(DAMAGED, digest)):
            with open(sound, "rb") as source, open(damaged, "wb") as target:
                copy(source.fileno(), target.fileno())
                os.fsync(target.fileno())
            os.rename(damaged, self.path(INDEX, digest))


def _size_of(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None
