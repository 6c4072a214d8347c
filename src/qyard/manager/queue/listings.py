"""The routes that show jobs, submissions and nodes, a page at a time."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from functools import reduce
from itertools import chain, islice
from operator import attrgetter, itemgetter

import msgspec
from msgspec.structs import replace

from qyard.classad import Ad, Expr, Memo, is_true, to_json
from qyard.host.clock import boot_ms
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.pacing import Turns
from qyard.manager.queue import folding
from qyard.manager.queue.roll import Roll
from qyard.manager.requests import NodeQuery, Query
from qyard.model.errors import InputError
from qyard.model.ranges import RangeSet
from qyard.model.resources import as_attributes, take
from qyard.model.states import LIVE, State
from qyard.model.text import outline
from qyard.model.validation import checked_expression
from qyard.model.workflow_ad import counts_by_state
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.node_view import NodeView

JOBS_PER_PAGE = 1_000
MAX_PAGE_BYTES = 16 << 20  # A small submission can have many jobs with a large ad each.
SUBMISSIONS_PER_PAGE, LIVE_ROWS_PER_PAGE = 500, 5_000
SILENT_AFTER_HEARTBEATS = 3

Json = dict[str, object]
_size = attrgetter("size")
_of_live_states = itemgetter(*map(list(State).index, LIVE))


def constraint(where: str | None) -> Expr | None:
    return None if where is None else checked_expression(where, "--where")


async def matching(
    ads: Iterable[tuple[int, Ad]], condition: Expr | None
) -> AsyncIterator[tuple[int, Ad]]:
    turns, memo, now = Turns(), Memo(), time.time()
    for number, ad in ads:
        trace = memo.trace(condition, ad, None, now=now) if condition else None
        if trace and trace.hit_limit:
            raise InputError("--where takes more work to evaluate than the limit allows")
        if trace is None or is_true(trace.value):
            yield number, ad
        await turns.pause_if_due()


class Page:
    def __init__(self) -> None:
        self.ads: list[msgspec.Raw] = []
        self._bytes = 0

    async def takes_all(self, ads: AsyncIterator[tuple[int, Ad]]) -> bool:
        async for _, ad in ads:
            if self._bytes > MAX_PAGE_BYTES:
                return False
            self.ads.append(encoded := msgspec.Raw(msgspec.json.encode(to_json(ad))))
            self._bytes += len(encoded)
        return True


def count_states(cluster: Cluster, procs: RangeSet) -> Counter[str]:
    whole = len(procs) == cluster.size
    return Counter(
        {s.value: len(held if whole else held & procs) for s, held in cluster.states.items()}
    )


def _summary(cluster: Cluster) -> Json:
    """Without making the first job's ad, if it has nothing to add."""
    record, job = cluster.record, cluster.spec(0)
    own: Json = {"JobBatchName": job.name} if job.name else {}
    if "JobBatchName" in job.attrs:
        own["JobBatchName"] = cluster.submitted(0)["JobBatchName"]
    own |= {"Owner": record.owner, "Argv": [*map(outline, cluster.parts[0].job.argv)]}
    shown: Json = {"ClusterId": cluster.id, "Owner": None, "QDate": record.submitted_at}
    return shown | {"JobBatchName": None} | to_json(Ad(own))


def is_silent(node: NodeView, engine: Engine) -> bool:
    silence_ms = SILENT_AFTER_HEARTBEATS * engine.core.rules.heartbeat_ms
    return node.session is None or boot_ms() - node.heard_ms > silence_ms


