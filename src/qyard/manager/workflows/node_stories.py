"""`qs why` of a workflow or a node."""

import shlex
import time
from collections.abc import Iterable
from itertools import islice

import msgspec

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.queue import parents
from qyard.manager.queue.explaining import Explaining
from qyard.manager.queue.listings import Json
from qyard.manager.requests import JobIds
from qyard.manager.workflows.conductor import Run
from qyard.manager.workflows.node_names import NodeNames
from qyard.model.progress import Phase, Stage, Standing
from qyard.model.states import State
from qyard.model.units import format_seconds
from qyard.workflow.verdicts import max_retries

MAX_NAMED = 3

# The nodes that say most about their workflow come first.
_TELLING = tuple(map(Standing, ("failed", "held", "idle", "ready", "pre", "post", "running")))


class NodeStories:
    def __init__(
        self, catalog: Catalog, names: NodeNames, undelivered: Undelivered, explaining: Explaining
    ) -> None:
        self._catalog, self._names = catalog, names
        self._undelivered, self._explaining = undelivered, explaining

    async def why(self, request: JobIds, caller: Caller) -> Json:
        ids, named = await self._names.split(request.ids, caller, wholes=False)
        plain, found = [], list[Json]()
        for text in ids:
            (cluster,) = await self._catalog.select([text], caller)
            if cluster.course:
                named[await self._names.run_of(cluster)] = None
            else:
                plain.append(text)
        for run, places in named.items():
            if places is None:
                found.append(await self._of_workflow(run))
                standings = run.standings()
                for kind in filter(run.flow.board.counts.get, _TELLING):
                    alike = [place for place, one in enumerate(standings) if one is kind]
                    for place in alike[: MAX_NAMED if kind is Standing.FAILED else 1]:
                        count = 1 if kind is Standing.FAILED else len(alike)
                        found.append(await self._of_node(run, place, caller) | {"alike": count})
            found += [await self._of_node(run, place, caller) for place in sorted(places or ())]
        return {"jobs": [*await self._of_jobs(plain, caller), *found]}

    async def _of_jobs(self, ids: Iterable[str], caller: Caller) -> list[Json]:
        answer = await self._explaining.why(JobIds(tuple(ids)), caller)
        return list(msgspec.to_builtins(answer["jobs"]))

    async def _of_workflow(self, run: Run) -> Json:
        cluster, course, number = run.cluster, run.flow.course, run.cluster.id
        state = cluster.state_of(0)
        tally = ", ".join(f"{count:,} {standing}" for standing, count in course.counts.items())
        reason, notes = f"its nodes are {tally}", []
        if course.stage is Stage.NEW and state in (State.WAITING, State.FAILED):
            reason, *notes = await parents.story(cluster, 0, str(number), self._catalog)
        elif state is State.HELD:
            notes = [reason, f"qs release {number} lets it go on"]
            reason = str(cluster.status(0, state, None)["HoldReason"])
        elif state is State.CANCELLED:
            notes = [reason] * (course.stage is not Stage.NEW)
            reason = "it was cancelled" + ", and is winding down" * course.is_under_way
            notes.append(f"qs retry {number} runs what is not done")
        elif course.problem and (course.halt or course.stage >= Stage.END):
            notes = [reason, f"qs retry {number} reruns what failed"]
            reason = course.problem
        notes += filter(None, [course.mishap])
        notes += (f"warning: {warning}" for warning in course.warnings)
        if course.ticket or run.flow.board.tickets:
            notes += filter(None, [self._absence(run)])
        return {"id": str(number), "state": state, "alike": 1, "reason": reason, "notes": notes}

    async def _of_node(self, run: Run, place: int, caller: Caller) -> Json:
        row, name, standing = run.flow.board.row(place), run.name(place), run.standing(place)
        told: Json = {"id": name, "state": standing, "alike": 1}
        most = max_retries(run.flow.graph.nodes[place], row)
        notes = [f"this is try {row.retry + 1:,} of {most + 1:,}"] * bool(row.retry)
        if row.phase is Phase.QUEUED:
            job = await self._catalog.cluster(row.job, caller)
            inner = (await self.why(JobIds((str(job.id),)), caller))["jobs"]
            first, *_ = msgspec.convert(inner, list[Json])
            reason = f"job {first['id']} is {first['state']}: {first['reason']}"
            notes += msgspec.convert(first["notes"], list[str])
            return first | told | {"reason": reason, "notes": notes}
        if standing is Standing.FAILED:
            word = shlex.quote(name)
            notes += [f"qs logs {word} --stderr may say more"] * bool(row.job)
            notes.append(f"qs retry {word} reruns it, and reads its submit file afresh")
        return told | {"reason": row.problem or self._reason(run, place), "notes": notes}

    def _reason(self, run: Run, place: int) -> str:
        board, graph = run.flow.board, run.flow.graph
        row, standing = board.row(place), run.standing(place)
        if standing is Standing.DONE:
            return "it has succeeded" if place in board.rows else "it was marked DONE"
        if standing is Standing.CANCELLED:
            return f"its workflow has stopped: {run.flow.course.problem or 'it never began'}"
        if standing is Standing.FUTILE:
            failed = (p for p in graph.above(place) if board.phase(p) is Phase.FAILED)
            return f"it cannot run, since {_listed(run, failed)} failed"
        if row.due_s:
            left = format_seconds(max(0, row.due_s - time.time()))
            return f"its {row.phase.name} script has asked to be run again, in {left}"
        if row.ticket:
            doing = f"its {row.phase.name} script is running"
            doing = "the courier is submitting it" if row.phase is Phase.SUBMIT else doing
            return self._absence(run) or doing
        if board.frontier.blockers[place]:
            unmet = (p for p in graph.parents(place) if board.phase(p) is not Phase.DONE)
            return f"it waits for {_listed(run, unmet)}"
        if (state := run.cluster.state_of(0)) in (State.HELD, State.WAITING):
            return f"its workflow is {state}"
        if place == graph.final and row.phase is Phase.WAITING:
            return "it is the FINAL node, and waits for all the others"
        if row.phase is not Phase.WAITING:
            if limit := board.throttles.in_the_way(row):
                return f"its workflow has reached its limit of {limit}"
            if run.lacks_room:
                return "its owner has as many jobs in the queue as max_queued allows"
        elif graph.provisioner not in (None, place) and run.flow.course.stage is Stage.NODES:
            return "it waits for the PROVISIONER node"
        return self._absence(run) or "it is about to begin"

    def _absence(self, run: Run) -> str:
        if (work := self._undelivered.of_cluster(run.cluster)) and work.is_present:
            return ""
        host = run.cluster.record.submission.host
        return f"it waits for the courier on {host}, which any qs command there starts"


def _listed(run: Run, places: Iterable[int]) -> str:
    first = list(islice(dict.fromkeys(places), MAX_NAMED + 1))
    names = ", ".join(run.flow.graph.nodes[place].name for place in first[:MAX_NAMED])
    return names + " and others" * (len(first) > MAX_NAMED)
