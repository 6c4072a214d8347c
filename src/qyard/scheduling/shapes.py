"""Reducing jobs to what matching can see of them, so that many share one shape."""

from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from qyard.classad import Ad
from qyard.model.matching import ANY_NAME, UPSTREAM_OWNER, WITHHELD, reachable
from qyard.model.spec import JobSpec
from qyard.scheduling.fitting import Extras, extras_of
from qyard.scheduling.lineup import Shape, travels, why_homebound

MAX_UNUSED_SHAPES = 256  # Kept so that the next such job finds its volunteers standing.

_Key = tuple[str, str, bool, bool, bool, Extras]


class Shapes:
    def __init__(self) -> None:
        self.retired: list[int] = []  # Ids of dropped shapes, for the nodes to forget.
        self._read_by_nodes = {"requirements", "rank", "owner", "filesystemdomain"}
        self._shapes: dict[_Key, Shape] = {}
        self._keys: dict[Shape, _Key] = {}
        self._unused: dict[Shape, None] = {}
        self._ids = count(1)

    @property
    def read_by_nodes(self) -> frozenset[str]:
        return frozenset(self._read_by_nodes)

    def nodes_read(self, names: Iterable[str]) -> bool:
        """Whether any of them is new, so that shapes made earlier may lack it."""
        before = len(self._read_by_nodes)
        self._read_by_nodes.update(names)
        return len(self._read_by_nodes) > before

    def of(
        self, job: JobSpec, attributes: dict[str, object], varying: set[str], group: str
    ) -> Shape:
        """Attributes that differ by job are withheld: most are read in no branch that is taken."""
        extras = replace(extras_of(job), group=group) if group else extras_of(job)
        if guest := attributes.get(UPSTREAM_OWNER):
            extras = replace(extras, guest=str(guest))
        is_homebound = bool(why_homebound(job, is_foreground="Foreground" in attributes))
        visible = reachable(attributes, self._read_by_nodes | extras.roots())
        withheld = varying if ANY_NAME in visible else varying & visible
        plain = visible - withheld
        shown = {
            name: value
            for name, value in attributes.items()
            if name.lower() in plain or (name.startswith("Request") and name.lower() not in varying)
        }
        shown |= {WITHHELD: sorted(withheld)} if withheld else {}
        # That is much quicker than the ad's own text, and also tells 1 from true.
        texts = repr(shown), repr(sorted(job.requests.items()))
        key = (*texts, job.exclusive, travels(job), is_homebound, extras)
        if (shape := self._shapes.get(key)) is None:
            shape = Shape(next(self._ids), ad := Ad(shown), str(ad), job, withheld, extras)
            shape.is_homebound = is_homebound
            self._shapes[key], self._keys[shape], self._unused[shape] = shape, key, None
        return shape

    def has(self, shape: Shape) -> bool:
        return shape in self._keys

    def hold(self, shape: Shape) -> None:
        shape.lane_count += 1
        self._unused.pop(shape, None)

    def release(self, shape: Shape) -> None:
        shape.lane_count -= 1
        if not shape.lane_count:
            self._unused[shape] = None
        while len(self._unused) > MAX_UNUSED_SHAPES:
            oldest = next(iter(self._unused))
            del self._unused[oldest]
            del self._shapes[self._keys.pop(oldest)]
            self.retired.append(oldest.id)
