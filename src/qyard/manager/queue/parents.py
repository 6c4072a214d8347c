"""Finding the submissions that another depends on, and telling how they stand."""

import asyncio

from msgspec.structs import replace

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.queue.pairing import pair
from qyard.model.errors import InputError
from qyard.model.ranges import RangeSet
from qyard.model.spec import Submission
from qyard.model.states import LIVE, State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.dependencies import Link

MAX_NAMED = 3
_GOALS = {"success": "succeed", "failure": "fail", "any": "end", "start": "start"}


async def pin(submission: Submission, catalog: Catalog, caller: Caller) -> Submission:
    """With numbers in place of `last`, and the pairs worked out."""
    pinned = []
    for one in submission.after:
        ((parent, procs),) = (await catalog.select([one.job], caller)).items()
        job, pairs = f"{parent.id}.{procs.bounds[0]}" if "." in one.job else str(parent.id), []
        if one.each and "." in job:
            raise InputError(f"{job} is one job", fix=f"to go item by item, write {parent.id}:each")
        if one.each:
            pairs = await asyncio.to_thread(pair, submission.parts, parent.parts, job)
        pinned.append(replace(one, job=job, pairs=tuple(pairs)))
    return replace(submission, after=tuple(dict.fromkeys(pinned)))


async def load(submission: Submission, catalog: Catalog) -> dict[int, Cluster]:
    """Of a pinned submission, whose right to them was checked then."""
    anybody = Caller("", is_admin=True)
    return {one.cluster: await catalog.cluster(one.cluster, anybody) for one in submission.after}


async def story(child: Cluster, proc: int, name: str, catalog: Catalog) -> list[str]:
    """Why the job waits or has failed, and then what would help."""
    parents, job = await load(child.record.submission, catalog), RangeSet.of([proc])
    has_failed, told, faulty = proc in child.states[State.FAILED], [], []
    for one in child.record.submission.after:
        link = Link(child, one, parents[one.cluster])
        met, doomed = link.judge(job)
        if doomed or not (met or has_failed):
            awaited = link.awaited_by(job)
            whom = f"{one.cluster}.{awaited.bounds[0]}" if one.each else one.job
            told.append(f"{whom} to {_GOALS[one.on]} ({_standing(link.parent, awaited)})")
            if one.on == "success" and link.parent.states[State.FAILED] & awaited:
                faulty.append(whom)
    listed = ", ".join(told[:MAX_NAMED]) + f" and {len(told) - MAX_NAMED:,} more" * (
        len(told) > MAX_NAMED
    )
    if not has_failed:
        return [f"it waits for {listed}" if told else "its wait is about to end"]
    if not told:
        return ["a dependency could not be met, and now can", f"qs retry {name} queues it again"]
    advice = [f"qs retry {' '.join(faulty[:MAX_NAMED])} {name} tries them all again"] * bool(faulty)
    return [f"it never ran, since it needed {listed}", *advice]


def _standing(parent: Cluster, awaited: RangeSet) -> str:
    counts = {state.value: len(procs & awaited) for state, procs in parent.states.items()}
    if parent.undelivered & awaited and not parent.among(LIVE, awaited):
        return "outputs are yet to be delivered"
    return ", ".join(
        f"{n:,} {state}" if len(awaited) > 1 else state for state, n in counts.items() if n
    )
