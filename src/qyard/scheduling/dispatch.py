"""Which waiting jobs go to which nodes.

A pass looks only at what has changed since the last: changed shapes against every node, and
changed nodes against every shape. Lines take turns by fair share, a job at a time.
"""

from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heapreplace

from qyard.model.resources import times_it_fits
from qyard.scheduling.ahead import Ahead, is_streaming
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.lineup import FIRST, LAST, File, Lane, Line, Order
from qyard.scheduling.matcher import MAX_LANES_RANKED, Matcher, is_barred
from qyard.scheduling.node_view import NodeView, Pairing
from qyard.scheduling.offers import Offers
from qyard.scheduling.preemption import Preemption, is_exposed
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.reservations import Reservations
from qyard.scheduling.roster import Roster

OFFERS_AT_ONCE = 3
# How many lanes that cannot start are looked past in one line: for one that can, and where none
# can, for one to reserve a node for.
MAX_PASSED_OVER = 1_000
MAX_PASSED_OVER_IN_VAIN = 20

_Candidates = list[tuple[NodeView, Pairing]]


class Dispatcher:
    def __init__(
        self,
        backlog: Backlog,
        roster: Roster,
        matcher: Matcher,
        quotas: Quotas,
        assignments: Assignments,
    ) -> None:
        self._backlog, self._roster, self._assignments = backlog, roster, assignments
        self._matcher, self._quotas, self._present = matcher, quotas, matcher.present
        self.offers = Offers(self._present, roster)
        self.reservations = Reservations(self._present, roster, quotas, self.offers)
        self._ahead = Ahead(backlog, matcher, quotas, self.reservations, assignments)
        self._preemption = Preemption(
            roster, matcher, self.offers, quotas, self.reservations, assignments
        )
        # The rest is about the pass in progress.
        self._news: set[object] = set()
        self._changed: dict[NodeView, None] = {}
        self._on_offer: set[File] = set()
        self._wanted_ranks: dict[NodeView, float] = {}
        self._ranked_until: dict[tuple[NodeView, Line], Order] = {}
        self._is_contended = False

    def run(self) -> None:
        self._backlog.admit()
        self._matcher.wake_rested()
        self.reservations.review()
        self._news = self._backlog.changed.copy()
        self._backlog.changed.clear()
        self._changed, self._roster.changed = self._roster.changed, {}
        if not self._backlog.lines:
            return
        stirred = self._roster.sessions.values() if self._news else self._changed
        nodes = [node for node in stirred if node.serves]
        spare = [node for node in nodes if self._has_room(node)]
        busy = [node for node in nodes if is_streaming(node) or is_exposed(node)]
        if not (spare or busy):
            return
        self._matcher.prepare(dict.fromkeys(spare + busy))
        self._fill_by_rank(spare)
        for node in filter(is_exposed, busy):
            if lane := self._preemption.consider(node, self._on_offer):
                self._await_answers(lane)
        for node in filter(is_streaming, nodes):
            self._ahead.attend(node)
        self._assignments.flush()
        self._on_offer.clear()
        self._quotas.kept.clear()
        self.reservations.review()

    def _has_room(self, node: NodeView) -> bool:
        """Whether any waiting job might fit."""
        lines = self._backlog.lines
        return node.free.get("cpus", 0) > 0 and any(self._may_fit(line, node) for line in lines)

    def _may_fit(self, line: Line, node: NodeView) -> bool:
        return line.may_fit(node.free, self._present.rules.resources)

    def _is_open(self, node: NodeView) -> bool:
        return self._has_room(node) and not self.offers.is_awaited(node)

    def _fill_by_rank(self, spare: list[NodeView]) -> None:
        """Each round gives every node a turn at the waiting jobs that its own Rank likes best."""
        self._ranked_until = {}
        liked = {node: self._liked_ranks(node) for node in spare if node.is_ranked}
        while spare:
            self._wanted_ranks = {node: ranks.pop() for node, ranks in liked.items() if ranks}
            self._fill(spare)
            spare = [node for node in spare if liked.get(node) and self._is_open(node)]

    def _liked_ranks(self, node: NodeView) -> list[float]:
        ranks = set()
        for line in self._matcher.lines():
            startable = 0
            for seen, (lane, pairing) in enumerate(self._matcher.unparked(node, line), 1):
                ranks.add(pairing.node_rank)
                startable += self._room(node, lane, pairing) > 0
                if startable == MAX_LANES_RANKED or seen == MAX_PASSED_OVER:
                    self._ranked_until[node, line] = lane.order
                    break
        return sorted(ranks)

    def _fill(self, spare: list[NodeView]) -> None:
        turns = [
            (line.standing(), number, line, self._take_turns(line, spare))
            for number, line in enumerate(self._matcher.lines())
        ]
        heapify(turns)
        while turns:
            _, number, line, steps = turns[0]
            self._is_contended = len(turns) > 1
            try:
                next(steps)
                heapreplace(turns, (line.standing(), number, line, steps))
                continue
            except OverBudgetError as error:
                self._matcher.resting[line] = error.until_ms
            except StopIteration:
                pass
            heappop(turns)

    def _take_turns(self, line: Line, spare: list[NodeView]) -> Iterator[None]:
        """Goes down the line, and pauses after each assignment."""
        start, passed_over = FIRST, 0
        while open_nodes := [node for node in spare if self._is_open(node)]:
            start = max(start, min(node.parked_before.get(line, FIRST) for node in open_nodes))
            end = max(self._ranked_until.get((node, line), LAST) for node in open_nodes)
            may_fit = any(self._may_fit(line, node) for node in open_nodes)
            changed = [node for node in spare if node in self._changed]
            for lane in line.ready_from(start):
                if lane.order > end:
                    return
                is_new = not self._news.isdisjoint((lane.shape, lane.cluster, line))
                if found := self._candidates(lane, spare if is_new else changed):
                    break
            else:
                return
            yield from self._place(lane, found)
            passed_over += bool(lane.waiting)
            if passed_over >= (MAX_PASSED_OVER if may_fit else MAX_PASSED_OVER_IN_VAIN):
                return
            start = (*lane.order, 0)
            spare = [node for node in spare if self._has_room(node)]

    def _candidates(self, lane: Lane, nodes: Iterable[NodeView]) -> _Candidates:
        found = []
        for node in nodes:
            pairing = self._matcher.pairing(node, lane)
            if pairing is None or is_barred(node, lane):
                continue
            if pairing.node_rank == self._wanted_ranks.get(node, pairing.node_rank):
                found.append((node, pairing))
        return sorted(found, key=self._preference) if found[1:] else found

    def _preference(self, candidate: tuple[NodeView, Pairing]) -> tuple[float, ...]:
        node, pairing = candidate
        is_unasked = not self.offers.stands(node, pairing)
        return -pairing.job_rank, is_unasked, -times_it_fits(pairing.needs, node.free)

    def _room(self, node: NodeView, lane: Lane, pairing: Pairing) -> int:
        room = self.reservations.room(node, lane, pairing)
        return room and min(room, self._quotas.room(lane, pairing.draws))

    def _place(self, lane: Lane, candidates: _Candidates) -> Iterator[None]:
        asked = asked_room = 0  # Nodes whose answer is awaited, and their room.
        for node, pairing in candidates:
            wanted = min(lane.available(), self._quotas.room(lane, pairing.draws))
            if lane.available() <= 0 or (asked >= OFFERS_AT_ONCE and asked_room >= wanted):
                break
            while lane.available() > 0 and (room := self._room(node, lane, pairing)):
                if not self.offers.ask(node, lane, pairing, displacing=False):
                    if self.offers.is_awaited(node):
                        asked, asked_room = asked + 1, asked_room + room
                    break
                wanted = min(lane.available(), self._quotas.room(lane, pairing.draws))
                if (count := min(room, pairing.count, wanted - asked_room)) <= 0:
                    break
                count = 1 if self._is_contended else count
                self._assignments.assign(node, lane, pairing, count, ahead=False)
                self.reservations.started(node, lane, count)
                yield
        if asked:
            self._await_answers(lane)
        if lane.available() > asked_room:
            self._hold_back(lane, candidates)

    def _hold_back(self, lane: Lane, candidates: _Candidates) -> None:
        """Keeps smaller jobs from taking what the lane's jobs are waiting for."""
        cramped = []
        for node, pairing in candidates:
            if not times_it_fits(pairing.needs, node.free):
                cramped += [(node, pairing)] * self._has_room(node)
            elif quotas := self._quotas.could_be_overtaken(pairing.draws):
                is_willing = self.offers.ask(node, lane, pairing, displacing=False)
                if is_willing or self.offers.is_awaited(node):
                    self._quotas.keep(quotas, lane)
        if cramped:
            self.reservations.seek(lane, cramped)

    def _await_answers(self, lane: Lane) -> None:
        # When they answer or fail to, the nodes passed over must be considered again.
        self._backlog.changed.add(lane.shape)
        self._on_offer.add(lane.file)
