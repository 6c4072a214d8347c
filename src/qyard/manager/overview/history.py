"""Samples the pool, and tells how its use and its throughput have gone since qm started."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator

from qyard.host.clock import boot_ms
from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.overview.node_map import cpus_of
from qyard.manager.overview.ration import Ration
from qyard.manager.overview.schemas import HistoryQuery, Moment, PoolHistory
from qyard.manager.overview.series import SPANS, Series
from qyard.manager.pacing import in_steps
from qyard.model.states import State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.node_view import NodeView

SAMPLE_EVERY_S = 2
UNWATCHED_SHARE = 0.005  # Of qm's time, which sampling may take while nobody looks.
MAX_USERS = 1_000  # Those who were active last.

_EVERYBODY = None


class _Tally:
    __slots__ = ("failed", "held", "running", "succeeded", "waiting")

    def __init__(self) -> None:
        self.running = self.waiting = self.held = self.succeeded = self.failed = 0


class History:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._core = engine, engine.core
        self._ration = Ration(self._sample)
        self._pool = Series(3)  # 1, CPUs, and those in use.
        self._users: dict[str | None, Series] = {}
        self._tallies: dict[str | None, _Tally] = {}
        self._size = (0, 0, 0)  # Nodes, CPUs, and those in use.
        self._sampled_s = boot_ms() / 1000

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_EVERY_S)
            await self._ration.refresh(UNWATCHED_SHARE)

    async def tell(self, query: HistoryQuery, caller: Caller) -> PoolHistory:
        await self._ration.refresh()
        await self._engine.journal.settled()
        who, at_s = _EVERYBODY if caller.is_admin else caller.name, self._sampled_s
        seconds, *of_pool = self._pool.integrals(query.span, at_s)
        of_jobs = (self._users.get(who) or Series(4)).integrals(query.span, at_s)
        means = (
            [round(one / s, 4) if s else None for one, s in zip(figure, seconds, strict=True)]
            for figure in (*of_pool, *of_jobs)
        )
        own, (step_s, _) = self._tallies.get(who) or _Tally(), SPANS[query.span]
        until = time.time() - boot_ms() / 1000 + (at_s // step_s + 1) * step_s
        now = Moment(*self._size, own.running, own.waiting, own.held)
        return PoolHistory(now, step_s, round(until, 3), [round(s, 3) for s in seconds], *means)

    def _sample(self) -> Iterator[None]:
        tallies = defaultdict[str | None, _Tally](_Tally)
        yield from self._count_nodes()
        yield from self._count_jobs(tallies)
        from_s, to_s = self._sampled_s, max(boot_ms() / 1000, self._sampled_s + 0.001)
        for who, tally in tallies.items():
            before = self._tallies.get(who) or _Tally()
            ends = (tally.succeeded - before.succeeded, tally.failed - before.failed)
            if tally.running or tally.waiting or any(ends):
                rates = (count / (to_s - from_s) for count in ends)
                self._series(who).add(from_s, to_s, (tally.running, tally.waiting, *rates))
                yield
        self._pool.add(from_s, to_s, (1, *self._size[1:]))
        self._tallies, self._sampled_s = tallies, to_s

    def _series(self, who: str | None) -> Series:
        series = self._users.pop(who) if who in self._users else Series(4)
        self._users[who] = series
        if len(self._users) > MAX_USERS + 1:
            del self._users[next(name for name in self._users if name is not _EVERYBODY)]
        return series

    def _count_nodes(self) -> Iterator[None]:
        counted: list[tuple[int, int]] = []

        def count(node: NodeView) -> None:
            if node.serves or node.attempts:
                has, used = cpus_of(node)
                counted.append((has if node.serves else used, used))

        yield from in_steps(self._core.roster.nodes.values(), count)
        self._size = len(counted), sum(has for has, _ in counted), sum(used for _, used in counted)

    def _count_jobs(self, tallies: defaultdict[str | None, _Tally]) -> Iterator[None]:
        def count(cluster: Cluster) -> None:
            if not cluster.course:
                tally, states = tallies[cluster.record.owner], cluster.states
                tally.running += len(states[State.RUNNING]) + len(states[State.SUSPENDED])
                tally.waiting += len(states[State.IDLE]) + len(states[State.WAITING])
                tally.held += len(states[State.HELD])

        yield from in_steps(self._core.jobs.clusters.values(), count)
        for account in self._core.accounts.by_owner.values():
            tallies[account.owner].succeeded += account.runs_succeeded
            tallies[account.owner].failed += account.runs_failed
        whole = _Tally()
        for figure in _Tally.__slots__:
            setattr(whole, figure, sum(getattr(tally, figure) for tally in tallies.values()))
        tallies[_EVERYBODY] = whole
