"""Starting parallel jobs, on all of their nodes or on none.

One whose turn comes while it does not fit makes a *bid*. Bids stand in one order, and each reserves
a complete set of nodes out of those that earlier bids have left, or nothing. So the first waits
only for jobs that are running, and no two can wait for each other.
"""

from math import inf

from qyard.model.spec import Parallel
from qyard.scheduling import backfill
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.gang_plans import Bid, Planner, draws_of, is_possible, needs_of
from qyard.scheduling.lineup import Lane, head_of
from qyard.scheduling.matcher import Matcher
from qyard.scheduling.node_view import Reservation, Stance
from qyard.scheduling.offers import Offers
from qyard.scheduling.prey import choose_victims, is_exposed, prey_on
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.reservations import Reservations
from qyard.scheduling.rests import Rests
from qyard.scheduling.roster import Roster
from qyard.scheduling.seating import Plan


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
        self._present, self.rests = matcher.present, Rests(matcher.present, roster)
        self._planner = Planner(roster, matcher, offers, reservations, self.bids)

    def review(self) -> None:
        """Before a pass: moves reservations to where they should now be."""
        if self.rests:
            self._backlog.changed.update(line for line, *_ in self.rests.end())
        has_moved = False
        for bid in list(self.bids):
            if (head := head_of(bid.lane.file)) is None:
                self._withdraw(bid)
                has_moved = True
                continue
            bid.lane, before = head, bid.nodes
            is_concerned = has_moved or self._is_concerned(bid)
            is_due = is_concerned and not self.rests.puts_off(head.file)
            bid.is_stirred = is_due or (is_concerned and bool(bid.nodes))
            if is_due:
                self._gather(bid)
                has_moved |= before.keys() != bid.nodes.keys()

    def conclude(self) -> None:
        """After a pass, in which jobs that may pass them have had their turn."""
        for bid in [bid for bid in self.bids if bid.is_stirred]:
            try:
                if bid.lane.available() > 0:
                    self._redeem(bid)
            except OverBudgetError as error:
                self._matcher.resting[bid.lane.line] = error.until_ms

    def take_turn(self, lane: Lane, parallel: Parallel, *, may_bid: bool) -> Plan:
        """Starts one of the lane's jobs if there is room for it now, and otherwise bids."""
        if bid := self.bid_of(lane):
            return self._redeem(bid) if bid.is_stirred else []
        if self.rests.puts_off(lane.file):
            return []
        others, plan = self._planner.look_for_room(lane, parallel, None)
        if self._start(lane, plan):
            return plan
        if plan:  # Its nodes have yet to answer. Those for its next jobs may as well do so too.
            self._all_stand(lane, others[: (lane.available() - 1) * parallel.members])
        if may_bid:
            self.enter(lane, parallel, [] if any(b.node.reservation for b in plan) else plan)
        return []

    def enter(self, lane: Lane, parallel: Parallel, free: Plan | None = None) -> None:
        """The lane's turn has come, and it cannot start, even if there is `free` room for it."""
        own = next((bid for bid in self.bids if bid.lane.line is lane.line), None)
        if (own and own.lane.file == lane.file) or self.rests.puts_off(lane.file):
            return
        if not (free and self._quotas.room(lane, draws_of(free))):
            free = None
            self.rests.begin(lane.file)
        if own and own.lane.order < lane.order:
            return
        nodes = self._roster.sessions.values()
        if not (free or is_possible(parallel, self._planner.benches(lane, parallel, nodes))):
            return
        if own:
            self._withdraw(own)
        place = sum(bid.lane.line.tier <= lane.line.tier for bid in self.bids)
        self.bids.insert(place, bid := Bid(lane, parallel, self._present.wall_s))
        if free:
            self._reserve(bid, free)
        else:
            self._gather(bid)

    def bid_of(self, lane: Lane) -> Bid | None:
        return next((bid for bid in self.bids if bid.lane.file == lane.file), None)

    def _redeem(self, bid: Bid) -> Plan:
        lane, parallel, planner = bid.lane, bid.parallel, self._planner
        if self._awaits_answers(bid) or any(bid.busy()):
            return []
        if bid.nodes:
            plan = planner.for_now(lane, parallel, bid, planner.benches(lane, parallel, bid.nodes))
        else:
            _, plan = planner.look_for_room(lane, parallel, bid)
        return plan if self._start(lane, plan) else []

    def _start(self, lane: Lane, plan: Plan) -> bool:
        if not (plan and self._quotas.room(lane, draws_of(plan)) and self._all_stand(lane, plan)):
            return False
        if bid := self.bid_of(lane):
            self._withdraw(bid)
        seats = [(bench.node, bench.pairing) for bench in plan for _ in range(bench.seats)]
        self._assignments.assign_gang(lane, seats)
        self.rests.waive(lane.file)
        # The lane's next job must wait for a turn of its own to bid.
        self._roster.changed |= dict.fromkeys(bench.node for bench in plan)
        return True

    def _awaits_answers(self, bid: Bid) -> bool:
        return any(map(self._offers.is_awaited, reversed(bid.nodes)))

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

    def _is_ready(self, bid: Bid) -> bool:
        """Whether it has all that it needs, but for answers, so that there is nothing to plan."""
        lane, parallel, planner = bid.lane, bid.parallel, self._planner
        if not bid.nodes or any(bid.busy()) or not self._quotas.room(lane, bid.draws):
            return False
        return self._awaits_answers(bid) or bool(
            planner.for_now(lane, parallel, bid, planner.benches(lane, parallel, bid.nodes))
        )

    def _gather(self, bid: Bid) -> None:
        lane, parallel = bid.lane, bid.parallel
        try:
            if self._is_ready(bid):
                return
            self.rests.begin(lane.file)
            benches = self._planner.benches(lane, parallel, self._roster.sessions.values())
            if not is_possible(parallel, benches):
                self._withdraw(bid)
                return
            earlier = {node for one in self.bids[: self.bids.index(bid)] for node in one.nodes}
            left = [bench for bench in benches if bench.node not in earlier]
            plan = self._planner.for_now(lane, parallel, bid, left)
            displacing = [] if plan else self._planner.by_force(bid, left)
            self._reserve(bid, plan or displacing or self._planner.for_later(bid, left))
            if displacing and bid.nodes and self._all_stand(lane, displacing):
                self._displace(lane, displacing)
        except OverBudgetError as error:
            self._matcher.resting[lane.line] = error.until_ms

    def _reserve(self, bid: Bid, plan: Plan) -> None:
        lane, reservations, draws = bid.lane, self._reservations, draws_of(plan)
        if plan:
            reservations.keep_draws(plan[0].node, lane, plan[0].pairing, draws)
        else:
            reservations.release_draws(lane.file)
        plan = plan if self._quotas.room(lane, draws) else []
        wanted = {bench.node: bench for bench in plan}
        for node in [node for node in bid.nodes if node not in wanted]:
            reservations.give_up(node, lane.file)
        for later in self.bids[self.bids.index(bid) + 1 :]:
            if not wanted.keys().isdisjoint(later.nodes):
                self._reserve(later, [])
        bid.nodes, bid.draws = wanted, draws
        ends = (
            backfill.room_at_ms(b.node, needs_of(b, b.seats), backfill.latest_end_ms) for b in plan
        )
        needed_at_ms = max(ends, default=-inf)
        for bench in plan:
            kept = Reservation(lane, bench.pairing, displacing=0)
            kept.needs, kept.needed_at_ms = needs_of(bench, bench.seats), needed_at_ms
            if self._planner.may_reserve(bench.node, bid, bench.pairing):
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
        self._backlog.changed.update(later.lane.line for later in self.bids)
        if any(head.file != bid.lane.file for head in bid.lane.line.heads[:2]):
            self._backlog.changed.add(bid.lane.line)  # Another of its files may bid now.
