"""Which nodes a lane is tried on. In a large pool a few will do, or its best few."""

from collections.abc import Callable, Iterable, Iterator
from weakref import WeakKeyDictionary

from qyard.classad import Expr
from qyard.model.resources import times_it_fits
from qyard.scheduling.field import Field
from qyard.scheduling.lineup import Lane, Shape
from qyard.scheduling.locality import has_own_inputs
from qyard.scheduling.node_view import NodeView, Pairing
from qyard.scheduling.roster import Roster

SHORTEST_LIST, MOST_CRAMPED = 4, 8
WORTH_FOLLOWING_BYTES = 64 << 20  # Of inputs, to the nodes that have them.

Candidates = list[tuple[NodeView, Pairing]]


class Shortlists:
    def __init__(
        self,
        roster: Roster,
        pair: Callable[[NodeView, Lane], Pairing | None],
        wanted: Callable[[Lane, Pairing], int],
        rank_of: Callable[[NodeView, Lane], float | None],
    ) -> None:
        self._roster, self._pair, self._wanted = roster, pair, wanted
        self._rank_of = rank_of
        # Those that were listed before come first, since they may have volunteered meanwhile.
        self._listed = WeakKeyDictionary[Shape, dict[NodeView, None]]()

    def of(self, lane: Lane, field: Field) -> Iterator[tuple[Candidates, bool]]:
        """Ever longer lists, for as long as the caller wants them, and whether each is the last."""
        are_few = not self._roster.is_large or len(field.loose) <= SHORTEST_LIST
        if are_few or _is_choosy(lane):
            yield self._paired(lane, field.spare_for(lane.line)), True
        elif isinstance(lane.shape.ad.get("Rank"), Expr):
            yield from self._by_rank(lane, field)
        else:
            yield from self._in_rotation(lane, field)

    def _by_rank(self, lane: Lane, field: Field) -> Iterator[tuple[Candidates, bool]]:
        """No node that a list leaves out ranks higher than one that it has."""
        listed, length = self._listed.setdefault(lane.shape, {}), SHORTEST_LIST
        ranking = field.ranking(lane.shape.taste, lambda node: self._rank_of(node, lane))
        others = [node for node in (*listed, *ranking.unranked) if node in field.loose]
        others += field.tight_for(lane.line)
        found: dict[NodeView, Pairing] = {}
        cramped: dict[NodeView, Pairing] = {}
        for rank, node in field.best_first(ranking):
            if len(cramped) >= MOST_CRAMPED and _lacks_cpus(node, lane):
                continue
            if (pairing := self._pair(node, lane)) and _room(node, pairing):
                found[node] = pairing
            elif pairing and len(cramped) < MOST_CRAMPED:
                cramped[node] = pairing
            if len(found) >= length:
                found |= (one for one in self._paired(lane, others) if one[1].job_rank >= rank)
                self._listed[lane.shape] = dict.fromkeys(n for n in found if _room(n, found[n]))
                yield list(found.items()), False
                length = 2 * len(found)
        yield list((found | dict(self._paired(lane, others)) | cramped).items()), True

    def _in_rotation(self, lane: Lane, field: Field) -> Iterator[tuple[Candidates, bool]]:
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
    if has_own_inputs(lane) or lane.template.job.parallel:
        return True
    shared = transfer.frozen if transfer else ()
    return sum(entry.total or entry.size for entry in shared) >= WORTH_FOLLOWING_BYTES
