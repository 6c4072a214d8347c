"""`/v1/holds`: the holds that keep some jobs from ending, also on those that they wait for."""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.pacing import Turns
from qyard.manager.requests import JobIds
from qyard.manager.workflows.conductor import Conductor
from qyard.model.ranges import RangeSet
from qyard.model.states import State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.dependencies import Link

MAX_HOLDS = 5
MAX_FOLLOWED = 10_000


class Hold(Struct):
    id: str  # The first of a submission's jobs that are held, or a workflow that is stuck.
    count: int
    reason: str
    has_policy: bool  # That may release them.
    is_stuck_workflow: bool
    awaited_by: str | None  # The job that was asked about, if it only waits for these.


class Holds(Struct):
    holds: list[Hold]


async def holds(catalog: Catalog, conductor: Conductor, request: JobIds, caller: Caller) -> Holds:
    selection = await catalog.select(request.ids, caller)
    due = deque[tuple[Cluster, RangeSet, str | None]]((*one, None) for one in selection.items())
    found, seen, turns, room = list[Hold](), dict(selection), Turns(), MAX_FOLLOWED
    while due and len(found) < MAX_HOLDS:
        cluster, procs, child = due.popleft()
        if hold := _hold(cluster, procs, child):
            found.append(hold)
            continue
        for other, awaited, waiter in _needed(conductor, cluster, procs):
            if (room := room - 1) < 0:
                break
            # An admin's job may wait for anybody's.
            if caller.may_see(other) and (new := awaited - seen.get(other, RangeSet())):
                seen[other] = new | seen.get(other, RangeSet())
                due.append((other, new, child or waiter))
        await turns.pause_if_due()
    return Holds(found)


def _needed(
    conductor: Conductor, cluster: Cluster, procs: RangeSet
) -> list[tuple[Cluster, RangeSet, str | None]]:
    """A workflow's queued nodes, or else what the jobs wait for, with the first that waits."""
    if not (waiting := cluster.states[State.WAITING] & procs):
        run = conductor.runs.get(cluster.id)
        return [(job, RangeSet.span(0, job.size), None) for job in run.jobs.values()] if run else []
    name = f"{cluster.id}.{waiting.bounds[0]}" if cluster.size > 1 else str(cluster.id)
    return [(*awaited, name) for awaited in _parents(cluster, waiting)]


def _parents(child: Cluster, waiting: RangeSet) -> Iterator[tuple[Cluster, RangeSet]]:
    for one in child.record.submission.after:
        if parent := child.parents.get(one.cluster):
            awaited = Link(child, one, parent).awaited_by(waiting)
            if one.on == "start":  # What is held after its start keeps nobody waiting for that.
                begun = (job.proc for job in parent.records_among(awaited) if job.starts)
                awaited -= RangeSet.of(begun)
            yield parent, awaited


def _hold(cluster: Cluster, procs: RangeSet, child: str | None) -> Hold | None:
    if not (held := cluster.states[State.HELD] & procs):
        stuck = cluster.course and cluster.course.stuck
        return Hold(str(cluster.id), 1, stuck, False, True, child) if stuck else None
    held = (for_good := held - cluster.releasing) or held
    proc, job = held.bounds[0], cluster.jobs.get(held.bounds[0])
    cause = cluster.history(proc, job).hold
    name = f"{cluster.id}.{proc}" if cluster.size > 1 else str(cluster.id)
    return Hold(name, len(held), cause.reason if cause else "", not for_good, False, child)
