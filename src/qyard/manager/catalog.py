"""Finding submissions and jobs, live or ended, and showing only what is already durable."""

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec import DecodeError

from qyard.classad import Ad
from qyard.manager.engine import Engine
from qyard.manager.journal import damaged
from qyard.manager.store import Store
from qyard.manager.store import history as past
from qyard.model.attempts import Result, Use
from qyard.model.errors import InputError, RefusedError
from qyard.model.job_ad import delivery_attributes, live_attributes
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, ResultRecord, StatesRecord, StoredCluster
from qyard.model.states import ENDED, STARTED
from qyard.scheduling.cluster import Cluster

ENDED_CLUSTERS_KEPT = 4
_GONE = (past.DROPPED, past.SKIPPED)

_T = TypeVar("_T")
Selection = dict[Cluster, RangeSet]


@dataclass(frozen=True)
class Caller:
    name: str
    is_admin: bool
    courier: str = ""
    token: bytes = b""  # Its id. None is needed on the Unix socket.
    is_keeper: bool = False  # Root, or the user that qm runs as.

    def may_see(self, cluster: Cluster) -> bool:
        return self.is_admin or cluster.record.owner == self.name

    def require_admin(self, deed: str) -> None:
        if not self.is_admin:
            raise RefusedError(f"only the pool's admin can {deed}")


