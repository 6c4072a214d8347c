"""A node's cache of blobs. Threads share it, and each blob is fetched by one of them.

Callers get open files, so an entry can be evicted as soon as they have theirs.
"""

import contextlib
import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from qyard.host.disk import means_full
from qyard.host.files import remove_if_present
from qyard.model.errors import DamagedError
from qyard.spool.blobs import Receiver
from qyard.spool.packs import Piece, pull
from qyard.spool.sweeping import entries

Fetch = Callable[[list[Piece]], bytes]


class Cache:
    def __init__(self, directory: str, limit_bytes: int) -> None:
        self._directory, self._limit_bytes = directory, limit_bytes
        self._changed = threading.Condition()
        found = sorted(entries(directory), key=lambda entry: entry[1].st_atime)
        self._sizes = {name: status.st_size for name, status in found}  # Least recently used first.
        self._total_bytes = sum(self._sizes.values())
        self._verified: dict[str, tuple[int, int]] = {}  # The size and mtime that were sound.
        self._fetching: dict[str, int] = {}
        self._wanted: Counter[str] = Counter()
        self.resize(limit_bytes)

    def resize(self, limit_bytes: int) -> None:
        with self._changed:
            self._limit_bytes = limit_bytes
            self._evict(limit_bytes)

    def open(self, owner: str, sizes: Mapping[str, int], fetch: Fetch) -> dict[str, int]:
        """Descriptors, by digest. Nothing is shared between owners."""
        prefix = hashlib.sha256(owner.encode()).hexdigest()[:16]
        names = {f"{prefix}-{digest}": size for digest, size in sizes.items()}
        opened: dict[str, int] = {}
        with self._changed:
            self._wanted.update(names.keys())
        try:
            while mine := self._take_turn(names, opened):
                self._fetch(mine, fetch)
        except BaseException:
            for descriptor in opened.values():
                os.close(descriptor)
            raise
        finally:
            with self._changed:
                self._wanted -= Counter(names.keys())
                self._evict(self._limit_bytes)
                self._changed.notify_all()
        return {_digest(name): descriptor for name, descriptor in opened.items()}

    def _take_turn(self, names: Mapping[str, int], opened: dict[str, int]) -> dict[str, int]:
        """Opens what is here, and returns what this thread must fetch, until all are open."""
        with self._changed:
            while True:
                for name in [name for name in names if name not in opened]:
                    if (descriptor := self._open_if_sound(name)) is not None:
                        opened[name] = descriptor
                if len(opened) == len(names):
                    return {}
                mine = {n: names[n] for n in names if n not in opened and n not in self._fetching}
                coming = sum(self._fetching.values()) + sum(mine.values())
                if mine and (coming <= self._limit_bytes or not self._fetching):
                    for name in mine:
                        self._total_bytes -= self._sizes.pop(name, 0)
                    self._fetching |= mine
                    # One that is larger than the whole cache passes through, and displaces nothing.
                    self._evict(self._limit_bytes - coming * (coming <= self._limit_bytes))
                    return mine
                self._changed.wait()

    def _open_if_sound(self, name: str) -> int | None:
        if name not in self._verified:
            return None
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(self._path(name), os.O_RDONLY)
            if _stamp(os.fstat(descriptor)) == self._verified[name]:
                self._sizes[name] = self._sizes.pop(name)
                return descriptor
            os.close(descriptor)
        del self._verified[name]
        return None

    def _fetch(self, names: Mapping[str, int], fetch: Fetch) -> None:
        sound: list[str] = []
        try:
            os.makedirs(self._directory, 0o700, exist_ok=True)
            try:
                self._download(names, fetch, sound)
            except (DamagedError, OSError) as error:
                # What was here already may have been the damage, or what took the room.
                if isinstance(error, OSError) and means_full(error):
                    with self._changed:
                        self._evict(0)
                self._download({n: names[n] for n in names if n not in sound}, fetch, sound)
        except OSError:
            for name in names.keys() - sound:
                remove_if_present(self._path(name))
            raise
        finally:
            with self._changed:
                self._register(names, sound)
                self._changed.notify_all()

    def _download(self, names: Mapping[str, int], fetch: Fetch, sound: list[str]) -> None:
        receivers = {}
        for name, size in names.items():
            receiver = Receiver(self._path(name), _digest(name), size)
            if receiver.is_complete:
                with contextlib.suppress(DamagedError):
                    receiver.verify()
                    sound.append(name)
                    continue
                receiver = Receiver(self._path(name), _digest(name), size)
            receivers[receiver.digest] = receiver
        spans = [(one.digest, one.size, one.offset) for one in receivers.values()]
        for (digest, _, offset, _), data in pull(spans, fetch):
            receivers[digest].write(offset, data)
            if receivers[digest].is_complete:
                receivers[digest].verify()
                sound.append(os.path.basename(receivers[digest].path))

    def _register(self, names: Iterable[str], sound: list[str]) -> None:
        """A part of a blob stays as an entry too, for the next fetch to go on from."""
        for name in names:
            del self._fetching[name]
            with contextlib.suppress(OSError):
                status = os.stat(self._path(name))
                self._sizes[name] = status.st_size
                self._total_bytes += status.st_size
                if name in sound:
                    self._verified[name] = _stamp(status)

    def _evict(self, down_to_bytes: int) -> None:
        if self._total_bytes <= down_to_bytes:
            return
        oversize = [name for name, size in self._sizes.items() if size > self._limit_bytes]
        for name in (*oversize, *self._sizes):
            if self._total_bytes <= down_to_bytes:
                return
            if name in self._sizes and name not in self._wanted:
                self._total_bytes -= self._sizes.pop(name)
                self._verified.pop(name, None)
                with contextlib.suppress(OSError):
                    os.unlink(self._path(name))

    def _path(self, name: str) -> str:
        return os.path.join(self._directory, name)


def _digest(name: str) -> str:
    return name.partition("-")[2]


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
