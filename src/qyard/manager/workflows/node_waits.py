"""What `/v1/wait` has to know of workflows and their nodes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from qyard.manager.catalog import Caller
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.queue.listings import Json
from qyard.manager.workflows.conductor import Conductor, Run
from qyard.manager.workflows.node_names import NodeNames
from qyard.model.progress import OVER, Phase, Stage, Standing
from qyard.model.ranges import RangeSet
from qyard.model.states import State
from qyard.model.workflow_ad import STATES
from qyard.scheduling.cluster import Cluster

FAILURES_SHOWN = 5

_MOVING = (Standing.READY, Standing.PRE, Standing.IDLE, Standing.RUNNING, Standing.POST)

Nodes = list[tuple[Run, int]]


class NodeWaits:
    def __init__(self, conductor: Conductor, names: NodeNames, undelivered: Undelivered) -> None:
        self._conductor, self._names, self._undelivered = conductor, names, undelivered

    async def split(self, ids: Sequence[str], caller: Caller) -> tuple[tuple[str, ...], Nodes]:
        others, named = await self._names.split(ids, caller, wholes=False)
        return others, [(run, place) for run in named for place in sorted(named[run] or ())]

    def retry_outputs(self, workflow: Cluster) -> None:
        if run := self._conductor.runs.get(workflow.id):
            for place in list(run.obstacles):
                self.retry_outputs(job := run.jobs[place])
                self._undelivered.retry(job, RangeSet.span(0, job.size))
                run.unseen.add(place)
            self._conductor.conduct(run)

    def obstacle(self, run: Run, place: int) -> str:
        if run.standing(place) in OVER:
            return ""
        if what := self._conductor.obstacle(run, place):
            return f"node {run.flow.graph.nodes[place].name} {what}"
        if run.cluster.states[State.HELD] and run.flow.board.phase(place) is not Phase.QUEUED:
            return "it is held"
        is_still = not any(run.flow.board.counts[one] for one in _MOVING)
        return run.cluster.course.stuck if run.cluster.course and is_still else ""

    async def report(
        self, workflows: Sequence[Cluster], nodes: Nodes, caller: Caller, *, in_full: bool
    ) -> Json:
        counts, coming = Counter(run.standing(place) for run, place in nodes), 0
        for cluster in workflows:
            counts.update(cluster.course.counts if cluster.course else {})
            is_winding_down = cluster.is_under_way and bool(cluster.states[State.CANCELLED])
            coming += is_winding_down and self._undelivered.is_expected(cluster, caller)
        told: list[Json] = []
        for cluster in workflows if in_full else ():
            told += await self._of_workflow(cluster)
        for run, place in nodes if in_full else ():
            told += [_stuck(run.cluster, what)] if (what := self.obstacle(run, place)) else []
            told += _failures(run, [place], tuple(set(OVER) - {Standing.DONE}))
        ordered = {one.value: counts[one] for one in Standing if counts[one]}
        courses = (cluster.course for cluster in workflows if in_full and cluster.course)
        warnings = [*dict.fromkeys(text for course in courses for text in course.warnings)]
        return {"nodes": ordered, "coming": coming, "troubles": told, "warnings": warnings}

    async def _of_workflow(self, cluster: Cluster) -> list[Json]:
        if (course := cluster.course) is None:
            return []
        told = [_stuck(cluster, course.stuck)] if course.stuck else []
        if course.mishap:
            told.append({"id": str(cluster.id), "kind": "mishap", "message": course.mishap})
        if course.halt == "abort":
            told.append({"id": str(cluster.id), "kind": "aborted", "message": course.problem})
        if course.counts.get(Standing.FAILED) and (course.stuck or course.stage is Stage.OVER):
            run = await self._names.run_of(cluster)
            places = (
                p for p in range(len(run.flow.graph.nodes)) if p not in run.flow.graph.services
            )
            told += _failures(run, places, (Standing.FAILED,))
        return told


def states_of(nodes: Nodes) -> Counter[str]:
    counts = Counter({state.value: 0 for state in State})
    counts.update(STATES[run.standing(place)].value for run, place in nodes)
    return counts


def _stuck(workflow: Cluster, what: str) -> Json:
    return {"id": str(workflow.id), "kind": "stuck", "message": what}


def _failures(run: Run, places: Iterable[int], among: Sequence[Standing]) -> list[Json]:
    found: list[Json] = []
    for place in islice((p for p in places if run.standing(p) in among), FAILURES_SHOWN):
        row, standing = run.flow.board.row(place), run.standing(place)
        message = row.problem + f" (after {row.retry + 1:,} tries)" * bool(row.retry)
        told = {"id": run.name(place), "kind": "failed", "message": message or f"it is {standing}"}
        found.append(told | {"has_job": bool(row.job)})
    return found
