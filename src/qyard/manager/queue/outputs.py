"""Output that the pool keeps: taking it from nodes, and giving it to `qs logs`."""

import asyncio
import contextlib
import errno
import logging
import os
import time
from dataclasses import dataclass
from itertools import count

from qyard.host.disk import has_room
from qyard.host.files import move_durably, read_if_present, remove_if_present
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.requests import OutputQuery, ShortOutputs
from qyard.manager.sessions.gateway import Gateway
from qyard.manager.store import history
from qyard.manager.store.database import DISK_FULL
from qyard.model import messages
from qyard.model.attempts import STDERR, STDOUT, Result, output_file_name
from qyard.model.errors import InputError, RefusedError
from qyard.model.gangs import open_members
from qyard.model.ranges import RangeSet
from qyard.model.records import Placement
from qyard.model.states import ENDED

PIECE_BYTES = 1 << 20
MAX_CHUNKS_IN_HAND = 64
TAIL_WAITS_S = (0.25, 0.25, 0.5, 0.5, 1, 1, 2, 2)
COMPLAIN_EVERY_S = 60
_PARTIAL = ".part"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    data: bytes
    attempt: int  # The attempt that the data is from.
    latest: int
    # "ended": the job has. "running": more may come. "silent": its node did not answer.
    status: str


