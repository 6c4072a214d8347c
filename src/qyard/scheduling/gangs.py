"""Starting parallel jobs, on all of their nodes or on none.

One whose turn comes while it does not fit makes a *bid*. Bids stand in one order, and each reserves
a complete set of nodes out of those that earlier bids have left, or nothing. So the first waits
only for jobs that are running, and no two can wait for each other.
"""

from collections import Counter
from collections.abc import Iterable
from math import inf

from qyard.model.orders import FOREVER_MS
from qyard.model.resources import times_it_fits
from qyard.model.spec import Parallel
from qyard.scheduling import backfill
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.lineup import File, Lane, head_of
from qyard.scheduling.matcher import Matcher, is_barred
from qyard.scheduling.node_view import NodeView, Pairing, Reservation, Stance
from qyard.scheduling.offers import Offers
from qyard.scheduling.prey import choose_victims, is_exposed, prey_on, room_without
from qyard.scheduling.quotas import Draws, Quota, Quotas
from qyard.scheduling.reservations import Reservations
from qyard.scheduling.roster import Roster
from qyard.scheduling.seating import Bench, Plan, choose, kind_of, seats_on

MAX_UNANSWERED_OFFERS = 5  # Then the node is not counted on, though its lease goes on.
# A look goes over every node. One that was in vain earns a rest, so that other jobs are not slowed.
NODES_PER_MS_OF_REST = 5


class Bid:
    def __init__(self, lane: Lane, parallel: Parallel, since_s: float) -> None:
        self.lane, self.parallel, self.since_s = lane, parallel, since_s
        self.nodes: dict[NodeView, None] = {}
        self.ready: set[NodeView] = set()  # Those of them that have the room.
        self.draws: Draws = ()
        self.is_stirred = True


