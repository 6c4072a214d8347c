"""Pending jobs that are alike, as one ad, so that any number of them is quick to list."""

from collections.abc import Iterator

from qyard.classad import Ad
from qyard.model.job_ad import varying_attributes
from qyard.model.ranges import RangeSet
from qyard.model.spec import Part
from qyard.model.states import State
from qyard.scheduling.cluster import Cluster

MAX_LOOKS = 100  # For each state on a page. What is left is listed singly.
_PENDING = (State.WAITING, State.IDLE, State.HELD)


def groups(cluster: Cluster, procs: RangeSet) -> Iterator[RangeSet]:
    """Of jobs that were never dispatched, and have the same state, part and edits."""
    if len(procs) < 2:
        return
    fresh = procs - RangeSet.of(sorted(cluster.jobs))
    for state in _PENDING:
        rest = cluster.states[state] & fresh
        for _ in range(MAX_LOOKS):
            if not rest:
                break
            alike = cluster.like_first(rest)
            rest -= alike
            if len(alike) > 1 and _can_fold(cluster.locate(alike.bounds[0])[0]):
                yield alike


def as_one(cluster: Cluster, procs: RangeSet) -> Ad:
    """The ad of the first, in which `Alike` numbers them all."""
    first = procs.bounds[0]
    runs = [run for span in procs.spans() for run in _numbered(cluster, *span)]
    return Ad(cluster.attributes(first, cluster.state_of(first), None) | {"Alike": runs})


def _can_fold(part: Part) -> bool:
    """Not if the numbers in `Alike` would leave a caller in doubt about which job is which."""
    if {"cmd", "iwd"} & varying_attributes(part, part.job):
        return False
    return part.repeat == 1 if part.array else not any(map(str.isdigit, part.items))


def _numbered(cluster: Cluster, start: int, stop: int) -> Iterator[list[int]]:
    """A first proc, and the arguments of `range` for the items of an array, or else the procs."""
    part, index = cluster.locate(start)
    if not part.array:
        yield [start, start, stop, 1]
    for numbers in (range(*bounds) for bounds in part.array):
        if taken := numbers[index : index + stop - start]:
            yield [start, taken.start, taken.stop, taken.step]
            if (start := start + len(taken)) == stop:
                return
        index = max(0, index - len(numbers))
