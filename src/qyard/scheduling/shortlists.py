"""Which nodes a lane is tried on. In a large pool a few will do, unless the job cares which."""

from collections.abc import Callable, Iterable, Iterator, Sized
from weakref import WeakKeyDictionary

from qyard.classad import Expr
from qyard.model.resources import times_it_fits
from qyard.scheduling.field import Field
from qyard.scheduling.lineup import Lane, Shape
from qyard.scheduling.locality import has_own_inputs
from qyard.scheduling.node_view import NodeView, Pairing

ALL_TRIED_UP_TO = 64  # Nodes in the pool.
SHORTEST_LIST, MOST_CRAMPED = 4, 8
WORTH_FOLLOWING_BYTES = 64 << 20  # Of inputs, to the nodes that have them.

Candidates = list[tuple[NodeView, Pairing]]


class Shortlists:
    def __init__(
        self,
        pool: Sized,
        pair: Callable[[NodeView, Lane], Pairing | None],
        wanted: Callable[[Lane, Pairing], int],
    ) -> None:
        self._pool, self._pair, self._wanted = pool, pair, wanted
        # Those that were listed before come first, since they may have volunteered meanwhile.
        self._listed = WeakKeyDictionary[Shape, dict[NodeView, None]]()

    def of(self, lane: Lane, field: Field) -> Iterator[tuple[Candidates, bool]]:
        """Ever longer lists, for as long as the caller wants them, and whether each is the last."""
        are_few = len(self._pool) <= ALL_TRIED_UP_TO or len(field.loose) <= SHORTEST_LIST
        if are_few or _is_choosy(lane):
            yield self._paired(lane, field.spare_for(lane.line)), True
            return
        listed, fresh = self._listed.setdefault(lane.shape, {}), field.in_rotation()
        cramped: dict[NodeView, Pairing] = {}  # Some, to choose from for a reservation.
        least_new = 0
        while True:
            earlier = [node for node in listed if node in field.loose]
            found = self._paired(lane, dict.fromkeys([*earlier, *field.tight_for(lane.line)]))
            found = [pair for pair in found if _room(*pair) or pair[0] not in field.loose]
            listed.clear()
            listed.update((node, None) for node, _ in found)
            room, least = sum(_room(*pair) for pair in found), len(found) + least_new
            while len(found) < max(least, SHORTEST_LIST) or room < self._wanted(lane, found[0][1]):
                if (node := next(fresh, None)) is None:
                    yield found + [pair for pair in cramped.items() if pair[0] not in listed], True
                    return
                if len(cramped) >= MOST_CRAMPED and _lacks_cpus(node, lane):
                    continue
                if node in listed or (pairing := self._pair(node, lane)) is None:
                    continue
                if fits := _room(node, pairing):
                    found.append((node, pairing))
                    listed[node], room = None, room + fits
                elif len(cramped) < MOST_CRAMPED or node.is_site:
                    cramped[node] = pairing
            yield found, False
            least_new = 2 * least_new or SHORTEST_LIST

    def _paired(self, lane: Lane, nodes: Iterable[NodeView]) -> Candidates:
        return [(node, pairing) for node in nodes if (pairing := self._pair(node, lane))]


def _room(node: NodeView, pairing: Pairing) -> int:
    return times_it_fits(pairing.needs, node.free)


def _lacks_cpus(node: NodeView, lane: Lane) -> bool:
    return not node.is_site and node.free.get("cpus", 0) < lane.shape.least.get("cpus", 0)


def _is_choosy(lane: Lane) -> bool:
    transfer = lane.template.job.transfer
    if isinstance(lane.shape.ad.get("Rank"), Expr) or has_own_inputs(lane):
        return True
    if lane.template.job.parallel:
        return True
    shared = transfer.frozen if transfer else ()
    return sum(entry.total or entry.size for entry in shared) >= WORTH_FOLLOWING_BYTES
