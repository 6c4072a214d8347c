"""The jobs that wait for a node, grouped so that the cost follows shapes and not jobs.

A shape is all that matching can see of a job. A lane is the waiting jobs of one submission that
share a shape and a template.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from itertools import count

from qyard.classad import Ad
from qyard.model.attempts import Template
from qyard.model.job_ad import varying_attributes, with_changes
from qyard.model.matching import reachable, reads_clock
from qyard.model.ranges import RangeSet
from qyard.model.records import Changes
from qyard.scheduling.cluster import Cluster

MAX_UNUSED_SHAPES = 256  # Kept so that the next such job finds its volunteers standing.

_Entry = tuple[tuple[int, ...], "Lane"]


class Shape:
    def __init__(self, number: int, ad: Ad, text: str, requests: dict[str, int]) -> None:
        self.id, self.ad, self.text, self.requests = number, ad, text, requests
        self.reads_clock = reads_clock(ad)
        self.ready: list[_Entry] = []  # Its lanes that can give a job now, in order.
        self.lane_count = 0


class Lane:
    def __init__(self, cluster: Cluster, shape: Shape, template: Template, first: int) -> None:
        self.cluster, self.shape, self.template = cluster, shape, template
        self.waiting = RangeSet()
        self.is_ready = False
        # Somebody sits and waits for a foreground job, so it goes before others of its priority.
        background = template.callback is None
        self.order = (-template.job.priority, background, cluster.id, first, template.id)

    def available(self) -> int:
        return min(len(self.waiting), self.cluster.room())


class Backlog:
    def __init__(self) -> None:
        self.changed: set[Shape] = set()  # Those that every node should be considered for.
        self.retired: list[int] = []  # Ids of dropped shapes, for the nodes to forget.
        self.heads: list[_Entry] = []  # Each shape's first ready lane, in order.
        self._read_by_nodes = {"requirements", "rank", "owner", "filesystemdomain"}
        self._shapes: dict[str, Shape] = {}
        self._unused: dict[str, None] = {}
        self._lanes: dict[Cluster, dict[object, Lane]] = {}
        self._ids = count(1)

    def add(self, cluster: Cluster, procs: RangeSet) -> None:
        singles = [proc for proc, job in cluster.jobs.items() if job.changes and proc in procs]
        for alike in cluster.by_part(procs - RangeSet.of(singles)):
            if self._is_matched_singly(cluster, alike.bounds[0]):
                singles += alike
            else:
                lane = self.lane_for(cluster, alike.bounds[0])
                lane.waiting |= alike
                self._refresh(lane)
                self.changed.add(lane.shape)
        for proc in singles:
            self.add_one(cluster, proc)

    def add_one(self, cluster: Cluster, proc: int) -> None:
        lane = self.lane_for(cluster, proc)
        lane.waiting.add(proc, proc + 1)
        self._refresh(lane)
        self.changed.add(lane.shape)

    def remove(self, cluster: Cluster, procs: RangeSet) -> None:
        for lane in self._lanes.get(cluster, {}).values():
            if common := lane.waiting & procs:
                lane.waiting -= common
                self._refresh(lane)

    def take(self, lane: Lane, number: int) -> RangeSet:
        procs = lane.waiting.head(number)
        lane.waiting.remove(0, procs.bounds[-1])
        self._refresh(lane)
        return procs

    def room_changed(self, cluster: Cluster) -> None:
        if cluster.record.submission.max_running:
            for lane in self._lanes.get(cluster, {}).values():
                self._refresh(lane)

    def drop(self, cluster: Cluster) -> None:
        for lane in self._lanes.pop(cluster, {}).values():
            lane.waiting = RangeSet()
            self._refresh(lane)
            lane.shape.lane_count -= 1
            if not lane.shape.lane_count:
                self._unused[lane.shape.text] = None
        while len(self._unused) > MAX_UNUSED_SHAPES:
            text = next(iter(self._unused))
            del self._unused[text]
            self.retired.append(self._shapes.pop(text).id)

    def in_order(self) -> Iterator[Lane]:
        """Each shape's first lane. When the caller empties one, its successor comes in its turn."""
        place = 0
        while place < len(self.heads):
            order, lane = self.heads[place]
            yield lane
            place = bisect_right(self.heads, ((*order, 0),))

    def nodes_read(self, names: Iterable[str]) -> None:
        """Splits the shapes afresh if a node's policy looks at something new."""
        if self._read_by_nodes.issuperset(names):
            return
        self._read_by_nodes.update(names)
        for cluster, lanes in list(self._lanes.items()):
            waiting = RangeSet()
            for lane in lanes.values():
                for span in lane.waiting.spans():
                    waiting.add(*span)
            self.drop(cluster)
            self.add(cluster, waiting)

    def count_matched_singly(self, cluster: Cluster) -> int:
        starts = zip(cluster.parts, cluster.offsets, strict=False)
        return sum(part.count for part, start in starts if self._is_matched_singly(cluster, start))

    def first_shape(self, cluster: Cluster) -> Shape | None:
        return next((lane.shape for lane in self._lanes.get(cluster, {}).values()), None)

    def lane_for(self, cluster: Cluster, proc: int) -> Lane:
        changes = job.changes if (job := cluster.jobs.get(proc)) else None
        lanes = self._lanes.setdefault(cluster, {})
        key: tuple[object, ...] = (cluster.part_number(proc), changes and repr(changes))
        if lane := lanes.get(key):
            return lane
        shape = self._shape(cluster, proc, changes)
        if self._is_matched_singly(cluster, proc):
            key += (shape,)
        if key not in lanes:
            record, submission = cluster.record, cluster.record.submission
            spec = with_changes(cluster.locate(proc)[0].job, changes)
            environment = submission.environment if spec.inherit_env else {}
            common = (environment, submission.umask, submission.callback, shape.text)
            template = Template(next(self._ids), cluster.id, record.owner, spec, *common)
            lanes[key] = Lane(cluster, shape, template, proc)
            shape.lane_count += 1
            self._unused.pop(shape.text, None)
        return lanes[key]

    def _is_matched_singly(self, cluster: Cluster, proc: int) -> bool:
        part, _ = cluster.locate(proc)
        if part.count == 1:
            return False
        visible = reachable(Ad(cluster.submitted(proc, None)), self._read_by_nodes)
        return not visible.isdisjoint(varying_attributes(part))

    def _shape(self, cluster: Cluster, proc: int, changes: Changes | None) -> Shape:
        attributes = cluster.submitted(proc, changes)
        visible = reachable(Ad(attributes), self._read_by_nodes)
        ad = Ad(
            {
                name: value
                for name, value in attributes.items()
                if name.lower() in visible or name.startswith("Request")
            }
        )
        text = str(ad)
        if text not in self._shapes:
            requests = with_changes(cluster.locate(proc)[0].job, changes).requests
            self._shapes[text] = Shape(next(self._ids), ad, text, requests)
        return self._shapes[text]

    def _refresh(self, lane: Lane) -> None:
        is_ready = bool(lane.waiting) and lane.cluster.room() > 0
        if is_ready == lane.is_ready:
            return
        lane.is_ready = is_ready
        ready = lane.shape.ready
        if ready:
            del self.heads[bisect_left(self.heads, (ready[0][0],))]
        if is_ready:
            insort(ready, (lane.order, lane))
            self.changed.add(lane.shape)
        else:
            del ready[bisect_left(ready, (lane.order,))]
        if ready:
            insort(self.heads, ready[0])
