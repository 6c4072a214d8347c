"""Keeps the entries for this pool and its nodes in step with the scheduler."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping

from qyard.classad import Ad
from qyard.gazetteer.browsing import SILENT_FOR
from qyard.gazetteer.entries import NODE, SITE, SUMMARY, key_of, kind_of, without_stamps
from qyard.gazetteer.limits import UnfitError
from qyard.gazetteer.section import Section
from qyard.host.clock import boot_ms
from qyard.manager.engine import Engine
from qyard.manager.gazetteer.settings import FIGURES, FIGURES_OF_JOBS
from qyard.manager.pacing import Turns, in_steps
from qyard.manager.queue.listings import SILENT_AFTER_HEARTBEATS, is_silent, node_status
from qyard.model.states import State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.node_view import NodeView

SILENCE_STEP_S = 2
_PER_STEP = 32
_LARGEST = ("Cpus", "Memory", "GPUs")
_COLUMN = {State.RUNNING: 0, State.SUSPENDED: 0, State.IDLE: 1, State.WAITING: 1, State.HELD: 2}

log = logging.getLogger(__name__)


class _Seen:
    __slots__ = ("ad", "figures", "is_unfit", "signs")

    def __init__(self) -> None:
        self.ad: Ad | None = None
        self.signs: tuple[object, ...] = ()
        self.figures: tuple[float, ...] = ()  # As FIGURES names them. Empty if it takes no jobs.
        self.is_unfit = False


class Census:
    def __init__(self, engine: Engine, own: Section) -> None:
        self.facts: Mapping[str, object] = {}  # The rest of the site's entry.
        self._engine, self._own = engine, own
        self._seen: dict[str, _Seen] = {}
        self._began_ms = boot_ms()
        self._lock = asyncio.Lock()

    def recall(self, earlier: Section) -> None:
        """After a restart, nodes stay as they were while they find their way back."""
        for key, entry in earlier.entries.items():
            if kind_of(key) == NODE:
                self._write(entry.ad["Name"], entry.ad)

    async def take(self) -> float:
        """Returns the seconds of work that it took."""
        async with self._lock:
            began_s = time.thread_time()
            now_ms, jobs = boot_ms(), [0, 0, 0]
            await Turns().finish(self._look_at_nodes(now_ms))
            await Turns().finish(self._count_jobs(jobs))
            summary: dict[str, object] = {"Name": "", "Kind": SITE, **self._totals()}
            summary |= dict(zip(FIGURES_OF_JOBS, jobs, strict=True))
            try:
                self._own.write(SUMMARY, Ad(summary | dict(self.facts)))
            except UnfitError:  # Only a policy can be that long.
                self._own.write(SUMMARY, Ad(summary | {"Name": self.facts["Name"]}))
            self._own.vouched_ms = now_ms
            return time.thread_time() - began_s

    def _totals(self) -> dict[str, float]:
        serving = [seen.figures for seen in self._seen.values() if seen.figures]
        columns = {name: [one[at] for one in serving] for at, name in enumerate(FIGURES)}
        totals = {name: round(sum(column), 3) for name, column in columns.items()}
        return totals | {f"MaxNode{name}": max(columns[name], default=0) for name in _LARGEST}

    def _look_at_nodes(self, now_ms: int) -> Iterator[None]:
        core, listed = self._engine.core, set[str]()
        is_early = now_ms < self._began_ms + SILENT_AFTER_HEARTBEATS * core.rules.heartbeat_ms

        def count(node: NodeView) -> None:
            if node.is_site:
                return
            if is_early and not node.heard_ms and node.name in self._seen:
                listed.add(node.name)
            elif node.session or node.attempts:
                listed.add(node.name)
                self._look_at(node, now_ms)

        yield from in_steps(core.roster.nodes.values(), count, _PER_STEP)
        for name in self._seen.keys() - listed:
            del self._seen[name]
            self._own.write(key_of(NODE, name), None)

    def _look_at(self, node: NodeView, now_ms: int) -> None:
        silent_s = 0
        if is_silent(node, self._engine):
            silent_s = (now_ms - (node.heard_ms or self._began_ms)) // 1000
            silent_s = max(1, silent_s - silent_s % SILENCE_STEP_S)
        load = (len(node.attempts), len(node.unstarted), next(iter(node.unstarted), 0))
        signs = (node.profile, node.record, node.set_aside, silent_s, *load, *node.free.values())
        seen = self._seen.get(node.name)
        if seen and seen.ad is node.ad and seen.signs == signs:
            return
        status = node_status(node, self._engine) | {"Kind": NODE}
        if not node.profile.offline:
            status.pop("StateReason", None)  # It would tell how somebody's jobs have failed.
        status |= {SILENT_FOR: silent_s} if silent_s else {}
        seen = self._write(node.name, without_stamps(node.ad.overlay(status)))
        seen.ad, seen.signs = node.ad, signs

    def _write(self, name: str, ad: Ad) -> _Seen:
        seen = self._seen.setdefault(name, _Seen())
        amounts = [ad.get(figure) for figure in FIGURES[1:]]
        figures = (1, *[one if isinstance(one, int | float) else 0 for one in amounts])
        seen.figures = figures if ad["State"] in ("idle", "busy") else ()
        try:
            self._own.write(key_of(NODE, name), ad)
        except UnfitError as error:
            self._own.write(key_of(NODE, name), None)
            if not seen.is_unfit:
                log.warning("the directory leaves out node %s: %s", name, error)
            seen.is_unfit = True
        return seen

    def _count_jobs(self, counts: list[int]) -> Iterator[None]:
        def count(cluster: Cluster) -> None:
            if not cluster.course:
                for state, column in _COLUMN.items():
                    counts[column] += len(cluster.states[state])

        return in_steps(self._engine.core.jobs.clusters.values(), count, _PER_STEP)
