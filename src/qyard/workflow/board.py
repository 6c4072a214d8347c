"""The rows of a workflow's nodes, and all that follows from them. `put` keeps the two in step."""

import heapq
from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

from qyard.model.progress import NodeProgress, Phase, Standing
from qyard.workflow.graph import Frontier, Graph
from qyard.workflow.throttles import Throttles

AT_REST = (Phase.WAITING, Phase.DONE, Phase.FAILED)
_STANDINGS = {
    Phase.PRE: Standing.PRE,
    Phase.SUBMIT: Standing.READY,
    Phase.POST: Standing.POST,
    Phase.DONE: Standing.DONE,
    Phase.FAILED: Standing.FAILED,
}


class Activity(NamedTuple):
    """How many of a node's jobs are in each state."""

    idle: int = 0
    running: int = 0
    held: int = 0


class Board:
    def __init__(self, cluster: int, graph: Graph, rows: Mapping[int, NodeProgress]) -> None:
        self.cluster, self.graph, self.rows = cluster, graph, dict(rows)
        self.changed: dict[int, NodeProgress] = {}  # For the shell to store.
        self.activity: dict[int, Activity] = {}
        self._unstored: dict[int, NodeProgress | None] = {}  # And the row that the store has.

    def survey(self, *, is_halted: bool) -> None:
        """Works all of it out anew. Nothing else undoes what a node's end has led to."""
        graph, self._is_halted = self.graph, is_halted
        places = range(len(graph.nodes))
        self.has_news = True  # Since its status file was last asked for.
        self.frontier = Frontier(graph, lambda place: self.phase(place) is Phase.DONE)
        self.throttles = Throttles(graph)
        self.throttles.idle_jobs = sum(one.idle + one.held for one in self.activity.values())
        self.tickets: dict[int, int] = {}  # The places of the open steps.
        self.busy: set[int] = set()
        self.rewinding: set[int] = set()  # Being stopped, so as to begin again.
        self.deferred: list[tuple[float, int]] = []
        self.noops: deque[int] = deque()
        for row in self.rows.values():
            self._enter(row)
            if row.phase is Phase.FAILED:
                self.frontier.fail(row.place)
        self.startable = deque(filter(self.may_start, places))
        self.standings = [*map(self._standing, places)]
        self.counts = Counter(self.standings)
        self.counts.subtract(self.standings[place] for place in graph.services)

    def phase(self, place: int) -> Phase:
        if row := self.rows.get(place):
            return row.phase
        return Phase.DONE if place >= 0 and self.graph.nodes[place].done else Phase.WAITING

    def row(self, place: int) -> NodeProgress:
        return self.rows.get(place) or NodeProgress(self.cluster, place, self.phase(place))

    def may_start(self, place: int) -> bool:
        is_free = not self.frontier.blockers[place] and place != self.graph.final
        return is_free and self.phase(place) is Phase.WAITING

    def put(self, row: NodeProgress, *, is_stored: bool = True) -> None:
        old, place = self.row(row.place), row.place
        self.tickets.pop(old.ticket, None)
        self.busy.discard(place)
        self.rewinding.discard(place)
        self.throttles.count(old, -1)
        if old.phase is Phase.QUEUED and row.phase is not Phase.QUEUED:
            self.observe(place, Activity())
            del self.activity[place]
        if is_stored or place in self.changed:
            self.changed[place] = row
            self._unstored.pop(place, None)
        else:
            self._unstored[place] = self.rows.get(place)
        self.rows[place] = row
        self._enter(row)
        if place < 0:
            return
        self._relabel(place)
        if row.phase is Phase.DONE and old.phase is not Phase.DONE:
            self.startable += self.frontier.complete(place)
        elif row.phase is Phase.FAILED:
            for futile in self.frontier.fail(place):
                self._relabel(futile)
        elif self.may_start(place):
            self.startable.append(place)

    def forget_unstored(self) -> None:
        """As a restart would, which is far cheaper than stopping each. A survey must follow."""
        for place, stored in self._unstored.items():
            self.busy.remove(place)
            if stored:
                self.rows[place] = stored
            else:
                del self.rows[place]
        self._unstored = {}

    def observe(self, place: int, activity: Activity) -> None:
        old, self.activity[place] = self.activity.get(place, Activity()), activity
        self.throttles.idle_jobs += activity.idle + activity.held - old.idle - old.held
        self._relabel(place)

    def _enter(self, row: NodeProgress) -> None:
        if row.phase in AT_REST:
            return
        self.busy.add(row.place)
        self.throttles.count(row, 1)
        if row.stop is Phase.WAITING:
            self.rewinding.add(row.place)
        if row.ticket:
            self.tickets[row.ticket] = row.place
        elif row.due_s:
            heapq.heappush(self.deferred, (row.due_s, row.place))
        elif row.phase is Phase.SUBMIT and self.graph.nodes[row.place].noop:
            self.noops.append(row.place)
        elif row.phase is not Phase.QUEUED:
            self.throttles.join(row)

    def _relabel(self, place: int) -> None:
        self.has_news = True
        old, self.standings[place] = self.standings[place], self._standing(place)
        if place not in self.graph.services:
            self.counts[old] -= 1
            self.counts[self.standings[place]] += 1

    def _standing(self, place: int) -> Standing:
        if (phase := self.phase(place)) is Phase.WAITING:
            if place in self.frontier.futile:
                return Standing.FUTILE
            is_cancelled = self._is_halted and place != self.graph.final
            return Standing.CANCELLED if is_cancelled else Standing.WAITING
        if phase is not Phase.QUEUED:
            return _STANDINGS[phase]
        jobs = self.activity.get(place, Activity(idle=1))
        if jobs.held:
            return Standing.HELD
        return Standing.IDLE if jobs.idle and not jobs.running else Standing.RUNNING
