"""The pool's nodes as a few hundred tiles, and one node in full."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from qyard.classad import to_json
from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.overview.ration import Ration
from qyard.manager.overview.schemas import MapQuery, NodeDetail, NodeMap, OneName, Tile
from qyard.manager.pacing import in_steps
from qyard.manager.queue.listings import node_state, node_status
from qyard.model.errors import RefusedError
from qyard.scheduling.node_view import NodeView

MAX_TILES = 400
MAX_JOBS_NAMED = 100

_DIGITS = re.compile(r"[0-9]+")
_order = attrgetter("order")


class Seen(NamedTuple):
    order: str
    name: str
    state: str
    cpus: int
    used_cpus: int


def cpus_of(node: NodeView) -> tuple[int, int]:
    """How many it has, and how many of those are given out."""
    has = node.profile.resources.get("cpus", 0)
    return has, max(0, has - max(0, node.free.get("cpus", 0)))


def order_of(name: str) -> str:
    """Puts n9 before n10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), name) + "\0" + name


def tiles(nodes: Sequence[Seen], query: MapQuery) -> list[Tile]:
    """The nodes are in order."""
    start = bisect_left(nodes, order_of(query.first), key=_order) if query.first else 0
    stop = bisect_right(nodes, order_of(query.last), key=_order) if query.last else len(nodes)
    chosen = [
        node
        for node in nodes[start:stop]
        if query.state in ("", node.state) and query.containing in node.name
    ]
    size = max(1, -(-len(chosen) // MAX_TILES))
    return [_tile(chosen[at : at + size]) for at in range(0, len(chosen), size)]


def _tile(nodes: Sequence[Seen]) -> Tile:
    _, names, states, cpus, used_cpus = zip(*nodes, strict=True)
    return Tile(names[0], names[-1], dict(Counter(states)), sum(cpus), sum(used_cpus))


class NodeMaps:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._roster = engine, engine.core.roster
        self._ration = Ration(self._look)
        self._nodes: list[Seen] = []
        self._states: dict[str, int] = {}

    async def map(self, query: MapQuery, caller: Caller) -> NodeMap:
        await self._ration.refresh()
        await self._engine.journal.settled()
        return NodeMap(self._states, tiles(self._nodes, query))

    async def detail(self, query: OneName, caller: Caller) -> NodeDetail:
        node = self._roster.nodes.get(query.name)
        if node is None or not (node.session or node.attempts):
            raise RefusedError(f"no node is called {query.name[:200]}", fix="qs nodes lists them")
        own = (one for one in node.occupants() if caller.may_see(one.lane.cluster))
        jobs = (f"{one.lane.cluster.id}.{one.proc}" for one in own)
        ad = to_json(node.ad.overlay(node_status(node, self._engine)))
        detail = NodeDetail(ad, [*dict.fromkeys(islice(jobs, MAX_JOBS_NAMED))])
        await self._engine.journal.settled()
        return detail

    def _look(self) -> Iterator[None]:
        orders, found = {seen.name: seen.order for seen in self._nodes}, []

        def see(node: NodeView) -> None:
            if node.session or node.attempts:
                state = node_state(node, self._engine, is_busy=bool(node.by_lane))
                order = orders.get(node.name) or order_of(node.name)
                found.append(Seen(order, node.name, state, *cpus_of(node)))

        yield from in_steps(self._roster.nodes.values(), see)
        self._nodes = sorted(found, key=_order)
        self._states = dict(Counter(seen.state for seen in found))
