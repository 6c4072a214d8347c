"""The open attempt of any job as a list of members. A plain job's has one."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from qyard.model.attempts import Use
from qyard.model.records import Placement
from qyard.model.spec import JobSpec

SHUTDOWN_POLICY, WAIT_FOR_ALL = "parallelshutdownpolicy", '"WAIT_FOR_ALL"'


def waits_for_all(job: JobSpec) -> bool:
    said = (text for name, text in job.attrs.items() if name.lower() == SHUTDOWN_POLICY)
    is_asked = any(isinstance(text, str) and text.strip().upper() == WAIT_FOR_ALL for text in said)
    return is_asked and bool(job.parallel and job.parallel.on_every)


def open_members(placement: Placement) -> Sequence[Placement]:
    if (gang := placement.gang) is None:
        return (placement,)
    return [one for one, result in zip(gang.members, gang.results, strict=True) if result is None]


def is_ending(placement: Placement) -> bool:
    return placement.stopping or bool(placement.gang and placement.gang.ended_by is not None)


def with_turns(placement: Placement, is_suspended: Callable[[Placement], bool]) -> Placement:
    """Gives a further turn to each member that is not as it should be."""
    if (gang := placement.gang) is None:
        return placement
    members = tuple(
        one if one.turn % 2 == is_suspended(one) else replace(one, turn=one.turn + 1)
        for one in gang.members
    )
    return replace(placement, gang=replace(gang, members=members))


def use_of(placement: Placement, lately: Callable[[Placement], Use | None]) -> Use | None:
    """The CPU time of all members, and the memory of the largest."""
    if placement.gang is None:
        return lately(placement)
    uses = list(filter(None, map(lately, open_members(placement))))
    for ended in filter(None, placement.gang.results):
        uses.append(Use(0, ended.wall_ms, ended.user_ms, ended.system_ms, ended.peak_kib, 0))
    if not uses:
        return None
    return Use(
        placement.serial,
        max(use.wall_ms for use in uses),
        sum(use.user_ms for use in uses),
        sum(use.system_ms for use in uses),
        max(use.peak_kib for use in uses),
        max(use.now_kib for use in uses),
    )