class Outputs:
    def __init__(self, directory: str, engine: Engine, catalog: Catalog, gateway: Gateway) -> None:
        self._directory, self._engine = directory, engine
        self._catalog, self._gateway = catalog, gateway
        self._writing: dict[tuple[int, int], asyncio.Task[None]] = {}
        self._tails: dict[tuple[int, int], asyncio.Future[bytes]] = {}
        self._tickets, self._complain_at_s = count(), 0.0
        gateway.on_output = self._hear
        nodes = engine.core.roster.nodes.values()
        still_open = {str(serial) for node in nodes for serial in node.attempts}
        for name in os.listdir(directory):
            if name.endswith(_PARTIAL) and name.partition(".")[0] not in still_open:
                remove_if_present(os.path.join(directory, name))

    async def read(self, query: OutputQuery, caller: Caller) -> Piece:
        ((cluster, procs),) = (await self._catalog.select([query.id], caller)).items()
        if len(procs) > 1:
            raise InputError(f"{query.id} is {len(procs):,} jobs", fix=f"name one: {cluster.id}.0")
        proc, stream = procs.bounds[0], STDERR if query.stderr else STDOUT
        has_ended = cluster.state_of(proc) in ENDED
        job = (await self._catalog.records(cluster, RangeSet.of([proc]))).get(proc)
        placement = job.placement if job else None
        status = "ended" if has_ended and not placement else "running"
        latest = job.last.serial if job and job.last else 0
        if placement and (placement.started_at or not latest):
            latest = placement.serial
        serial = query.attempt or latest
        members = open_members(placement) if placement and serial == placement.serial else ()
        wanted = serial + query.member
        if running := next((one for one in members if one.serial == wanted), None):
            data = await self._tail(running, stream, query.offset)
            if data is None:
                return Piece(b"", serial, latest, "silent")
            if data:
                return Piece(data, serial, latest, status)
        # Also after an empty tail: the attempt may just have ended, and its file gone.
        result = await self._catalog.result(cluster.id, proc, wanted)
        if latest and not (result or placement) and await self._is_dropped(cluster.id):
            fix = "[retention] in qm.toml says for how long it is"
            raise RefusedError(f"the output of {cluster.id}.{proc} is no longer kept", fix=fix)
        data = await self._stored(result, stream, query.offset) if result else b""
        return Piece(data, serial, latest, status)

    async def read_short(self, query: ShortOutputs, caller: Caller) -> dict[str, object]:
        """Only what rode in the last result of a job that has ended."""
        cluster = await self._catalog.cluster(query.cluster, caller)
        jobs = await self._catalog.records(cluster, cluster.among(ENDED, RangeSet.of(query.procs)))
        lasts = {n: job.last.serial for n, job in jobs.items() if job.last and not job.placement}
        results = await self._catalog.look(
            lambda store: {n: store.result(cluster.id, n, serial) for n, serial in lasts.items()}
        )
        stream = STDERR if query.stderr else STDOUT
        kept = (result and result.kept[stream] for result in map(results.get, query.procs))
        return {"outputs": [one if isinstance(one, bytes) else None for one in kept]}

    async def _is_dropped(self, cluster: int) -> bool:
        return not await self._catalog.look(lambda store: history.is_whole(store.database, cluster))

    async def _stored(self, result: Result, stream: int, offset: int) -> bytes:
        if isinstance(kept := result.kept[stream], bytes):
            return kept[offset:]
        path = self._path(result.serial, stream)
        data = await asyncio.to_thread(read_if_present, path, offset, PIECE_BYTES)
        if data is None:
            raise RefusedError(f"the job's output is no longer kept in {path}")
        return data

    async def _tail(self, placement: Placement, stream: int, offset: int) -> bytes | None:
        path = self._path(placement.serial, stream)
        if (
            data := await asyncio.to_thread(read_if_present, path, offset, PIECE_BYTES)
        ) is not None:
            return data
        for wait_s in TAIL_WAITS_S:
            node = self._engine.core.roster.nodes.get(placement.node)
            session, ticket = (node and node.session) or 0, next(self._tickets)
            answer = self._tails[session, ticket] = asyncio.Future[bytes]()
            self._gateway.send(
                session, messages.TailRequest(ticket, placement.serial, stream, offset)
            )
            try:
                with contextlib.suppress(TimeoutError):
                    return await asyncio.wait_for(answer, wait_s)
            finally:
                del self._tails[session, ticket]
        return None

    def _hear(self, session: int, message: messages.OutputChunk | messages.Tail) -> None:
        if isinstance(message, messages.Tail):
            answer = self._tails.get((session, message.ticket))
            if answer and not answer.done():
                answer.set_result(message.data)
            return
        node = self._engine.core.roster.sessions.get(session)
        key = (message.serial, message.stream)
        if node is None or message.stream not in (STDOUT, STDERR):
            return
        if message.serial not in node.attempts:  # Too late: nobody wants it any more.
            self._gateway.send(session, messages.OutputStored(*key, 0, complete=True))
        elif key not in self._writing and len(self._writing) < MAX_CHUNKS_IN_HAND:
            self._writing[key] = asyncio.create_task(self._take(session, message))

    async def _take(self, session: int, chunk: messages.OutputChunk) -> None:
        key = (chunk.serial, chunk.stream)
        try:
            offset, complete = await asyncio.to_thread(_append, self._path(*key), chunk)
            self._gateway.send(session, messages.OutputStored(*key, offset, complete))
        except OSError as error:
            if time.monotonic() >= self._complain_at_s:
                self._complain_at_s = time.monotonic() + COMPLAIN_EVERY_S
                log.error("cannot keep a job's output, which waits on its node: %s", error)
        finally:
            del self._writing[key]

    def _path(self, serial: int, stream: int) -> str:
        return os.path.join(self._directory, output_file_name(serial, stream))


def _append(path: str, chunk: messages.OutputChunk) -> tuple[int, bool]:
    """How much of the file is here, and whether that is all of it and on the disk."""
    if os.path.exists(path):
        return os.path.getsize(path), True
    if not has_room(os.path.dirname(path), len(chunk.data)):  # The rest is for the store.
        raise OSError(errno.ENOSPC, DISK_FULL)
    with open(path + _PARTIAL, "ab") as file:
        if file.tell() == chunk.offset:
            file.write(chunk.data)
        size = file.tell()
    if complete := chunk.last and size == chunk.offset + len(chunk.data):
        move_durably(path + _PARTIAL, path)
    return size, complete
