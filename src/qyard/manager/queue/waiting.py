"""The routes that answer when something has happened."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from functools import partial

from qyard.manager.catalog import Caller, Catalog, Selection
from qyard.manager.doors.relay import Relay
from qyard.manager.engine import Engine
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.queue.listings import JOBS_PER_PAGE, Json, Page, count_states, matching
from qyard.manager.requests import Announcement, Harvest, Wait
from qyard.manager.store import Store
from qyard.manager.workflows.node_waits import NodeWaits, states_of
from qyard.model.progress import OVER
from qyard.model.ranges import RangeSet
from qyard.model.states import ENDED, LIVE, State
from qyard.scheduling.cluster import Cluster

MAX_NOTES = 3


async def until(
    engine: Engine, clusters: Iterable[int], timeout_s: float, ready: Callable[[set[int]], bool]
) -> None:
    """Waits until `ready`, which is told the submissions that have changed: at first, all."""
    touched = set(clusters)
    with engine.watching(touched) as watch, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while not ready(touched):
                touched = await watch.next()


class Waiting:
    def __init__(
        self,
        engine: Engine,
        catalog: Catalog,
        relay: Relay,
        undelivered: Undelivered,
        node_waits: NodeWaits,
    ) -> None:
        self._engine, self._catalog, self._relay = engine, catalog, relay
        self._undelivered, self._node_waits = undelivered, node_waits

    async def wait(self, request: Wait, caller: Caller) -> Json:
        ids, nodes = await self._node_waits.split(request.ids, caller)
        selection = await self._catalog.select(ids, caller)
        by_id = {cluster.id: cluster for cluster in selection}
        unfinished = set(by_id)
        for cluster, procs in selection.items() if request.retry_outputs else ():
            self._undelivered.retry(cluster, procs)
        watched = {*selection, *(run.cluster for run, _ in nodes)}
        for cluster in watched if request.retry_outputs else ():
            self._node_waits.retry_outputs(cluster)

        def stuck_nodes() -> int:
            return sum(bool(self._node_waits.obstacle(*node)) for node in nodes)

        def ready(touched: set[int]) -> bool:
            if request.until_held and stuck_nodes():
                return True
            for number in touched & by_id.keys():
                counts = count_states(by_id[number], selection[by_id[number]])
                if (
                    request.until_held
                    and (counts[State.HELD] or by_id[number].course)
                    and self._stuck(by_id[number], selection[by_id[number]], caller)
                ):
                    return True
                if request.until_relay and self._relay.waiting(number):
                    return True
                is_live = any(counts[state] for state in LIVE)
                is_live = is_live or bool(
                    self._coming(by_id[number], selection[by_id[number]], caller)
                )
                (unfinished.add if is_live else unfinished.discard)(number)
            return not unfinished and all(run.standing(place) in OVER for run, place in nodes)

        await until(self._engine, (one.id for one in watched), request.timeout_s, ready)
        counts = states_of(nodes)
        for cluster, procs in selection.items():
            counts.update(count_states(cluster, procs))
        pinned = _pinned(ids, selection) + [run.name(place) for run, place in nodes]
        answer: Json = {"ids": pinned, "counts": dict(counts)}
        if request.until_held:
            stuck = sum(self._stuck(*chosen, caller) for chosen in selection.items())
            answer["stuck"] = stuck + stuck_nodes()
        if (workflows := [cluster for cluster in selection if cluster.course]) or nodes:
            answer["workflows"] = await self._node_waits.report(
                workflows, nodes, caller, in_full=request.until_held
            )
        if request.until_relay:
            answer["relays"] = sum(map(self._relay.waiting, by_id))
        if any(cluster.has_outputs for cluster in selection):
            answer["outputs"] = await self._outputs(selection, caller, is_over=not unfinished)
        if any(cluster.logged for cluster in selection):
            answer["log"] = self._log(selection, caller)
        await self._engine.journal.settled()
        return answer

    async def harvest(self, request: Harvest, caller: Caller) -> Json:
        """Some of the awaited jobs that have ended, as soon as there are any."""
        awaited: dict[int, tuple[Cluster, RangeSet]] = {}
        for number, spans in ((request.cluster, request.awaited), *request.also):
            awaited[number] = await self._catalog.cluster(number, caller), (procs := RangeSet())
            for span in spans:
                procs.add(*span)

        def ended(number: int) -> RangeSet:
            cluster, procs = awaited[number]
            return cluster.among(ENDED, procs) - self._coming(cluster, procs, caller)

        await until(self._engine, awaited, request.timeout_s, lambda news: any(map(ended, news)))
        found = Page()
        for number, (cluster, _) in awaited.items():
            if page := ended(number).head(JOBS_PER_PAGE - len(found.ads)):
                ads = await self._catalog.ads(cluster, page)
                if not await found.takes_all(matching(ads, None)):
                    break
        return {"jobs": found.ads}

    async def announced(self, request: Announcement, caller: Caller) -> Json:
        """How many of the jobs' submit events are yet to be written, as soon as none is."""
        ids, _ = await self._node_waits.split(request.ids, caller)
        selection = await self._catalog.select(ids, caller)

        def count() -> int:
            return sum(
                len((book.unannounced.above(0) & procs) - book.blocked)
                for cluster, procs in selection.items()
                if (book := self._undelivered.logbook(cluster))
                and self._undelivered.is_expected(cluster, caller)
            )

        numbers = [cluster.id for cluster in selection]
        await until(self._engine, numbers, request.timeout_s, lambda _: not count())
        return self._log(selection, caller) | {"coming": count()}

    def _stuck(self, cluster: Cluster, procs: RangeSet, caller: Caller) -> int:
        """Held jobs that no policy will release, once their logs say so."""
        if cluster.course and cluster.course.stuck:
            return 1
        held = (cluster.states[State.HELD] & procs) - cluster.releasing
        return 0 if held and self._coming(cluster, held, caller) else len(held)

    def _coming(self, cluster: Cluster, procs: RangeSet, caller: Caller) -> RangeSet:
        """The jobs whose outputs or events are worth waiting for."""
        if cluster.is_under_way and self._undelivered.is_expected(cluster, caller):
            return cluster.states[State.CANCELLED] & procs  # Its nodes are being stopped.
        undelivered, has_errands = self._undelivered, cluster.has_outputs or cluster.logged
        if not (has_errands and undelivered.is_expected(cluster, caller)):
            return RangeSet()
        return undelivered.among(cluster, procs)[0] | undelivered.unlogged(cluster, procs)[0]

    def _log(self, selection: Selection, caller: Caller) -> Json:
        coming, problem = 0, ""
        for cluster, procs in selection.items():
            waiting, blocked = self._undelivered.unlogged(cluster, procs)
            coming += len(waiting) * self._undelivered.is_expected(cluster, caller)
            if blocked and (book := self._undelivered.logbook(cluster)):
                problem = problem or book.problem
        return {"coming": coming, "problem": problem}

    async def _outputs(self, selection: Selection, caller: Caller, *, is_over: bool) -> Json:
        counts = dict.fromkeys(("coming", "blocked", "stranded"), 0)
        for cluster, procs in selection.items():
            waiting, blocked = self._undelivered.among(cluster, procs)
            is_expected = self._undelivered.is_expected(cluster, caller)
            counts["coming" if is_expected else "stranded"] += len(waiting)
            counts["blocked"] += len(blocked)
        notes: list[str] = []
        for cluster, procs in selection.items() if is_over else ():
            if cluster.has_outputs and (room := MAX_NOTES - len(notes)):
                query = partial(
                    Store.deliveries, cluster=cluster.id, procs=procs, noted_at_most=room
                )
                for record in await self._catalog.look(query):
                    message = record.note if record.delivered_at else record.problem
                    notes.append(f"{cluster.id}.{record.proc}: {message}")
        return {**counts, "notes": notes}


def _pinned(ids: tuple[str, ...], selection: Selection) -> list[str]:
    """The ids without `last`, whose meaning can change while the caller waits."""
    if not any("last" in text for text in ids):
        return list(ids)
    pinned = []
    for cluster, procs in selection.items():
        whole = len(procs) == cluster.size
        pinned += [str(cluster.id)] if whole else [f"{cluster.id}.{proc}" for proc in procs]
    return pinned
