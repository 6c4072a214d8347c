"""A graph of any size as rows of boxes. In a large one, a box stands for nodes that are alike."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from qyard.workflow.graph import Graph

MAX_ROWS, MAX_BOXES_IN_ROW = 24, 8
MAX_ARROWS = 600
MAX_KINDS_COUNTED = 64  # In a row. Those that come later are among the others.

_NUMBER = re.compile(r"[0-9]+")
_OTHERS = ""
_PER_STEP = 512


class Box(NamedTuple):
    label: str
    row: int
    node: str | None  # Its name, if it holds just one.


class Outline:
    def __init__(self) -> None:
        self.boxes: list[Box] = []
        self.box_of = array("H")  # By place.
        self.arrows: list[tuple[int, int]] = []
        self.has_all_arrows = True

    def draw(self, graph: Graph) -> Iterator[None]:
        """In small steps. Its cost follows the nodes, and the parents and children named."""
        rows = [0] * len(graph.nodes)
        yield from _find_depths(graph, rows)
        if graph.final is not None:
            rows[graph.final] = max(rows) + 1
        band = max(rows, default=0) // MAX_ROWS + 1
        yield from self._fill_boxes(graph, rows, band)
        yield from self._join_boxes(graph)

    def _fill_boxes(self, graph: Graph, depths: Sequence[int], band: int) -> Iterator[None]:
        """Nodes are alike if their names differ only in numbers. `band` depths share a row."""
        kinds = [Counter[str]() for _ in range(MAX_ROWS)]
        for place, node in enumerate(graph.nodes):
            in_row, kind = kinds[depths[place] // band], _NUMBER.sub("*", node.name)
            in_row[kind if kind in in_row or len(in_row) < MAX_KINDS_COUNTED else _OTHERS] += 1
            if place % _PER_STEP == 0:
                yield
        is_roomy = [band == 1 and in_row.total() <= MAX_BOXES_IN_ROW for in_row in kinds]
        kept = [_commonest(in_row) for in_row in kinds]
        numbers: dict[tuple[int, str], int] = {}
        for place, node in enumerate(graph.nodes):
            row = depths[place] // band
            kind = node.name if is_roomy[row] else _NUMBER.sub("*", node.name)
            if not is_roomy[row] and kind not in kept[row]:
                kind = _OTHERS
            number = numbers.setdefault((row, kind), len(self.boxes))
            if number == len(self.boxes):
                self.boxes.append(Box(node.name, row, node.name))
            elif self.boxes[number].node is not None:
                self.boxes[number] = Box(kind or "others", row, None)
            self.box_of.append(number)
            if place % _PER_STEP == 0:
                yield

    def _join_boxes(self, graph: Graph) -> Iterator[None]:
        arrows, work = dict[tuple[int, int], None](), 0
        for link in graph.links:
            ends = set[int](), set[int]()
            for boxes, places in zip(ends, (link.parents, link.children), strict=True):
                for at in range(0, len(places), _PER_STEP):
                    boxes.update(map(self.box_of.__getitem__, places[at : at + _PER_STEP]))
                    if (work := work + 1) % 64 == 0:
                        yield
            for parent, child in product(*ends):
                if self.boxes[parent].row < self.boxes[child].row:
                    arrows[parent, child] = None
            if len(ends[0]) * len(ends[1]) > MAX_BOXES_IN_ROW:
                yield
            if len(arrows) > MAX_ARROWS:
                self.has_all_arrows = False
                break
        self.arrows = [*arrows][:MAX_ARROWS]


def _commonest(kinds: Counter[str]) -> set[str]:
    room = MAX_BOXES_IN_ROW - (len(kinds) > MAX_BOXES_IN_ROW)
    return {kind for kind, _ in kinds.most_common(room)}


def _find_depths(graph: Graph, depths: list[int]) -> Iterator[None]:
    """The length of the longest path to each node."""
    unmet, blockers, ready = list[int](), list[int](), list[int]()
    for number, link in enumerate(graph.links):
        unmet.append(len(link.parents))
        if number % _PER_STEP == 0:
            yield
    for place in range(len(depths)):
        blockers.append(sum(bool(unmet[link]) for link in graph.entering.get(place, ())))
        ready += [place] * (not blockers[place])
        if place % _PER_STEP == 0:
            yield
    work = 0
    for place in ready:  # It grows, in order of depth. So a link's last parent is its deepest.
        for number in graph.leaving.get(place, ()):
            unmet[number] -= 1
            for child in () if unmet[number] else graph.links[number].children:
                blockers[child] -= 1
                if not blockers[child]:
                    depths[child] = depths[place] + 1
                    ready.append(child)
                if (work := work + 1) % _PER_STEP == 0:
                    yield
        if (work := work + 1) % _PER_STEP == 0:
            yield
