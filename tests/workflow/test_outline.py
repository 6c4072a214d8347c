"""A graph's outline is true to the graph, and small whatever its size."""

from collections import Counter
from itertools import product
from random import Random

import pytest

from qyard.model.workflow import Link, Node, Settings, Workflow
from qyard.workflow.graph import Graph
from qyard.workflow.outline import MAX_ARROWS, MAX_BOXES_IN_ROW, MAX_ROWS, Outline
from tests.workflow.test_properties import random_workflow


def outline_of(workflow):
    list((outline := Outline()).draw(Graph(workflow)))
    return outline


def graph_of(names, links):
    return Workflow(Settings("/"), tuple(Node(name, file="f") for name in names), tuple(links))


def test_a_small_graph_is_drawn_as_it_is():
    for workflow in map(random_workflow, map(Random, range(300))):
        outline = outline_of(workflow)
        pairs = {pair for link in workflow.links for pair in product(link.parents, link.children)}
        arrows = {(outline.box_of[parent], outline.box_of[child]) for parent, child in pairs}
        assert set(outline.arrows) == arrows and outline.has_all_arrows
        for node, number in zip(workflow.nodes, outline.box_of, strict=True):
            box = outline.boxes[number]
            assert box.node in (node.name, None)
            above = [outline.boxes[parent].row for parent, child in arrows if child == number]
            if node.role == "final":
                above = [other.row for other in outline.boxes if other is not box]
            assert box.row == max(above, default=-1) + 1


def test_nodes_that_differ_in_numbers_share_a_box():
    names = ["split", *(f"fit{n}_{n % 7}" for n in range(5_000)), "plot", "merge"]
    middle = tuple(range(1, 5_002))
    outline = outline_of(graph_of(names, [Link((0,), middle), Link(middle, (5_002,))]))
    boxes = [("split", 0, "split"), ("fit*_*", 1, None), ("plot", 1, "plot"), ("merge", 2, "merge")]
    assert outline.boxes == boxes
    assert sorted(outline.arrows) == [(0, 1), (0, 2), (1, 3), (2, 3)]


@pytest.mark.parametrize("reach", [1, 30, 3_000])
def test_a_deep_or_wide_graph_of_unlike_names_stays_small(reach):
    rng = Random(reach)
    names = ["".join(rng.choices("abcdefgh", k=12)) for _ in range(3_000)]
    parents = (rng.choices(range(max(0, n - reach), n), k=3) for n in range(1, len(names)))
    outline = outline_of(graph_of(names, (Link(tuple(p), (n,)) for n, p in enumerate(parents, 1))))
    rows = Counter(box.row for box in outline.boxes)
    assert len(outline.box_of) == len(names) and MAX_ROWS / 2 <= len(rows) <= MAX_ROWS
    assert max(rows.values()) <= MAX_BOXES_IN_ROW and 0 < len(outline.arrows) <= MAX_ARROWS
