"""What stands between a parallel job and a whole set of nodes."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from qyard.model.gangs import is_ending, open_members
from qyard.model.records import Gang, Placement
from qyard.model.resources import times_it_fits
from qyard.model.spec import Parallel
from qyard.model.units import format_seconds
from qyard.scheduling.diagnosis import Diagnosis
from qyard.scheduling.lineup import Lane
from qyard.scheduling.manager import Manager
from qyard.scheduling.matcher import without
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.seating import Kind, kind_of, seats_on

MAX_NODES_NAMED = 8


def needs(parallel: Parallel) -> str:
    count = parallel.members
    what = f"{count:,} node{'s' * (count > 1)}"
    if parallel.placement == "pack":
        what = f"room for {count:,} member{'s' * (count > 1)}"
    same = " and ".join(parallel.alike)
    return f"it needs {what} with the same {same}" if same else f"it needs {what}"


def shortfall(diagnosis: Diagnosis, parallel: Parallel, nodes: Sequence[NodeView]) -> list[str]:
    """Why these nodes could not hold it even if they were empty, and then what would help."""
    if (most := _most_members(diagnosis, parallel, nodes)) >= parallel.members:
        return []
    match = "1 node matches" if len(nodes) == 1 else f"{len(nodes):,} nodes match"
    if parallel.placement == "pack":
        found = f"{match}, with room for {most:,}" + " on alike ones" * bool(parallel.alike)
    else:
        found = f"{match}, of which {most:,} are alike" if parallel.alike else f"only {match}"
    told = [f"{needs(parallel)}, and {found}"]
    for name in parallel.alike:
        if lacking := [node.name for node in nodes if kind_of(node.ad, [name]) is None]:
            told.append(f"{name} is not defined on {_named(lacking)}")
    easier = {
        "with --pack it would fit, several members to a node": replace(parallel, placement="pack"),
        "without --same it would fit": replace(parallel, alike=()),
    }
    for advice, changed in easier.items():
        if _most_members(diagnosis, changed, nodes) >= parallel.members:
            told.append(advice)
    return told


def standing(core: Manager, lane: Lane) -> list[str]:
    """What has been reserved for it, or why nothing has."""
    bid, bids = core.gangs.bid_of(lane), core.gangs.bids
    if bid and bid.nodes:
        waited = format_seconds(round(max(0, core.present.wall_s - bid.since_s)))
        busy = [node.name for node in bid.busy()]
        kept = f"reserved since {waited} ago: {_named([node.name for node in bid.nodes])}"
        return [kept, *[f"it waits for jobs to end on {_named(busy)}"] * bool(busy)]
    if any(other.nodes for other in bids[: bids.index(bid) if bid else None]):
        return ["nodes are being gathered for another parallel job first"]
    return []


def attempt_story(placement: Placement, gang: Gang) -> list[str]:
    """Of one that has been given its nodes."""
    there = _named([*dict.fromkeys(one.node for one in open_members(placement))])
    if not is_ending(placement):
        if placement.started_at:
            return [f"it is running on {there}"]
        return [f"it has been given to {there}, and not all have started it yet"]
    told = [f"its attempt is ending, and waits for word or the end of the lease of {there}"]
    if (rank := gang.ended_by) is not None and (result := gang.results[rank]):
        cause = f": {result.message}" * bool(result.message)
        told.append(f"member {rank} has ended, on {gang.members[rank].node}{cause}")
    return told


def _most_members(diagnosis: Diagnosis, parallel: Parallel, nodes: Sequence[NodeView]) -> int:
    seats = Counter[Kind]()
    for node in nodes:
        if (kind := kind_of(node.ad, parallel.alike)) is not None:
            takes = without(diagnosis.takes[node], diagnosis.pool_resources)
            room = 1 if diagnosis.spec.exclusive else times_it_fits(takes, node.profile.resources)
            seats[kind] += seats_on(parallel, max(1, room))  # A GPU may be out for the moment.
    return max(seats.values(), default=0)


def _named(names: Sequence[str]) -> str:
    more = len(names) - MAX_NODES_NAMED
    return ", ".join(names[:MAX_NODES_NAMED]) + f" and {more:,} more" * (more > 0)
