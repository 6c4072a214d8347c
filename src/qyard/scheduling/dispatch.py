"""Which waiting jobs go to which nodes.

A pass looks only at what has changed since the last: changed shapes against every node, and
changed nodes against every shape. Lines take turns by fair share, a job at a time.
"""

from collections.abc import Collection, Generator, Iterable, Iterator
from functools import cache, partial
from heapq import heapify, heappop, heapreplace
from itertools import dropwhile, filterfalse, takewhile

from qyard.model.resources import LOCAL_JOBS, times_it_fits
from qyard.model.spec import Parallel
from qyard.scheduling.ahead import Ahead, is_streaming
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.field import Field, Lively, is_busy
from qyard.scheduling.gangs import Gangs
from qyard.scheduling.health import SHORTEST_STREAK
from qyard.scheduling.lineup import FIRST, LAST, Lane, Line, Order, Shape
from qyard.scheduling.locality import has_own_inputs, held_bytes, holds_any
from qyard.scheduling.matcher import MAX_LANES_RANKED, Matcher, is_barred
from qyard.scheduling.node_view import NodeView, Pairing, Stance
from qyard.scheduling.offers import Offers
from qyard.scheduling.postings import Postings, vacancies
from qyard.scheduling.preemption import Preemption
from qyard.scheduling.prey import is_exposed
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.reservations import Reservations
from qyard.scheduling.roster import Roster
from qyard.scheduling.shortlists import Candidates, Shortlists

