"""The routes that show a workflow's nodes: as ads, a page at a time, and as a graph."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial

from qyard.classad import Ad, to_json
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.queue.listings import JOBS_PER_PAGE, Json, constraint, matching
from qyard.manager.requests import GraphQuery, NodesQuery
from qyard.manager.workflows.conductor import Run
from qyard.manager.workflows.node_names import Named, NodeNames
from qyard.model.progress import OVER, Standing
from qyard.model.states import State
from qyard.model.workflow_ad import STATES
from qyard.workflow.dot import dot
from qyard.workflow.status_file import Snapshot, status_text
from qyard.workflow.verdicts import max_retries

PLACES_PER_PAGE = 20_000
FUTILE = "it never ran, since a node above it has failed"

# Of a node's jobs, the first in the first of these states speaks for them all.
_TELLING = (State.FAILED, State.HELD, State.RUNNING, State.SUSPENDED, State.IDLE, State.CANCELLED)


class NodeListings:
    def __init__(self, engine: Engine, catalog: Catalog, names: NodeNames) -> None:
        self._engine, self._catalog, self._names = engine, catalog, names

    async def nodes(self, query: NodesQuery, caller: Caller) -> Json:
        condition, wanted = constraint(query.where), set(query.states or Standing)
        others, named = await self._names.split(query.ids, caller, wholes=True)
        ads, following = list[Ad](), None
        for looks, (run, place) in enumerate(_in_order(named, *query.start)):
            if len(ads) == JOBS_PER_PAGE or looks == PLACES_PER_PAGE:
                following = (run.cluster.id, place)
                break
            if run.standing(place) in wanted:
                ads.append(await self._ad(run, place, caller))
        found = [to_json(ad) async for _, ad in matching(enumerate(ads), condition)]
        await self._engine.journal.settled()
        return {"nodes": found, "next": following, "others": others}

    async def graph(self, query: GraphQuery, caller: Caller) -> Json:
        run = await self._names.workflow(query.id, caller)
        flow, board = run.flow, run.flow.board
        if query.form == "status":
            seen = (flow.course, run.standings(), board.rows.copy(), board.activity.copy())
            write = partial(status_text, Snapshot(flow.graph.workflow, *seen), int(time.time()))
        else:
            write = partial(dot, flow.graph.workflow, run.standings() if query.states else [])
        await self._engine.journal.settled()
        return {query.form: await asyncio.to_thread(write)}

    async def _ad(self, run: Run, place: int, caller: Caller) -> Ad:
        node, row = run.flow.graph.nodes[place], run.flow.board.row(place)
        standing = run.standing(place)
        own: dict[str, object] = {
            "DAGManJobId": run.cluster.id,
            "DAGNodeName": node.name,
            "Owner": run.cluster.record.owner,
            "NodeState": standing.value,
            "JobState": STATES[standing].value,
            "NodeRole": node.role,
            "NodeRetry": row.retry,
            "NodeMaxRetries": max_retries(node, row),
        }
        own |= {"NodeFile": node.file} if node.file else {}
        own |= {"NodeCategory": node.category} if node.category else {}
        if standing is Standing.FUTILE:
            own |= {"FailureCause": "dependency", "FailureMessage": FUTILE}
        elif standing is Standing.FAILED:
            own["FailureMessage"] = row.problem
        if not row.job:
            return Ad({"FailureCause": "node"} | own if standing is Standing.FAILED else own)
        job = await self._catalog.cluster(row.job, caller)
        telling = (job.states[state] for state in (*_TELLING, *State))
        ((_, ad),) = await self._catalog.ads(job, next(filter(None, telling)).head(1))
        if standing is Standing.FAILED and "FailureCause" not in ad:
            own["FailureCause"] = "node"
        hidden = ("FailureCause", "FailureMessage") * (standing in OVER and not row.problem)
        kept = {name: value for name, value in ad.items() if name not in hidden}
        return Ad(kept).overlay(own | {"NodeJobs": job.size})


def _in_order(named: Named, first: int, start: int) -> Iterator[tuple[Run, int]]:
    for run in sorted(named, key=lambda run: run.cluster.id):
        if run.cluster.id >= first:
            rest = range(start * (run.cluster.id == first), len(run.flow.graph.nodes))
            places = named[run]
            for place in rest if places is None else sorted(p for p in places if p in rest):
                yield run, place
