"""Which outputs and events wait for which courier. The store has the details."""

import asyncio
import time
from collections.abc import Callable, Iterable

from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.files.logbook import FIRST_RETRY_S, LONGEST_RETRY_S, Logbook
from qyard.model.ranges import RangeSet
from qyard.model.records import DeliveryRecord, StatesRecord
from qyard.scheduling.cluster import Cluster

PRESENT_FOR_S = 15


class Round:
    """All that one courier has to do, now or later."""

    def __init__(self) -> None:
        self.live: set[int] = set()  # Submissions that may yet have outputs or events.
        self.pending: dict[int, RangeSet] = {}
        self.blocked: dict[int, RangeSet] = {}  # Of those: the last try failed.
        self._retrying: dict[int, RangeSet] = {}  # Of those: yet to be tried in this turn.
        self.logbooks: dict[int, Logbook] = {}  # Of submissions with unwritten events.
        self.paging = asyncio.Lock()
        self.stirred, self.has_events = asyncio.Event(), asyncio.Event()
        self.seen_s = -float("inf")
        self.retry_at_s, self.retry_after_s = 0.0, FIRST_RETRY_S

    @property
    def is_present(self) -> bool:
        return time.monotonic() - self.seen_s < PRESENT_FOR_S

    def due(self) -> Iterable[tuple[int, RangeSet]]:
        if self.blocked and not self._retrying and time.monotonic() >= self.retry_at_s:
            self._retrying = {number: RangeSet(one.bounds) for number, one in self.blocked.items()}
            self.retry_after_s = min(2 * self.retry_after_s, LONGEST_RETRY_S)
        for cluster, procs in self.pending.items():
            if fresh := procs - self.blocked.get(cluster, RangeSet()):
                yield cluster, fresh
        yield from self._retrying.items()

    def block(self, cluster: int, proc: int) -> None:
        self.blocked.setdefault(cluster, RangeSet()).add(proc, proc + 1)
        _remove(self._retrying, cluster, RangeSet.span(proc, proc + 1))
        self.retry_at_s = time.monotonic() + self.retry_after_s

    def unblock(self, cluster: int, procs: RangeSet) -> None:
        for table in (self.blocked, self._retrying):
            _remove(table, cluster, procs)
        self.stirred.set()

    def settle(self, cluster: int, proc: int) -> None:
        for table in (self.pending, self.blocked, self._retrying):
            _remove(table, cluster, RangeSet.span(proc, proc + 1))
        if not self.blocked:
            self.retry_after_s = FIRST_RETRY_S


class Undelivered:
    def __init__(self, engine: Engine, stored: Iterable[tuple[str, str, int, int]]) -> None:
        self.replacements = 0  # How often a job's newer outputs have displaced ones that waited.
        self.has_pilots: Callable[[Caller], bool] = lambda caller: False
        self._engine = engine
        self._rounds: dict[tuple[str, str], Round] = {}
        for cluster in engine.core.jobs.clusters.values():
            self._follow(cluster)
        for owner, courier, number, proc in stored:
            self._add(self.round(owner, courier), number, proc)

    def hear(self, record: DeliveryRecord | StatesRecord) -> None:
        """Of a record as it is made, so that no job is ever seen ended without its outputs."""
        if isinstance(record, DeliveryRecord):
            self._add(self.round(record.owner, record.courier), record.cluster, record.proc)
        elif record.live and (cluster := self._engine.core.jobs.clusters.get(record.cluster)):
            self._follow(cluster)

    def of_caller(self, caller: Caller) -> Round | None:
        """None if the caller's courier has nothing to do."""
        if self.has_pilots(caller):
            return self.round(caller.name, caller.courier)
        if (found := self._rounds.get((caller.name, caller.courier))) is None:
            return None
        live = self._engine.core.jobs.clusters
        while found.live and (first := next(iter(found.live))) not in live:
            found.live.remove(first)
        if found.live or found.pending or found.logbooks:
            return found
        if not found.is_present:
            del self._rounds[caller.name, caller.courier]
        return None

    def of_cluster(self, cluster: Cluster) -> Round | None:
        return self._rounds.get((cluster.record.owner, cluster.record.submission.courier))

    def among(self, cluster: Cluster, procs: RangeSet) -> tuple[RangeSet, RangeSet]:
        """Those whose outputs are on their way, and those whose outputs are blocked."""
        if (found := self.of_cluster(cluster)) is None or cluster.id not in found.pending:
            return RangeSet(), RangeSet()
        blocked = found.blocked.get(cluster.id, RangeSet()) & procs
        return (found.pending[cluster.id] & procs) - blocked, blocked

    def logbook(self, cluster: Cluster) -> Logbook | None:
        found = self.of_cluster(cluster) if cluster.logged else None
        return found.logbooks.get(cluster.id) if found else None

    def unlogged(self, cluster: Cluster, procs: RangeSet) -> tuple[RangeSet, RangeSet]:
        """Those whose events are on their way, and those whose events are blocked."""
        if (book := self.logbook(cluster)) is None:
            return RangeSet(), RangeSet()
        unwritten = book.unwritten.above(0) & procs
        return unwritten - book.blocked, unwritten & book.blocked

    def retry(self, cluster: Cluster, procs: RangeSet) -> None:
        if found := self.of_cluster(cluster):
            found.unblock(cluster.id, procs)
            self.review_log(cluster, procs)

    def review_log(self, cluster: Cluster, procs: RangeSet) -> None:
        """What kept the jobs' events back may have gone."""
        if book := self.logbook(cluster):
            book.awaits_outputs = False
            book.retry_soon(procs)
            self.round(book.owner, book.courier).has_events.set()

    def is_expected(self, cluster: Cluster, caller: Caller) -> bool:
        """Whether a courier is at work on it, or the caller is about to start one."""
        found = self.of_cluster(cluster)
        is_own = found is not None and found is self._rounds.get((caller.name, caller.courier))
        return is_own or bool(found and found.is_present)

    def round(self, owner: str, courier: str) -> Round:
        return self._rounds.get((owner, courier)) or self._rounds.setdefault(
            (owner, courier), Round()
        )

    def _follow(self, cluster: Cluster) -> None:
        if cluster.has_outputs or cluster.logged or cluster.course:
            found = self.round(cluster.record.owner, cluster.record.submission.courier)
            if not found.live:
                found.stirred.set()  # An idle courier would not wait for a manager that crashes.
            found.live.add(cluster.id)

    def _add(self, found: Round, cluster: int, proc: int) -> None:
        pending = found.pending.setdefault(cluster, RangeSet())
        self.replacements += proc in pending
        pending.add(proc, proc + 1)
        found.unblock(cluster, RangeSet.span(proc, proc + 1))


def _remove(table: dict[int, RangeSet], cluster: int, procs: RangeSet) -> None:
    if cluster in table:
        for span in procs.spans():
            table[cluster].remove(*span)
        if not table[cluster]:
            del table[cluster]
