"""The nodes that have room, kept so that a lane's turn need not go over all of them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter

from qyard.scheduling.ahead import is_streaming
from qyard.scheduling.lineup import Line, Tier
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.prey import is_exposed

_Test = Callable[[NodeView], bool]


def is_busy(node: NodeView) -> bool:
    """Whether a waiting job may concern it even while it has no room."""
    return node.is_site or (bool(node.by_lane) and (is_streaming(node) or is_exposed(node)))


class Tight:
    """Nodes whose every free CPU is being kept for one line."""

    def __init__(self) -> None:
        self._by_line: dict[Line, dict[NodeView, None]] = {}
        self._lines: dict[NodeView, Line] = {}

    def admit(self, node: NodeView) -> bool:
        """Returns whether it is one."""
        if not (node.reservation and node.reservation.is_tight):
            return False
        line = self._lines[node] = node.reservation.lane.line
        self._by_line.setdefault(line, {})[node] = None
        return True

    def discard(self, node: NodeView) -> None:
        if line := self._lines.pop(node, None):
            del self._by_line[line][node]

    def has_any(self, is_open: _Test) -> bool:
        return any(map(is_open, self._lines))

    def may_all_serve(self, line: Line) -> bool:
        return line.tier is not Tier.NORMAL or line.passers > 0

    def serving(self, line: Line) -> Iterable[NodeView]:
        return self._lines if self.may_all_serve(line) else self._by_line.get(line, ())


class Lively:
    """From pass to pass: the nodes that news of a waiting job may concern. Most are full."""

    def __init__(self) -> None:
        self._loose: dict[NodeView, None] = {}
        self._tight = Tight()

    def sort(self, node: NodeView) -> None:
        self._tight.discard(node)
        has_cpus = node.free.get("cpus", 0) > 0
        if node.serves and (is_busy(node) or (has_cpus and not self._tight.admit(node))):
            self._loose[node] = None
        else:
            self._loose.pop(node, None)

    def concerning(self, lines: Iterable[Line]) -> dict[NodeView, None]:
        nodes = self._loose.copy()
        for line in lines:
            nodes.update(dict.fromkeys(self._tight.serving(line)))
            if self._tight.may_all_serve(line):
                break
        return nodes


class Ranking:
    def __init__(self, ranks: dict[NodeView, float | None]) -> None:
        self.unranked = [node for node, rank in ranks.items() if rank is None]
        self.ranked = [(rank, node) for node, rank in ranks.items() if rank is not None]
        self.ranked.sort(key=itemgetter(0), reverse=True)


class Field:
    """Within a pass: nodes that the lines compete for. Those that drop out are met only once."""

    def __init__(self, nodes: Iterable[NodeView], is_spare: _Test, is_open: _Test) -> None:
        self._is_spare, self._is_open, self._tight = is_spare, is_open, Tight()
        self.loose = {node: None for node in nodes if not self._tight.admit(node)}
        self._open = deque(self.loose)
        self._rankings: dict[str, Ranking] = {}

    def tight_for(self, line: Line) -> list[NodeView]:
        return list(filter(self._is_spare, self._tight.serving(line)))

    def spare_for(self, line: Line) -> list[NodeView]:
        return [*filter(self._stays_loose, list(self.loose)), *self.tight_for(line)]

    def open_to(self, line: Line) -> Iterator[NodeView]:
        """It is to be used up, or dropped, before anything else is asked of the field."""
        self._find_open()
        return filter(self._is_open, chain(self._open, self._tight.serving(line)))

    def has_open(self) -> bool:
        """Whether `open_to` could find one for some line."""
        return bool(self._find_open()) or self._tight.has_any(self._is_open)

    def in_rotation(self) -> Iterator[NodeView]:
        """The open ones of the loose, beginning where the last caller left off."""
        met: set[NodeView] = set()
        for node in iter(self._find_open, None):
            if node in met:
                break
            met.add(node)
            self._open.rotate(-1)
            yield node
        # While this caller paused, others may have taken the rotation past some.
        yield from [node for node in self._open if node not in met and self._is_open(node)]

    def ranking(self, taste: str, rank_of: Callable[[NodeView], float | None]) -> Ranking:
        if taste not in self._rankings:
            self._rankings[taste] = Ranking({node: rank_of(node) for node in self.loose})
        return self._rankings[taste]

    def best_first(self, ranking: Ranking) -> Iterator[tuple[float, NodeView]]:
        """The loose ones. Among equals, the open ones come first."""
        for rank, equals in groupby(ranking.ranked, itemgetter(0)):
            taken = []
            for _, node in equals:
                if self._stays_loose(node) and self._is_open(node):
                    yield rank, node
                elif node in self.loose:
                    taken.append((rank, node))
            yield from taken

    def _find_open(self) -> NodeView | None:
        while self._open and not (
            self._stays_loose(self._open[0]) and self._is_open(self._open[0])
        ):
            self._open.popleft()
        return self._open[0] if self._open else None

    def _stays_loose(self, node: NodeView) -> bool:
        if node in self.loose and (not self._is_spare(node) or self._tight.admit(node)):
            del self.loose[node]
        return node in self.loose
