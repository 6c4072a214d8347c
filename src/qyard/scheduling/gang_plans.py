"""The nodes on which a parallel job could start: now, by preempting, or when jobs have ended."""

from collections import Counter
from collections.abc import Iterable, Iterator

from qyard.model.resources import times_it_fits
from qyard.model.spec import Parallel
from qyard.scheduling import backfill
from qyard.scheduling.lineup import Lane
from qyard.scheduling.matcher import Matcher, is_barred
from qyard.scheduling.node_view import NodeView, Pairing, Stance
from qyard.scheduling.offers import Offers
from qyard.scheduling.prey import is_exposed, prey_on, room_without
from qyard.scheduling.quotas import Draws, Quota
from qyard.scheduling.reservations import Reservations
from qyard.scheduling.roster import Roster
from qyard.scheduling.seating import Bench, Plan, choose, kind_of, seats_on

MAX_UNANSWERED_OFFERS = 5  # Then the node is not counted on, though its lease goes on.
FEW_NODES = 32


class Bid:
    def __init__(self, lane: Lane, parallel: Parallel, since_s: float) -> None:
        self.lane, self.parallel, self.since_s = lane, parallel, since_s
        self.nodes: dict[NodeView, Bench] = {}
        self.draws: Draws = ()
        self.is_stirred = True

    def busy(self) -> Iterator[NodeView]:
        """Those of its nodes that do not have the room yet."""
        benches = self.nodes.values()
        return (b.node for b in benches if times_it_fits(b.pairing.needs, b.node.free) < b.seats)


class Planner:
    def __init__(
        self,
        roster: Roster,
        matcher: Matcher,
        offers: Offers,
        reservations: Reservations,
        bids: list[Bid],
    ) -> None:
        self._roster, self._matcher, self._present = roster, matcher, matcher.present
        self._offers, self._reservations, self._bids = offers, reservations, bids

    def benches(self, lane: Lane, parallel: Parallel, nodes: Iterable[NodeView]) -> list[Bench]:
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

    def for_now(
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

    def by_force(self, bid: Bid, benches: list[Bench]) -> Plan:
        if not any(is_exposed(bench.node) for bench in benches):
            return []
        lane, roomy = bid.lane, []
        for node, pairing, kind, *_ in benches:
            if self.may_reserve(node, bid, pairing) and pairing.offers <= 1:
                prey = prey_on(node, self._matcher, lane, pairing)
                room = times_it_fits(pairing.needs, room_without(prey, node.free))
                is_full = not times_it_fits(pairing.needs, node.free)
                cost = (is_full, node not in bid.nodes, -pairing.job_rank)
                roomy.append(Bench(node, pairing, kind, room, cost))
        return choose(bid.parallel, roomy, lambda plan: (_is_elsewhere(bid, plan), len(plan)))

    def for_later(self, bid: Bid, benches: list[Bench]) -> Plan:
        """It gives up a node only for one that is ready, or the room gathered would be wasted."""
        priced = []
        for bench in benches:
            node, needs = bench.node, needs_of(bench, seats_on(bid.parallel, bench.seats))
            wait_ms = backfill.likely_wait_ms(node, needs, self._present.now_ms)
            is_ready = not wait_ms and self.may_reserve(node, bid, bench.pairing)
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
        holder = next((one for one in self._bids if one.lane.file == kept.lane.file), None)
        return bool(bid and holder and self._bids.index(bid) <= self._bids.index(holder))

    def may_reserve(self, node: NodeView, bid: Bid, pairing: Pairing) -> bool:
        is_passed = self._reservations.may_take_over(node, bid.lane, pairing)
        return is_passed or self._is_available(node, bid)

    def look_for_room(
        self, lane: Lane, parallel: Parallel, bid: Bid | None
    ) -> tuple[list[Bench], Plan]:
        """The first few nodes are enough if no others could be better."""
        nodes = [node for node in self._roster.sessions.values() if node.free.get("cpus", 0) > 0]
        few = self.benches(lane, parallel, nodes[: FEW_NODES + parallel.members])
        plan = self.for_now(lane, parallel, bid, few)
        is_best = lane.template.job.rank == "0" and (parallel.placement == "spread" or not plan[1:])
        if len(nodes) > FEW_NODES + parallel.members and not (plan and is_best):
            plan = self.for_now(lane, parallel, bid, self.benches(lane, parallel, nodes))
        return few, plan


def is_possible(parallel: Parallel, benches: list[Bench]) -> bool:
    plan = choose(parallel, benches, _by_size_and_rank)
    return bool(plan) and all(amount <= quota.limit for quota, amount in draws_of(plan))


def _by_size_and_rank(plan: Plan) -> tuple[float, ...]:
    return len(plan), -sum(bench.pairing.job_rank * bench.seats for bench in plan)


def _is_elsewhere(bid: Bid, plan: Plan) -> bool:
    return all(bench.node not in bid.nodes for bench in plan)


def needs_of(bench: Bench, members: int) -> dict[str, int]:
    return {name: amount * members for name, amount in bench.pairing.needs.items()}


def draws_of(plan: Plan) -> Draws:
    total = Counter[Quota]()
    for bench in plan:
        total.update({quota: amount * bench.seats for quota, amount in bench.pairing.draws})
    return tuple(total.items())