OFFERS_AT_ONCE = 3
MAX_CHANGED_PER_PASS = 500  # Nodes. The rest wait for the next, so that heartbeats get answered.
# How many lanes that cannot start are looked past in one line: for one that can, and where none
# can, for one to reserve a node for.
MAX_PASSED_OVER = 1_000
MAX_PASSED_OVER_IN_VAIN = 20
PAIRINGS_OF_FULL_NODES, FEWEST_PAIRINGS_KEPT = 100_000, 8  # In the pool, and on each.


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
        self.reservations = Reservations(backlog, roster, matcher, quotas, self.offers)
        means = (self.reservations, assignments)
        self.gangs = Gangs(backlog, roster, matcher, quotas, self.offers, *means)
        self._ahead = Ahead(backlog, matcher, quotas, *means, self.gangs)
        self._preemption = Preemption(roster, matcher, self.offers, quotas, *means, self.gangs)
        self.postings = Postings(roster, matcher, quotas, self.offers, assignments)
        self._hopes: dict[NodeView, set[Shape]] = {}
        self._lively = Lively()
        self._shortlists = Shortlists(roster, self._pair, self._wanted_this_turn, matcher.job_rank)
        # The rest is about the pass in progress.
        self._news: set[object] = set()
        self._changed: dict[NodeView, None] = {}
        self._new_lines: dict[Line, None] = {}  # Those that the news is about.
        self._spare: dict[NodeView, None] = {}  # Those that still have room.
        self._wanted_ranks: dict[NodeView, float] = {}
        self._ranked_until: dict[tuple[NodeView, Line], Order] = {}
        self._is_contended = False
        self._local_lines: list[Line] = []

    def run(self) -> None:
        self._backlog.admit()
        self._matcher.wake_rested()
        self.offers.end_promises()
        self.reservations.review(self._roster.next_changed(MAX_CHANGED_PER_PASS))
        self.gangs.review()
        self._news = self._backlog.changed.copy()
        self._backlog.changed.clear()
        self._changed = self._roster.take_changed(MAX_CHANGED_PER_PASS)
        later = self._roster.changed
        for node in [n for n in self._hopes if n in self._changed or not self.offers.is_awaited(n)]:
            self._news |= self._hopes.pop(node)
        lines = self._backlog.lines
        self._new_lines = {line: None for line in lines if self._news and line.is_in(self._news)}
        self._local_lines = (
            [line for line in lines if line.has_local] if self._news or self._changed else []
        )
        nodes = [node for node in self._stirred() if node not in later and node.serves and lines]
        nodes = list(filterfalse(self.offers.is_left_alone, nodes))
        for node in self._changed:
            node.is_overlooked = False
        self._spare = {node: None for node in nodes if self._has_room(node)}
        busy = list(filter(is_busy, nodes))
        if self._spare or busy:
            self._serve(busy)
        if self.gangs.bids:
            self.gangs.conclude()
        for node in nodes:
            node.is_overlooked |= node not in self._spare and node.free.get("cpus", 0) > 0
        # Those that still have room are as they were, unless it has been reserved.
        settled = (node for node in nodes if node.reservation or node not in self._spare)
        for node in (*self._changed, *settled):
            self._lively.sort(node)

    def _stirred(self) -> Iterable[NodeView]:
        if not self._new_lines:
            return self._changed
        if any(line in self._new_lines for line in self._local_lines):
            return self._roster.sessions.values()
        return self._lively.concerning(self._new_lines) | self._changed

    def _serve(self, busy: list[NodeView]) -> None:
        nodes = self._spare | dict.fromkeys(busy)
        if changed := [node for node in nodes if node in self._changed]:
            old_lines = [line for line in self._backlog.lines if line not in self._new_lines]
            self._matcher.prepare(old_lines, changed)
        self._matcher.prepare(self._new_lines, nodes)
        self._news |= self._backlog.changed  # The jobs that have just been singled out.
        self._fill_by_rank(list(self._spare))
        undecided = list(filter(self._is_undecided, self._spare))
        may_go_elsewhere = cache(partial(self._may_go_to, undecided))
        for node in filter(is_exposed, busy):
            if lane := self._preemption.consider(node, self._lines_for(node), may_go_elsewhere):
                self._await_answer(node, lane)
        for node in filter(is_streaming, nodes):
            self._ahead.attend(node)
        for site in (node for node in busy if node.is_site):
            self.postings.send_ahead(site, self._backlog.lines, may_go_elsewhere)
        self._assignments.flush()
        self.reservations.review(self._changed)

    def _lines_for(self, node: NodeView) -> Collection[Line]:
        return self._backlog.lines if node in self._changed else self._new_lines

    def _has_room(self, node: NodeView) -> bool:
        """Whether any job might fit that it has yet to be considered for."""
        lines = self._lines_for(node)
        if node.free.get("cpus", 0) > 0:
            return any(self._may_fit(line, node) for line in lines)
        return node.free.get(LOCAL_JOBS, 0) > 0 and any(
            line.has_local and line in lines for line in self._local_lines
        )

    def _may_fit(self, line: Line, node: NodeView) -> bool:
        return node.is_site or line.may_fit(node.free, self._present.rules.resources)

    def _is_open(self, node: NodeView) -> bool:
        return node in self._spare and not self.offers.is_awaited(node)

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
        for line in self._matcher.lines(self._lines_for(node)):
            startable = 0
            for seen, (lane, pairing) in enumerate(self._matcher.unparked(node, line), 1):
                ranks.add(pairing.node_rank)
                startable += self._room(node, lane, pairing) > 0
                if startable == MAX_LANES_RANKED or seen == MAX_PASSED_OVER:
                    self._ranked_until[node, line] = lane.order
                    break
        return sorted(ranks)

    def _fill(self, spare: list[NodeView]) -> None:
        if not spare:
            return
        stirred = [node for node in spare if node in self._changed]
        every, changed = (
            Field(n, self._spare.__contains__, self._is_open) for n in (spare, stirred)
        )
        lines = self._backlog.lines if stirred else self._new_lines
        turns = [
            (line.standing(), number, line)
            for number, line in enumerate(lines)
            if line.heads and line not in self._matcher.resting
        ]
        heapify(turns)
        begun: dict[Line, Iterator[None]] = {}
        while turns:
            _, number, line = turns[0]
            if line not in begun:
                if not every.has_open():
                    heapify(turns := [turn for turn in turns if turn[2] in begun])
                    continue
                begun[line] = self._take_turns(line, every, changed)
            self._is_contended = len(turns) > 1
            try:
                next(begun[line])
                heapreplace(turns, (line.standing(), number, line))
                continue
            except OverBudgetError as error:
                self._matcher.resting[line] = error.until_ms
            except StopIteration:
                pass
            heappop(turns)

    def _take_turns(self, line: Line, every: Field, changed: Field) -> Iterator[None]:
        """Goes down the line, and pauses after each assignment."""
        start, end, passed_over = FIRST, LAST, 0
        open_nodes = partial((every if line in self._new_lines else changed).open_to, line)
        while any(open_nodes()):
            if line.is_marked:
                start = max(start, min(n.parked_before.get(line, FIRST) for n in open_nodes()))
            if self._ranked_until:
                end = max(self._ranked_until.get((node, line), LAST) for node in open_nodes())
            for lane in line.ready_from(start):
                if lane.order > end:
                    return
                is_new = not self._news.isdisjoint((lane.shape, lane.cluster, line))
                if (yield from self._try(lane, every if is_new else changed)):
                    break
            else:
                return
            passed_over += bool(lane.waiting)
            if passed_over >= MAX_PASSED_OVER_IN_VAIN:
                may_fit = any(self._may_fit(line, node) for node in open_nodes())
                if passed_over >= MAX_PASSED_OVER or not may_fit:
                    return
            start = (*lane.order, 0)

    def _try(self, lane: Lane, field: Field) -> Generator[None, None, bool]:
        """Returns whether any of the nodes would suit the lane's jobs."""
        for found, is_last in self._shortlists.of(lane, field):
            if not found:
                return False
            if parallel := lane.template.job.parallel:
                yield from self._place_gangs(lane, parallel)
                break
            if found[1:]:
                found.sort(key=lambda one: self._preference(lane, *one))
            if has_own_inputs(lane):
                yield from self._place_by_inputs(lane, found)
            asked_room = yield from self._place(lane, found)
            if is_last or asked_room >= self._wanted(lane, found[0][1]):
                if lane.available() > asked_room and LOCAL_JOBS not in found[0][1].needs:
                    self._hold_back(lane, found)
                break
        return True

    def _pair(self, node: NodeView, lane: Lane) -> Pairing | None:
        pairing = self._matcher.pairing(node, lane) if node in self._spare else None
        if pairing is None or is_barred(node, lane):
            return None
        is_liked = pairing.node_rank == self._wanted_ranks.get(node, pairing.node_rank)
        return pairing if is_liked else None

    def _assign(self, node: NodeView, lane: Lane, pairing: Pairing, count: int) -> None:
        self._assignments.assign(node, lane, pairing, count, ahead=False)
        self.reservations.started(node, lane, count)
        if not self._has_room(node):
            self._spare.pop(node, None)
            # Only now, or a node with room could be judged and asked about the same for ever.
            share = PAIRINGS_OF_FULL_NODES // len(self._roster.sessions)
            node.trim_pairings(max(share, FEWEST_PAIRINGS_KEPT))

    def _preference(self, lane: Lane, node: NodeView, pairing: Pairing) -> tuple[float, ...]:
        is_unasked = not self.offers.stands(node, pairing)
        held = held_bytes(node.cached, lane, lane.waiting.bounds[0])
        is_taken = pairing.stance is not Stance.OFFERED and self.offers.is_awaited(node)
        room = times_it_fits(pairing.needs, node.free)
        return -pairing.job_rank, node.is_suspect, -held, is_taken, is_unasked, -room

    def _room(self, node: NodeView, lane: Lane, pairing: Pairing) -> int:
        room = (vacancies if node.is_site else self.reservations.room)(node, lane, pairing)
        return room and min(room, self._quotas.room(lane, pairing.draws))

    def _place_gangs(self, lane: Lane, parallel: Parallel) -> Iterator[None]:
        is_first = True
        while lane.available() > 0 and (
            plan := self.gangs.take_turn(lane, parallel, may_bid=is_first)
        ):
            is_first = False
            for node in (bench.node for bench in plan if not self._has_room(bench.node)):
                self._spare.pop(node, None)
            yield

    def _place_by_inputs(self, lane: Lane, candidates: Candidates) -> Iterator[None]:
        """Of the nodes that the jobs rank best, each first takes those whose inputs it has."""
        best = candidates[0][1].job_rank
        for node, pairing in takewhile(lambda one: one[1].job_rank == best, candidates):
            while lane.available() > 0 and self._room(node, lane, pairing):
                if node.is_overlooked or node.is_suspect or not holds_any(node.cached, lane):
                    break
                if not self.offers.ask(node, lane, pairing, displacing=False):
                    break
                self._assign(node, lane, pairing, 1)
                yield
        # Those that are being asked go first, so that jobs are left for them.
        candidates.sort(key=lambda one: (-one[1].job_rank, not self.offers.is_awaited(one[0])))

    def _place(self, lane: Lane, candidates: Candidates) -> Generator[None, None, int]:
        """Returns how many jobs the nodes that are being asked have room for."""
        asked: list[NodeView] = []  # Those whose answer is awaited.
        asked_room = 0
        for node, pairing in candidates:
            wanted = self._wanted(lane, pairing)
            if lane.available() <= 0 or (len(asked) >= OFFERS_AT_ONCE and asked_room >= wanted):
                break
            while wanted > 0 and (room := self._room(node, lane, pairing)):
                was_undecided = self._is_undecided(node)
                if node.is_overlooked or not self.offers.ask(node, lane, pairing, displacing=False):
                    if self._is_undecided(node):
                        asked.append(node)
                        asked_room += room
                        if self._offers_are_turns and not was_undecided:
                            self.offers.promise(node, lane, pairing)
                            yield
                    break
                wanted -= max(asked_room, self._needs_witness(lane, node, candidates))
                if (count := min(room, pairing.count, wanted)) <= 0:
                    break
                self._assign(node, lane, pairing, 1 if self._is_contended else count)
                yield
                wanted = self._wanted(lane, pairing)
        passed_some_over = asked_room >= self._wanted(lane, candidates[0][1])
        for node in asked:
            if passed_some_over or node.is_overlooked:
                self._await_answer(node, lane)
        return asked_room

    def _wanted(self, lane: Lane, pairing: Pairing) -> int:
        return min(lane.available(), self._quotas.room(lane, pairing.draws))

    @property
    def _offers_are_turns(self) -> bool:
        """Or each line would ask every free node, in round after round, to place one job."""
        return self._is_contended and self._roster.is_large

    def _wanted_this_turn(self, lane: Lane, pairing: Pairing) -> int:
        return 1 if self._offers_are_turns else self._wanted(lane, pairing)

    def _needs_witness(self, lane: Lane, node: NodeView, candidates: Candidates) -> bool:
        """Whether a job is left for another node, or a broken one could fail them all unseen."""
        cluster, there = lane.cluster, node.by_lane[lane]
        if cluster.pace.run_ms or cluster.open_attempts > there or cluster.size <= SHORTEST_STREAK:
            return False
        if not self._present.rules.set_aside_ms:
            return False
        later = dropwhile(lambda candidate: candidate[0] is not node, candidates)
        _, own = next(later)
        return there + self._wanted(lane, own) > 1 and any(
            pairing.job_rank == own.job_rank
            and not other.is_suspect
            and (pairing.stance is not Stance.OFFERED or self.offers.is_awaited(other))
            and self._room(other, lane, pairing)
            for other, pairing in later
        )

    def _is_undecided(self, node: NodeView) -> bool:
        return node.is_overlooked or self.offers.is_awaited(node)

    def _hold_back(self, lane: Lane, candidates: Candidates) -> None:
        """Keeps smaller jobs from taking what the lane's jobs are waiting for."""
        spare = [(node, pairing) for node, pairing in candidates if node in self._spare]
        spare = [pair for pair in spare if not pair[0].is_site]  # It gathers room itself.
        cramped = [pair for pair in spare if not times_it_fits(pair[1].needs, pair[0].free)]
        if cramped:
            self.reservations.seek(lane, cramped)
        for node, pairing in spare[:1]:
            could_lose_some = any(0 < quota.free_for(lane) < n for quota, n in pairing.draws)
            if could_lose_some or len(cramped) == len(spare):
                self.reservations.keep_draws(node, lane, pairing, pairing.draws)

    def _may_go_to(self, undecided: list[NodeView], lane: Lane) -> bool:
        """Whether free room may yet turn up for the lane, so that nothing need give way."""
        for node in undecided:
            pairing = self._matcher.pairing(node, lane)
            if pairing and not is_barred(node, lane) and self._room(node, lane, pairing):
                self._await_answer(node, lane)
                return True
        return False

    def _await_answer(self, node: NodeView, lane: Lane) -> None:
        """When it answers or fails to, the nodes that were passed over are considered again."""
        self._hopes.setdefault(node, set()).add(lane.shape)
        if node.is_overlooked:
            self._roster.changed[node] = None  # Larger jobs get their turn at it first.