class Catalog:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store
        self._reader = ThreadPoolExecutor(1, "store-reader")
        # One object for each submission while anyone holds it, so that none is ever stale.
        self._known: WeakValueDictionary[int, Cluster] = WeakValueDictionary(self.live)
        for cluster in self.live.values():
            self._known.update(cluster.parents)
        self._recent: deque[Cluster] = deque(maxlen=ENDED_CLUSTERS_KEPT)
        self._dropping: Collection[int] = ()
        self._drops = 0
        self.job_of_node: Callable[[str, Caller], Awaitable[str]] | None = None

    @property
    def live(self) -> dict[int, Cluster]:
        return self._engine.core.jobs.clusters

    def note(self, cluster: Cluster) -> Cluster:
        cluster = self._known.setdefault(cluster.id, cluster)
        self._recent.append(cluster)
        return cluster

    async def read(self, query: Callable[[Store], _T]) -> _T:
        """Runs a query that sees everything saved so far."""
        await self._engine.journal.durable()
        return await self.read_committed(query)

    async def look(self, query: Callable[[Store], _T]) -> _T:
        """The same, for a listing: on a full disk it makes do with what has been stored."""
        await self._engine.journal.settled()
        return await self.read_committed(query)

    async def read_committed(self, query: Callable[[Store], _T]) -> _T:
        loop, database = asyncio.get_running_loop(), self._store.database
        damage: tuple[type[Exception], ...] = (*database.errors, DecodeError)
        try:
            return await loop.run_in_executor(self._reader, query, self._store)
        except damage as error:
            raise damaged(database, error) from None

    @contextlib.contextmanager
    def dropping(self, numbers: Collection[int]) -> Iterator[None]:
        """While their rows go. No object for one of them may be found afterwards."""
        self._dropping, self._drops = numbers, self._drops + 1
        for number in numbers:
            self._known.pop(number, None)
        try:
            yield
        finally:
            self._dropping, self._drops = (), self._drops + 1

    async def cluster(self, number: int, caller: Caller) -> Cluster:
        if (cluster := await self._find(number)) is None:
            await self._refuse_if_gone(number)
        if cluster is None or not caller.may_see(cluster):
            raise RefusedError(f"there is no job {number}", fix="qs jobs --all lists yours")
        return cluster

    async def select(self, ids: Sequence[str], caller: Caller) -> Selection:
        selection: Selection = {}
        for given in ids:
            is_node = "/" in given
            text = await self.job_of_node(given, caller) if is_node and self.job_of_node else given
            match = re.fullmatch(r"(last|[0-9]{1,15})(?:\.([0-9]{1,15}))?", text.strip())
            if not match:
                raise InputError(f"{text!r} is not a job id", fix="write 12, 12.3, 12/NAME or last")
            number = await self._last(caller) if match[1] == "last" else int(match[1])
            cluster = await self.cluster(number, caller)
            start, stop = (int(match[2]), int(match[2]) + 1) if match[2] else (0, cluster.size)
            if stop > cluster.size:
                fix = f"its jobs are {number}.0 to {number}.{cluster.size - 1}"
                raise RefusedError(f"there is no job {number}.{start}", fix=fix)
            selection.setdefault(cluster, RangeSet()).add(start, stop)
        return selection

    async def walk(
        self, ids: Sequence[str], caller: Caller, *, history: bool, first: int = 0
    ) -> AsyncIterator[tuple[Cluster, RangeSet]]:
        """The jobs named, or else the caller's live submissions or all of them, in order."""
        if ids:
            selection = await self.select(ids, caller)
            for cluster in sorted(selection, key=lambda cluster: cluster.id):
                if cluster.id >= first:
                    yield cluster, selection[cluster]
        elif not history:
            for cluster in self.live_from(first, caller):
                yield cluster, RangeSet.span(0, cluster.size)
        else:
            while numbers := await self._clusters_from(first, caller):
                for number in numbers:
                    if found := await self._find(number):  # Or it has just been dropped.
                        yield found, RangeSet.span(0, found.size)
                first = numbers[-1] + 1

    def live_from(self, first: int, caller: Caller) -> Iterator[Cluster]:
        clusters = self._engine.core.jobs.in_order(first)
        return clusters if caller.is_admin else filter(caller.may_see, clusters)

    async def records(self, cluster: Cluster, procs: RangeSet) -> dict[int, JobRecord]:
        """Those of the jobs that were ever dispatched."""
        found = {proc: cluster.jobs[proc] for proc in procs if proc in cluster.jobs}
        ended = cluster.among(ENDED, procs) - RangeSet.of(found)
        unstored = await self._engine.journal.settled()
        if ended:
            stored = await self.read_committed(lambda store: store.jobs(cluster.id, ended))
            later = (one for one in unstored if isinstance(one, JobRecord))
            stored += (job for job in later if job.cluster == cluster.id and job.proc in ended)
            found |= {job.proc: job for job in stored}
        return found

    async def ads(self, cluster: Cluster, procs: RangeSet) -> Iterable[tuple[int, Ad]]:
        states = {proc: state for state, held in cluster.states.items() for proc in held & procs}
        jobs = await self.records(cluster, procs)
        states |= {proc: job.state for proc, job in jobs.items()}
        extras = {}
        if cluster.has_outputs and jobs:
            found = await self.read_committed(lambda store: store.deliveries(cluster.id, procs))
            lasts = {(proc, job.last.serial) for proc, job in jobs.items() if job.last}
            extras = {r.proc: delivery_attributes(r) for r in found if (r.proc, r.serial) in lasts}
        for proc, job in jobs.items():
            if job.state in STARTED and (use := self.use_of(job)):
                extras[proc] = live_attributes(use)
        attributes = (cluster.attributes(proc, states[proc], jobs.get(proc)) for proc in procs)
        return (
            (proc, Ad(found | extras.get(proc, {})))
            for proc, found in zip(procs, attributes, strict=True)
        )

    def use_of(self, job: JobRecord) -> Use | None:
        return self._engine.core.roster.use_of(job.placement) if job.placement else None

    async def result(self, cluster: int, proc: int, serial: int) -> Result | None:
        for record in await self._engine.journal.settled():
            match record:
                case ResultRecord() if (record.cluster, record.proc) == (cluster, proc):
                    if record.result.serial == serial:
                        return record.result
        return await self.read_committed(lambda store: store.result(cluster, proc, serial))

    async def _find(self, number: int) -> Cluster | None:
        while (cluster := self._known.get(number)) is None and number not in self._dropping:
            drops, stored = self._drops, await self._stored(number)
            if stored and stored.states.live and number not in self._known:
                # All that is live is in memory, unless we have slept through a takeover.
                raise RefusedError("another manager has taken the pool over", fix="try again")
            if drops == self._drops:
                return self.note(Cluster.restore(stored)) if stored else None
        return cluster

    async def _refuse_if_gone(self, number: int) -> None:
        dropped, skipped = await self.read_committed(
            lambda store: [past.counter(store.database, name) for name in _GONE]
        )
        if 0 < number <= dropped or number in self._dropping:
            cause = f"job {number} is no longer kept: it ended, and was dropped from the history"
            lost = ", or was lost when the pool was restored" * (number <= skipped)
            raise RefusedError(
                cause + lost, fix="[retention] in qm.toml says how long jobs are kept"
            )
        if 0 < number <= skipped:
            raise RefusedError(f"there is no job {number}: the pool was restored to before it")

    async def _stored(self, number: int) -> StoredCluster | None:
        unstored = await self._engine.journal.settled()
        stored = await self.read_committed(lambda store: store.cluster(number))
        for record in reversed(unstored):
            if stored and isinstance(record, StatesRecord) and record.cluster == number:
                return StoredCluster(stored.record, record, undelivered=stored.undelivered)
        return stored

    async def _clusters_from(self, first: int, caller: Caller) -> list[int]:
        owner = None if caller.is_admin else caller.name
        return await self.look(lambda store: store.clusters_from(first, owner, 500))

    async def _last(self, caller: Caller) -> int:
        if number := await self.look(lambda store: store.last_cluster(caller.name)):
            return number
        raise RefusedError("you have not submitted anything yet")
