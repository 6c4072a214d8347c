"""Which inputs a node probably has in its cache: those of the jobs that it was given last."""

from collections.abc import Iterable

from qyard.model.ranges import RangeSet
from qyard.model.transfer import Entry
from qyard.model.units import MIB
from qyard.scheduling.lineup import Lane

MAX_REMEMBERED = 1_024
LOOK_AHEAD = 64  # How far down an array a node may pick the jobs whose inputs it has.


class Cached:
    __slots__ = ("_limit_bytes", "_sizes", "_total_bytes")

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, str | None], int] = {}
        self._total_bytes = self._limit_bytes = 0

    def resize(self, limit_mib: object) -> None:
        self._limit_bytes = limit_mib * MIB if isinstance(limit_mib, int) else 0

    def note(self, owner: str, inputs: Iterable[Entry]) -> None:
        for entry in inputs:
            if 0 < (size := entry.total or entry.size) <= self._limit_bytes:
                self._total_bytes += size - self._sizes.pop((owner, entry.digest), 0)
                self._sizes[owner, entry.digest] = size
        while self._total_bytes > self._limit_bytes or len(self._sizes) > MAX_REMEMBERED:
            self._total_bytes -= self._sizes.pop(next(iter(self._sizes)))

    def bytes_of(self, owner: str, inputs: Iterable[Entry]) -> int:
        return sum(self._sizes.get((owner, entry.digest), 0) for entry in inputs)


def held_bytes(cached: Cached, lane: Lane, proc: int) -> int:
    if lane.template.job.transfer is None:
        return 0
    part, index = lane.cluster.locate(proc)
    return cached.bytes_of(lane.template.owner, part.inputs_of(index))


def has_own_inputs(lane: Lane) -> bool:
    if not (lane.template.job.transfer and lane.waiting):
        return False
    return bool(lane.cluster.locate(lane.waiting.bounds[0])[0].own_inputs)


def holds_any(cached: Cached, lane: Lane) -> bool:
    """Whether it has what is particular to one of the jobs near the front."""
    places = map(lane.cluster.locate, lane.waiting.head(LOOK_AHEAD))
    return any(cached.bytes_of(lane.template.owner, part.own_inputs[n]) for part, n in places)


def nearest(cached: Cached, lane: Lane, count: int) -> RangeSet | None:
    """The jobs to give the node, if it matters which."""
    if not has_own_inputs(lane):
        return None
    near_front = lane.waiting.head(count + LOOK_AHEAD)
    return RangeSet.of(sorted(near_front, key=lambda proc: -held_bytes(cached, lane, proc))[:count])
