"""The nodes that want a step, in the order of their turns, and the limits that keep them back."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count

from qyard.model.progress import NodeProgress, Phase
from qyard.workflow.graph import Graph

MAX_OPEN_SUBMITS = 32
MAX_OPEN_SCRIPTS = 200  # Of each kind, whatever the workflow asks for.
MAX_OPEN_HOLD_SCRIPTS = 20
USUAL_MAX_IDLE = 1_000  # For a workflow that names no limit, as in DAGMan.

_Turn = tuple[bool, int, int, int]  # Not a service, minus the priority, the arrival and the place.


class Throttles:
    def __init__(self, graph: Graph) -> None:
        self._graph, settings = graph, graph.settings
        self._most = {
            Phase.SUBMIT: MAX_OPEN_SUBMITS,
            Phase.PRE: min(settings.max_pre or MAX_OPEN_SCRIPTS, MAX_OPEN_SCRIPTS),
            Phase.POST: min(settings.max_post or MAX_OPEN_SCRIPTS, MAX_OPEN_SCRIPTS),
            Phase.HOLD: MAX_OPEN_HOLD_SCRIPTS,
        }
        self._lines: dict[Phase, list[_Turn]] = {phase: [] for phase in self._most}
        self._parked: dict[str, list[_Turn]] = {}  # By the category that is full.
        self._open = Counter[Phase]()
        self._in_category = Counter[str]()
        self._arrivals = count()
        self.in_queue = 0  # Nodes, from the moment that their submit step is given out.
        self.idle_jobs = 0

    def join(self, row: NodeProgress) -> None:
        node = self._graph.nodes[max(row.place, ~row.place)]
        turn = (node.role != "service", -node.priority, next(self._arrivals), row.place)
        heapq.heappush(self._lines[row.phase], turn)

    def count(self, row: NodeProgress, sign: int) -> None:
        """Adds what the row takes up, or takes it away."""
        self._open[row.phase] += sign * bool(row.ticket)
        is_queued = row.phase is Phase.QUEUED or (row.phase is Phase.SUBMIT and row.ticket)
        if is_queued and row.place not in self._graph.services:
            self.in_queue += sign
            self._in_category[category := self._graph.nodes[row.place].category] += sign
            if sign < 0:
                self._unpark(category)

    def due(self, phase: Phase, still_wants: Callable[[int], bool]) -> Iterator[int]:
        """The caller gives each its step before it asks for the next."""
        line = self._lines[phase]
        while line and self._open[phase] < self._most[phase]:
            is_throttled = phase is Phase.SUBMIT and line[0][0]
            if is_throttled and self._whole_limit():
                return
            place = (turn := heapq.heappop(line))[-1]
            category = self._graph.nodes[place].category if is_throttled else ""
            if not still_wants(place):
                self._unpark(category)
            elif self._is_full(category):
                heapq.heappush(self._parked.setdefault(category, []), turn)
            else:
                yield place

    def in_the_way(self, row: NodeProgress) -> str:
        """The limit that keeps a node from its step, if one does."""
        if row.phase is not Phase.SUBMIT:
            is_reached = self._open[row.phase] >= self._most[row.phase]
            return f"{self._most[row.phase]:,} {row.phase.name} scripts at once" * is_reached
        if self._is_full(category := self._graph.nodes[row.place].category):
            return f"MAXJOBS {category} {self._graph.settings.categories[category]}"
        return self._whole_limit()

    def _whole_limit(self) -> str:
        settings = self._graph.settings
        if 0 < settings.max_jobs <= self.in_queue:
            return f"{settings.max_jobs:,} nodes in the queue at once"
        most = settings.max_idle or USUAL_MAX_IDLE
        return f"{most:,} idle jobs" if self.idle_jobs + self._open[Phase.SUBMIT] >= most else ""

    def _is_full(self, category: str) -> bool:
        most = self._graph.settings.categories.get(category, 0) if category else 0
        return 0 < most <= self._in_category[category]

    def _unpark(self, category: str) -> None:
        if parked := self._parked.get(category):
            heapq.heappush(self._lines[Phase.SUBMIT], heapq.heappop(parked))