class Listings:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._engine, self._catalog = engine, catalog

    async def jobs(self, query: Query, caller: Caller, most: int = JOBS_PER_PAGE) -> Json:
        most = min(most, query.limit or most)
        condition, found, room = constraint(query.where), Page(), most
        async for cluster, procs in self._walk(query, caller):
            groups = list(folding.groups(cluster, procs)) if query.fold else []
            page = reduce(RangeSet.__sub__, groups, procs).head(room)
            stop = page.bounds[-1] if len(page) == room else cluster.size
            cut = filter(None, (group.within(0, stop) for group in groups))
            # They are made before anything is awaited, since jobs move meanwhile.
            folded = [(group.bounds[0], folding.as_one(cluster, group)) for group in cut]
            ads = chain(await self._catalog.ads(cluster, page), folded)
            if not await found.takes_all(matching(ads, condition)):
                fewer = replace(query, fold=query.fold and most > 1)
                return await self.jobs(fewer, caller, max(1, min(len(found.ads), most // 2)))
            if (room := room - len(page) - len(folded)) <= 0:
                return {"jobs": found.ads, "next": (cluster.id, stop)}
        return {"jobs": found.ads, "next": None}

    async def submissions(self, query: Query, caller: Caller) -> Json:
        if query.brief:
            return await self._roll(query, caller)
        found: list[Json] = []
        after = None
        async for cluster, _ in self._walk(query, caller, is_counting=True):
            if query.by_workflow and cluster.record.node and self._is_shown_above(cluster, query):
                continue
            counts = {str(state): len(procs) for state, procs in cluster.states.items()}
            if query.by_workflow and cluster.course:
                counts = dict(counts_by_state(cluster.course, cluster.state_of(0)))
            found.append(_summary(cluster) | {"Counts": counts})
            if len(found) == SUBMISSIONS_PER_PAGE:
                after = (cluster.id + 1, 0)
                break
        await self._engine.journal.settled()
        return {"submissions": found, "next": after}

    async def nodes(self, query: NodeQuery, caller: Caller) -> Json:
        nodes = sorted(self._engine.core.roster.nodes.items())
        ads = (self._node_ad(node) for _, node in nodes if node.session or node.attempts)
        chosen = matching(enumerate(ads), constraint(query.where))
        found = [to_json(ad) async for _, ad in chosen]
        await self._engine.journal.settled()
        return {"nodes": found}

    async def _roll(self, query: Query, caller: Caller) -> Json:
        roll, first, most = Roll(), query.start[0], LIVE_ROWS_PER_PAGE
        if query.ids or query.states:
            clusters, most = [], SUBMISSIONS_PER_PAGE
            async for cluster, _ in self._walk(query, caller, is_counting=True):
                clusters.append(cluster)
                if len(clusters) == most:
                    break
        else:
            clusters = list(islice(self._catalog.live_from(first, caller), most))
        for cluster in clusters:
            counts = tuple(map(_size, cluster.states.values()))
            if not (query.ids or query.states or any(_of_live_states(counts))):
                continue  # All that is left of it is on its way out.
            if cluster.record.node and self._is_shown_above(cluster, query):
                continue
            if cluster.course:
                by_state = counts_by_state(cluster.course, cluster.state_of(0))
                counts = tuple(by_state.get(state, 0) for state in State)
            roll.add(cluster, counts)
        await self._engine.journal.settled()
        after = (clusters[-1].id + 1, 0) if len(clusters) == most else None
        return {"rows": roll.rows, "counts": roll.counts(), "next": after}

    def _is_shown_above(self, node_job: Cluster, query: Query) -> bool:
        """Not the FINAL node of a cancelled workflow, among live submissions."""
        node = node_job.record.node
        workflow = self._catalog.live.get(node.workflow) if node else None
        return bool(query.states or (workflow and not workflow.states[State.CANCELLED]))

    async def _walk(
        self, query: Query, caller: Caller, *, is_counting: bool = False
    ) -> AsyncIterator[tuple[Cluster, RangeSet]]:
        """One who is only counting may be given just some of each submission's jobs."""
        states = query.states or (tuple(State) if query.ids else LIVE)
        history, (first, start) = not set(states) <= set(LIVE), query.start
        async for cluster, named in self._catalog.walk(
            query.ids, caller, history=history, first=first
        ):
            procs = named.within(start, cluster.size) if cluster.id == first else named
            if is_counting and len(procs) == cluster.size:
                procs = next(filter(None, map(cluster.states.__getitem__, states)), RangeSet())
            elif set(states) != set(State):
                procs = cluster.among(states, procs)
            if procs:
                yield cluster, procs

    def _node_ad(self, node: NodeView) -> Ad:
        return node.ad.overlay(node_status(node, self._engine))


def node_status(node: NodeView, engine: Engine) -> Json:
    """What a listing adds to the node's own ad."""
    running = [one for one in node.occupants() if one.serial not in node.unstarted]
    free = dict(node.profile.resources)
    if node.own_cpus:
        take(free, {"cpus": node.own_cpus})
    for opened in running:
        take(free, opened.claim)
    amounts = as_attributes({name: max(0, free[name]) for name in node.profile.resources})
    state = node_state(node, engine, is_busy=bool(running))
    status: dict[str, object] = {"Name": node.name, "State": state, "RunningJobs": len(running)}
    status |= {f"Free{name}": amount for name, amount in amounts.items()}
    if reason := node.profile.offline or node.set_aside:
        status["StateReason"] = reason
    return status


def node_state(node: NodeView, engine: Engine, *, is_busy: bool) -> str:
    if is_silent(node, engine):
        return "silent"
    if not node.profile.accepting:
        return "leaving"
    if node.profile.offline:
        return "offline"
    if node.record.drained:
        return "draining" if is_busy else "drained"
    return "set aside" if node.set_aside else "busy" if is_busy else "idle"
