"""The jobs that wait for a node, in lanes, so that the cost follows shapes and not jobs."""

from collections.abc import Iterable
from itertools import count

from qyard.classad import Ad
from qyard.model.attempts import Template
from qyard.model.job_ad import varying_attributes, with_changes
from qyard.model.matching import reachable
from qyard.model.ranges import RangeSet
from qyard.model.spec import Part
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.lineup import Lane, Lineup, Shape

MAX_UNUSED_SHAPES = 256  # Kept so that the next such job finds its volunteers standing.


class Backlog:
    def __init__(self) -> None:
        self.lineup = Lineup()
        self.changed: set[Shape | Cluster] = set()  # Every node should be considered for these.
        self.retired: list[int] = []  # Ids of dropped shapes, for the nodes to forget.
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
                self.lineup.refresh(lane)
                self.changed.add(lane.shape)
        for proc in singles:
            self.add_one(cluster, proc)

    def add_one(self, cluster: Cluster, proc: int) -> None:
        lane = self.lane_for(cluster, proc)
        lane.waiting.add(proc, proc + 1)
        self.lineup.refresh(lane)
        self.changed.add(lane.shape)

    def remove(self, cluster: Cluster, procs: RangeSet) -> None:
        for lane in self._lanes.get(cluster, {}).values():
            if common := lane.waiting & procs:
                lane.waiting -= common
                self.lineup.refresh(lane)

    def take(self, lane: Lane, number: int) -> RangeSet:
        procs = lane.waiting.head(number)
        lane.waiting.remove(0, procs.bounds[-1])
        self.lineup.refresh(lane)
        return procs

    def attempt_closed(self, cluster: Cluster) -> None:
        if cluster.is_limited and cluster.room() == 1:
            self.changed.add(cluster)

    def drop(self, cluster: Cluster) -> None:
        for lane in self._lanes.pop(cluster, {}).values():
            lane.waiting = RangeSet()
            self.lineup.refresh(lane)
            lane.shape.lane_count -= 1
            if not lane.shape.lane_count:
                self._unused[lane.shape.text] = None
        while len(self._unused) > MAX_UNUSED_SHAPES:
            text = next(iter(self._unused))
            del self._unused[text]
            self.retired.append(self._shapes.pop(text).id)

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
        part, attributes = cluster.locate(proc)[0], cluster.submitted(proc, changes)
        spec, visible = with_changes(part.job, changes), self._visible(attributes)
        shape = self._shape(attributes, visible, spec.requests)
        if part.count > 1 and _differs(part, visible):
            key += (shape,)
        if key not in lanes:
            record, submission = cluster.record, cluster.record.submission
            environment = submission.environment if spec.inherit_env else {}
            common = (environment, submission.umask, submission.callback, shape.text)
            template = Template(next(self._ids), cluster.id, record.owner, spec, *common)
            lanes[key] = Lane(cluster, shape, template, proc)
            shape.lane_count += 1
            self._unused.pop(shape.text, None)
        return lanes[key]

    def _is_matched_singly(self, cluster: Cluster, proc: int) -> bool:
        part, _ = cluster.locate(proc)
        return part.count > 1 and _differs(part, self._visible(cluster.submitted(proc, None)))

    def _visible(self, attributes: dict[str, object]) -> set[str]:
        return reachable(Ad(attributes), self._read_by_nodes)

    def _shape(
        self, attributes: dict[str, object], visible: set[str], requests: dict[str, int]
    ) -> Shape:
        ad = Ad(
            {
                name: value
                for name, value in attributes.items()
                if name.lower() in visible or name.startswith("Request")
            }
        )
        text = str(ad)
        if text not in self._shapes:
            self._shapes[text] = Shape(next(self._ids), ad, text, requests)
        return self._shapes[text]


def _differs(part: Part, visible: set[str]) -> bool:
    return not visible.isdisjoint(varying_attributes(part))
