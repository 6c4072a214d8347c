"""`/v1/holds`: the holds that keep some jobs from ending, also on those that they wait for."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.files.undelivered import Undelivered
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
    id: str  # The first of a submission's jobs that are so.
    count: int
    kind: Literal["held", "held_with_policy", "stuck_workflow", "blocked_outputs"]
    reason: str
    awaited_by: str | None  # The job that was asked about, if it only waits for these.


class Holds(Struct):
    holds: list[Hold]


async def holds(
    catalog: Catalog,
    conductor: Conductor,
    undelivered: Undelivered,
    request: JobIds,
    caller: Caller,
) -> Holds:
    selection = await catalog.select(request.ids, caller)
    due = deque[tuple[Cluster, RangeSet, str | None]]((*one, None) for one in selection.items())
    found, seen, turns, room = list[Hold](), dict(selection), Turns(), MAX_FOLLOWED
    while due and len(found) < MAX_HOLDS:
        cluster, procs, child = due.popleft()
        if hold := _hold(cluster, procs, undelivered.among(cluster, procs)[1], child):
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
    return [(*awaited, _first(cluster, waiting)) for awaited in _parents(cluster, waiting)]


def _parents(child: Cluster, waiting: RangeSet) -> Iterator[tuple[Cluster, RangeSet]]:
    for one in child.record.submission.after:
        if parent := child.parents.get(one.cluster):
            awaited = Link(child, one, parent).awaited_by(waiting)
            if one.on == "start":  # What is held after its start keeps nobody waiting for that.
                begun = (job.proc for job in parent.records_among(awaited) if job.starts)
                awaited -= RangeSet.of(begun)
            yield parent, awaited


def _hold(cluster: Cluster, procs: RangeSet, blocked: RangeSet, child: str | None) -> Hold | None:
    if held := cluster.states[State.HELD] & procs:
        held = (for_good := held - cluster.releasing) or held
        cause = cluster.history(held.bounds[0], cluster.jobs.get(held.bounds[0])).hold
        reason, name = cause.reason if cause else "", _first(cluster, held)
        return Hold(name, len(held), "held" if for_good else "held_with_policy", reason, child)
    if cluster.course and cluster.course.stuck:
        return Hold(str(cluster.id), 1, "stuck_workflow", cluster.course.stuck, child)
    if blocked:
        reason = "its outputs cannot be delivered"
        return Hold(_first(cluster, blocked), len(blocked), "blocked_outputs", reason, child)
    return None


def _first(cluster: Cluster, procs: RangeSet) -> str:
    return f"{cluster.id}.{procs.bounds[0]}" if cluster.size > 1 else str(cluster.id)