class Gangs:
    def __init__(
        self,
        backlog: Backlog,
        roster: Roster,
        matcher: Matcher,
        quotas: Quotas,
        offers: Offers,
        reservations: Reservations,
        assignments: Assignments,
    ) -> None:
        self.bids: list[Bid] = []  # At most one for each line.
        self._backlog, self._roster, self._matcher, self._quotas = backlog, roster, matcher, quotas
        self._offers, self._reservations, self._assignments = offers, reservations, assignments
        self._present = matcher.present
        self.wake_at_ms = FOREVER_MS
        self._rests_until_ms: dict[File, int] = {}
        self._put_off: set[File] = set()  # Those that were due for a look during their rest.

    def review(self) -> None:
        """Before a pass: moves reservations to where they should now be."""
        if not (self.bids or self._rests_until_ms or self._put_off):
            return
        self._end_rests()
        has_moved = False
        for bid in list(self.bids):
            if (head := head_of(bid.lane.file)) is None:
                self._withdraw(bid)
                has_moved = True
                continue
            bid.lane, before = head, bid.nodes
            if (has_moved or self._is_concerned(bid)) and not self._is_resting(head):
                bid.is_stirred = True
                self._gather(bid)
                has_moved |= before.keys() != bid.nodes.keys()

    def conclude(self) -> None:
        """After a pass, in which jobs that may pass them have had their turn."""
        for bid in [bid for bid in self.bids if bid.is_stirred]:
            bid.is_stirred = False
            if bid.lane.available() > 0:
                try:
                    self._start(bid.lane, bid.parallel)
                except OverBudgetError as error:
                    self._matcher.resting[bid.lane.line] = error.until_ms

    def take_turn(self, lane: Lane, parallel: Parallel, *, may_bid: bool) -> Plan:
        """Starts one of the lane's jobs if there is room for it now, and otherwise bids."""
        bid = self.bid_of(lane)
        if not bid.is_stirred if bid else self._is_resting(lane):
            return []
        if not (plan := self._start(lane, parallel)) and may_bid:
            self.enter(lane, parallel)
        return plan

    def enter(self, lane: Lane, parallel: Parallel) -> None:
        """The lane's turn has come, and it cannot start."""
        own = next((bid for bid in self.bids if bid.lane.line is lane.line), None)
        if (own and own.lane.file == lane.file) or self._is_resting(lane):
            return
        self._rest(lane)
        if own and own.lane.order < lane.order:
            return
        benches = self._benches(lane, parallel, self._roster.sessions.values())
        if not _is_possible(parallel, benches):
            return
        if own:
            self._withdraw(own)
        place = sum(bid.lane.line.tier <= lane.line.tier for bid in self.bids)
        self.bids.insert(place, bid := Bid(lane, parallel, self._present.wall_s))
        self._gather(bid)

    def bid_of(self, lane: Lane) -> Bid | None:
        return next((bid for bid in self.bids if bid.lane.file == lane.file), None)

    def _start(self, lane: Lane, parallel: Parallel) -> Plan:
        bid = self.bid_of(lane)
        nodes = (node for node in self._roster.sessions.values() if node.free.get("cpus", 0) > 0)
        plan = self._plan_for_now(lane, parallel, bid, self._benches(lane, parallel, nodes))
        if not (plan and self._quotas.room(lane, _draws(plan)) and self._all_stand(lane, plan)):
            return []
        if bid:
            self._withdraw(bid)
        seats = [(bench.node, bench.pairing) for bench in plan for _ in range(bench.seats)]
        self._assignments.assign_gang(lane, seats)
        self._rests_until_ms.pop(lane.file, None)
        self._backlog.changed.add(lane.line)  # The next must wait for a turn of its own to bid.
        return plan

    def _rest(self, lane: Lane) -> None:
        if rest_ms := len(self._roster.sessions) // NODES_PER_MS_OF_REST:
            self._rests_until_ms[lane.file] = self._present.now_ms + rest_ms

    def _is_resting(self, lane: Lane) -> bool:
        if (until_ms := self._rests_until_ms.get(lane.file)) is not None:
            self._put_off.add(lane.file)
            self.wake_at_ms = min(self.wake_at_ms, until_ms)
        return until_ms is not None

    def _end_rests(self) -> None:
        now_ms = self._present.now_ms
        rests = self._rests_until_ms = {
            f: at for f, at in self._rests_until_ms.items() if at > now_ms
        }
        self._backlog.changed.update(line for line, *_ in self._put_off - rests.keys())
        self._put_off &= rests.keys()
        self.wake_at_ms = min(map(rests.__getitem__, self._put_off), default=FOREVER_MS)

    def _is_concerned(self, bid: Bid) -> bool:
        lane, changed = bid.lane, self._roster.changed
        if lane.line in self._backlog.changed or not all(node.serves for node in bid.nodes):
            return True
        if bid.nodes and not self._quotas.room(lane, bid.draws):
            return True
        return any(
            node in bid.nodes or node.free.get("cpus", 0) > 0 or not node.serves or is_exposed(node)
            for node in changed
        )

    def _gather(self, bid: Bid) -> None:
        lane, parallel = bid.lane, bid.parallel
        self._rest(lane)
        try:
            benches = self._benches(lane, parallel, self._roster.sessions.values())
            if not _is_possible(parallel, benches):
                self._withdraw(bid)
                return
            earlier = {node for one in self.bids[: self.bids.index(bid)] for node in one.nodes}
            left = [bench for bench in benches if bench.node not in earlier]
            plan = self._plan_for_now(lane, parallel, bid, left)
            displacing = [] if plan else self._plan_by_force(bid, left)
            self._reserve(bid, plan or displacing or self._plan_for_later(bid, left))
            if displacing and bid.nodes and self._all_stand(lane, displacing):
                self._displace(lane, displacing)
        except OverBudgetError as error:
            self._matcher.resting[lane.line] = error.until_ms

    def _benches(self, lane: Lane, parallel: Parallel, nodes: Iterable[NodeView]) -> list[Bench]:
        found = []
        for node in nodes:
            if not node.serves or is_barred(node, lane):
                continue
            pairing = self._matcher.pairing(node, lane)
            if pairing is None or (kind := kind_of(node.ad, parallel.alike)) is None:
                continue
            if pairing.stance is Stance.OFFERED:
                self._offers.ask(node, lane, pairing, displacing=True)
            if pairing.offers < MAX_UNANSWERED_OFFERS:
                seats = times_it_fits(pairing.needs, node.profile.resources)
                found.append(Bench(node, pairing, kind, seats))
        return found

    def _plan_for_now(
        self, lane: Lane, parallel: Parallel, bid: Bid | None, benches: list[Bench]
    ) -> Plan:
        free = []
        for node, pairing, kind, *_ in benches:
            if self._is_available(node, bid):
                room = times_it_fits(pairing.needs, node.free)
            else:
                room = self._reservations.room(node, lane, pairing)
            if room and pairing.offers <= 1:
                is_new = bid is None or node not in bid.nodes
                cost = (-pairing.job_rank, node.is_suspect, is_new, -room)
                free.append(Bench(node, pairing, kind, room, cost))
        return choose(parallel, free, _by_size_and_rank)

    def _plan_by_force(self, bid: Bid, benches: list[Bench]) -> Plan:
        if not any(is_exposed(bench.node) for bench in benches):
            return []
        lane, roomy = bid.lane, []
        for node, pairing, kind, *_ in benches:
            if self._may_reserve(node, bid, pairing) and pairing.offers <= 1:
                prey = prey_on(node, self._matcher, lane, pairing)
                room = times_it_fits(pairing.needs, room_without(prey, node.free))
                is_full = not times_it_fits(pairing.needs, node.free)
                cost = (is_full, node not in bid.nodes, -pairing.job_rank)
                roomy.append(Bench(node, pairing, kind, room, cost))
        return choose(bid.parallel, roomy, lambda plan: (_is_elsewhere(bid, plan), len(plan)))

    def _plan_for_later(self, bid: Bid, benches: list[Bench]) -> Plan:
        """It gives up a node only for one that is ready, or the room gathered would be wasted."""
        priced = []
        for bench in benches:
            node, needs = bench.node, _needs(bench, seats_on(bid.parallel, bench.seats))
            wait_ms = backfill.likely_wait_ms(node, needs, self._present.now_ms)
            is_ready = not wait_ms and self._may_reserve(node, bid, bench.pairing)
            is_silent, is_new = bench.pairing.offers > 1, node not in bid.nodes
            cost = (is_silent, not is_ready, is_new, wait_ms, -bench.pairing.job_rank)
            priced.append(bench._replace(cost=cost))
        return choose(
            bid.parallel, priced, lambda plan: (_is_elsewhere(bid, plan), max(b.cost for b in plan))
        )

    def _is_available(self, node: NodeView, bid: Bid | None) -> bool:
        """Whether it is kept for nobody, for this bid or for a later one."""
        if (kept := node.reservation) is None:
            return True
        holder = self.bid_of(kept.lane)
        return bool(bid and holder and self.bids.index(bid) <= self.bids.index(holder))

    def _may_reserve(self, node: NodeView, bid: Bid, pairing: Pairing) -> bool:
        is_passed = self._reservations.may_take_over(node, bid.lane, pairing)
        return is_passed or self._is_available(node, bid)

    def _reserve(self, bid: Bid, plan: Plan) -> None:
        lane, reservations, draws = bid.lane, self._reservations, _draws(plan)
        if plan:
            reservations.keep_draws(plan[0].node, lane, plan[0].pairing, draws)
        else:
            reservations.release_draws(lane.file)
        plan = plan if self._quotas.room(lane, draws) else []
        wanted = dict.fromkeys(bench.node for bench in plan)
        for node in [node for node in bid.nodes if node not in wanted]:
            reservations.give_up(node, lane.file)
        for later in self.bids[self.bids.index(bid) + 1 :]:
            if not wanted.keys().isdisjoint(later.nodes):
                self._reserve(later, [])
        bid.nodes, bid.draws = wanted, draws
        bid.ready = {b.node for b in plan if times_it_fits(b.pairing.needs, b.node.free) >= b.seats}
        ends = (
            backfill.room_at_ms(b.node, _needs(b, b.seats), backfill.latest_end_ms) for b in plan
        )
        needed_at_ms = max(ends, default=-inf)
        for bench in plan:
            kept = Reservation(lane, bench.pairing, displacing=0)
            kept.needs, kept.needed_at_ms = _needs(bench, bench.seats), needed_at_ms
            if self._may_reserve(bench.node, bid, bench.pairing):
                reservations.reserve(bench.node, kept)
            else:
                reservations.heirs[bench.node] = kept
            if bench.pairing.stance is not Stance.VOLUNTEERED:
                self._offers.ask(bench.node, lane, bench.pairing, displacing=True)

    def _displace(self, lane: Lane, plan: Plan) -> None:
        for node, pairing, _, seats, _ in plan:
            prey = prey_on(node, self._matcher, lane, pairing)
            self._assignments.preempt(choose_victims(prey, pairing.needs, node.free, seats)[0])
            if node.reservation:
                node.reservation.displacing = seats

    def _all_stand(self, lane: Lane, plan: Plan) -> bool:
        """All are asked at once, since an answer is good only for a while."""
        answers = [self._offers.ask(b.node, lane, b.pairing, displacing=True) for b in plan]
        return all(answers)

    def _withdraw(self, bid: Bid) -> None:
        self._reserve(bid, [])
        self.bids.remove(bid)
        self._backlog.changed.update(one.lane.line for one in (bid, *self.bids))


def _is_possible(parallel: Parallel, benches: list[Bench]) -> bool:
    plan = choose(parallel, benches, _by_size_and_rank)
    return bool(plan) and all(amount <= quota.limit for quota, amount in _draws(plan))


def _by_size_and_rank(plan: Plan) -> tuple[float, ...]:
    return len(plan), -sum(bench.pairing.job_rank * bench.seats for bench in plan)


def _is_elsewhere(bid: Bid, plan: Plan) -> bool:
    return all(bench.node not in bid.nodes for bench in plan)


def _needs(bench: Bench, members: int) -> dict[str, int]:
    return {name: amount * members for name, amount in bench.pairing.needs.items()}


def _draws(plan: Plan) -> Draws:
    total = Counter[Quota]()
    for bench in plan:
        total.update({quota: amount * bench.seats for quota, amount in bench.pairing.draws})
    return tuple(total.items())
