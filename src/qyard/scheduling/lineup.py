"""The order in which waiting jobs get their turn.

A shape is all that matching can see of a job. A lane is the waiting jobs of one submission that
share a shape and a template. Lanes that can only fare alike stand behind one head.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter

from qyard.classad import Ad
from qyard.model.attempts import Template
from qyard.model.matching import reads_clock
from qyard.model.ranges import RangeSet
from qyard.model.resources import Amounts
from qyard.scheduling.cluster import Cluster

Order = tuple[float, ...]
FIRST: Order = ()
LAST: Order = (float("inf"),)

_order = attrgetter("order")


class Shape:
    def __init__(self, number: int, ad: Ad, text: str, requests: dict[str, int]) -> None:
        self.id, self.ad, self.text, self.requests = number, ad, text, requests
        self.reads_clock = reads_clock(ad)
        self.lane_count = 0


class Lane:
    def __init__(self, cluster: Cluster, shape: Shape, template: Template, first: int) -> None:
        self.cluster, self.shape, self.template = cluster, shape, template
        self.waiting = RangeSet()
        self.is_lined_up = False
        # Somebody sits and waits for a foreground job, so it goes before others of its priority.
        background = template.callback is None
        self.order: Order = (-template.job.priority, background, cluster.id, first, template.id)

    def available(self) -> int:
        return min(len(self.waiting), self.cluster.room())


class Lineup:
    def __init__(self) -> None:
        self.heads: list[Lane] = []
        self.earliest_new = LAST  # Of the lanes that have joined since the caller last reset it.
        self._files: dict[tuple[Shape, Cluster | None], list[Lane]] = {}
        self._requested: dict[str, list[int]] = {}  # By the heads, sorted.

    def refresh(self, lane: Lane) -> None:
        """Takes note that the lane may have become empty, or ceased to be."""
        if bool(lane.waiting) == lane.is_lined_up:
            return
        lane.is_lined_up = not lane.is_lined_up
        # A submission at its own limit must not hold up others of the same shape.
        key = lane.shape, lane.cluster if lane.cluster.is_limited else None
        file = self._files.setdefault(key, [])
        if file:
            self._remove_head(file[0])
        if lane.is_lined_up:
            insort(file, lane, key=_order)
            self.earliest_new = min(self.earliest_new, lane.order)
        else:
            del file[bisect_left(file, lane.order, key=_order)]
        if file:
            self._add_head(file[0])
        else:
            del self._files[key]

    def heads_from(self, start: Order) -> Iterator[Lane]:
        for place in range(bisect_left(self.heads, start, key=_order), len(self.heads)):
            yield self.heads[place]

    def ready_from(self, start: Order) -> Iterator[Lane]:
        """The heads that can give a job. If one is emptied, its successor comes in its turn."""
        place = bisect_left(self.heads, start, key=_order)
        while place < len(self.heads):
            lane = self.heads[place]
            passed = (*lane.order[:3], *LAST)  # A submission's lanes stand together.
            if lane.cluster.room() > 0:
                passed = lane.order
                yield lane
            place = bisect_right(self.heads, passed, key=_order)

    def may_fit(self, free: Amounts) -> bool:
        """False if there is a resource of which every waiting job wants more."""
        for name, amounts in self._requested.items():
            if len(amounts) == len(self.heads) and amounts[0] > max(0, free.get(name, 0)):
                return False
        return bool(self.heads)

    def _add_head(self, lane: Lane) -> None:
        insort(self.heads, lane, key=_order)
        for name, amount in lane.shape.requests.items():
            insort(self._requested.setdefault(name, []), amount)

    def _remove_head(self, lane: Lane) -> None:
        del self.heads[bisect_left(self.heads, lane.order, key=_order)]
        for name, amount in lane.shape.requests.items():
            amounts = self._requested[name]
            del amounts[bisect_right(amounts, amount) - 1]
            if not amounts:
                del self._requested[name]
