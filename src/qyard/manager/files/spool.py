"""The spool as the event loop sees it: owners' shelves, their holds, and the room that is left."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from qyard.host.disk import means_full
from qyard.manager.settings import ManagerSettings
from qyard.model.errors import InputError, NoRoomError, RefusedError
from qyard.model.limits import MAX_MANIFEST_BYTES
from qyard.model.manifests import decode_manifest
from qyard.model.transfer import Entry
from qyard.model.units import format_seconds, format_size
from qyard.scheduling.cluster import Cluster
from qyard.spool.packs import MAX_PACK_BYTES, MAX_PIECES, Piece, Span, split
from qyard.spool.shelf import INDEX, JOBS, PARCELS, PREFIX, Shelf
from qyard.spool.sweeping import entries

# Kept free for the store.
MOST_RESERVED_BYTES, RESERVED_SHARE = 256 << 20, 0.05

_T = TypeVar("_T")


class Want(NamedTuple):
    size: int
    is_tree: bool
    key: str | None  # Under which it is sought and filed in the index. None: it is not shared.


class Spool:
    def __init__(self, directory: str, settings: ManagerSettings) -> None:
        self.directory = directory
        self.configure(settings)
        self.troubles: dict[int, str] = {}  # By serial: why its outputs are still on its node.
        self.on_use: Callable[[], None] = lambda: None
        self.is_guest: Callable[[int], bool] = lambda cluster: False  # Its parcel has yet to go up.
        self.make_room: Callable[[Shelf | None], Awaitable[None]]
        self._threads = ThreadPoolExecutor(4, "spool")
        os.makedirs(directory, 0o700, exist_ok=True)
        names = (name for name, _ in entries(directory) if name.startswith(PREFIX))
        owners = (unquote(name.removeprefix(PREFIX)) for name in names)
        self.shelves = {owner: Shelf(directory, owner) for owner in owners}

    def configure(self, settings: ManagerSettings) -> None:
        self.settings, self._limits_of = settings.spool, settings.limits_of

    def shelf(self, owner: str) -> Shelf:
        if owner not in self.shelves:
            self.shelves[owner] = Shelf(self.directory, owner)
        return self.shelves[owner]

    def quota_of(self, shelf: Shelf) -> int | None:
        return self._limits_of(shelf.owner).quota_bytes

    def hold_of(self, cluster: Cluster) -> str:
        return self.shelf(cluster.record.owner).path(JOBS, str(cluster.id))

    def parcel_hold(self, owner: str, cluster: int, proc: int, serial: int) -> str:
        return self.shelf(owner).path(PARCELS, f"{cluster}.{proc}.{serial}")

    async def run(self, work: Callable[[], _T]) -> _T:
        with _as_refusal():
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def want(self, entry: Entry) -> Want:
        return Want(entry.size, entry.kind == "tree", self.key_of(entry.digest))

    def key_of(self, digest: str | None) -> str | None:
        """Of any blob but a program. None while sharing is off."""
        return digest if self.settings.compare else None

    def gather(
        self,
        shelf: Shelf,
        hold: str,
        wants: Mapping[str, Want],
        others: Sequence[str] | None = None,
    ) -> dict[str, Want]:
        """Links what it can into the hold, from the index or else from the other holds only.

        Returns what is missing. The contents of a tree are wanted once its manifest is there.
        """
        shelf.open_hold(hold)
        missing, todo = {}, list(wants.items())
        while todo:
            digest, want = todo.pop()
            sources = [os.path.join(other, digest) for other in others or ()]
            sources += [shelf.path(INDEX, want.key)] if want.key and others is None else []
            if not shelf.obtain(hold, digest, want.size, sources):
                missing[digest] = want
            elif want.is_tree:
                inner = self.manifest(shelf, hold, digest, want.size)
                todo += ((entry.digest, self.want(entry)) for entry in inner if entry.digest)
        return missing

    def manifest(self, shelf: Shelf, hold: str, digest: str, size: int) -> list[Entry]:
        if size > MAX_MANIFEST_BYTES:
            raise InputError(f"a list of files is past the limit of {MAX_MANIFEST_BYTES:,} bytes")
        shelf.inspect([hold], digest)
        return decode_manifest(shelf.read([hold], digest, 0, size))

    async def spans(self, shelf: Shelf, missing: Mapping[str, Want], *, quota: bool) -> list[Span]:
        """Where each upload is to begin. It refuses if they would not fit."""
        sizes = [(digest, want.size) for digest, want in missing.items()]
        spans = await self.run(lambda: [(*one, shelf.received_so_far(*one)) for one in sizes])
        await self.require_room(shelf, sum(size - start for _, size, start in spans), quota=quota)
        return spans

    async def require_room(self, shelf: Shelf, size: int, *, quota: bool) -> None:
        if self._lack_of_room(shelf, size, quota):
            # One owner's quota is no reason to drop what is kept for the others.
            await self.make_room(None if self._lack_of_room(shelf, size, quota=False) else shelf)
            if error := self._lack_of_room(shelf, size, quota):
                raise error

    async def receive(
        self,
        shelf: Shelf,
        hold: str,
        pieces: Sequence[Piece],
        payload: memoryview,
        keys: Mapping[str, str | None],
    ) -> bool:
        def write() -> bool:
            shelf.open_hold(hold)
            return all(shelf.receive(hold, piece, data, keys[piece[0]]) for piece, data in pack)

        _check(pieces)
        pack = list(split(pieces, payload))
        self.on_use()
        return await self.run(write)

    async def read(self, shelf: Shelf, holds: Sequence[str], pieces: Sequence[Piece]) -> bytes:
        _check(pieces)
        places = [(digest, offset, length) for digest, _, offset, length in pieces]
        return await self.run(lambda: b"".join(shelf.read(holds, *place) for place in places))

    def _lack_of_room(self, shelf: Shelf, size: int, quota: bool) -> RefusedError | None:
        limit = self.quota_of(shelf) if quota else None
        if limit is not None and size and shelf.used_bytes + size > limit:
            figures = f"{format_size(shelf.used_bytes)} of {format_size(limit)} is in use"
            cause = f"{format_size(size)} more would pass your quota in the pool: {figures}"
            kept = (
                f"failed jobs keep their inputs for {format_seconds(self.settings.keep_failed_s)}"
            )
            return RefusedError(cause, fix=f"wait for your jobs to end, or cancel some; {kept}")
        disk = shutil.disk_usage(self.directory)
        spare = max(0, disk.free - min(MOST_RESERVED_BYTES, RESERVED_SHARE * disk.total))
        if size > spare:
            cause = f"the pool's disk is full: it has {format_size(spare)} for {format_size(size)}"
            return NoRoomError(cause, fix="ask its admin to make room")
        return None


def _check(pieces: Iterable[Piece]) -> None:
    lengths = [length for _, size, offset, length in pieces if offset + length <= size]
    if (
        len(lengths) != len(list(pieces))
        or len(lengths) > MAX_PIECES
        or sum(lengths) > MAX_PACK_BYTES
    ):
        raise InputError(
            f"a pack has at most {MAX_PIECES} pieces of blobs, {MAX_PACK_BYTES:,} bytes"
        )


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = means_full(error)
        cause = f"the pool's {'disk is full' if is_full else 'spool has failed'}: {error.strerror}"
        raise (NoRoomError if is_full else RefusedError)(cause, fix="tell its admin") from None
