"""Gathering room on a node for a job that smaller ones would otherwise pass for ever.

A reservation is made when the job's turn comes and it does not fit. It then holds even if other
users' turns come first, or a change in fair share would waste the room gathered so far.
"""

from qyard.model.resources import times_it_fits
from qyard.scheduling import backfill
from qyard.scheduling.lineup import File, Lane, Tier
from qyard.scheduling.matcher import is_barred
from qyard.scheduling.node_view import NodeView, Pairing, Reservation, Stance
from qyard.scheduling.offers import Offers
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.roster import Roster
from qyard.scheduling.rules import Present

ONE_NODE_IN = 10  # At most, for one file of jobs.
MAX_WITH_BETTER_BETS = 3  # A node that should be ready in half the time is reserved as well.


class Reservations:
    def __init__(self, present: Present, roster: Roster, quotas: Quotas, offers: Offers) -> None:
        self._present, self._roster, self._quotas, self._offers = present, roster, quotas, offers
        self.nodes_for: dict[File, dict[NodeView, Reservation]] = {}

    def review(self) -> None:
        """Ends those whose jobs have gone, or could not start there after all."""
        for file, nodes in list(self.nodes_for.items()):
            head = next(iter(file[0].files.get(file, ())), None)
            for node, reservation in list(nodes.items()):
                if head and head.available() > 0 and self._could_start(node, head):
                    reservation.lane = head
                    if node.stopping or times_it_fits(reservation.needs, node.free):
                        continue
                    reservation.displacing = 0
                else:
                    self.release(node)

    def room(self, node: NodeView, lane: Lane, pairing: Pairing) -> int:
        """How many of the lane's jobs may start on the node now."""
        room, kept = times_it_fits(pairing.needs, node.free), node.reservation
        if not room or kept is None or self.may_take_over(node, lane, pairing):
            return room
        if kept.displacing:
            return 0
        gives_way = lane.line.tier is Tier.PREEMPTIBLE and kept.lane.line.tier is not lane.line.tier
        if gives_way and lane.template.job.rerun and not times_it_fits(kept.needs, node.free):
            return room
        limit_s = lane.template.job.time_limit_s
        if backfill.ends_in_time(node, kept.needs, limit_s, self._present.now_ms):
            return room
        return backfill.surplus(node, kept.needs, pairing.needs)

    def may_take_over(self, node: NodeView, lane: Lane, pairing: Pairing) -> bool:
        if (kept := node.reservation) is None or kept.lane.file == lane.file:
            return True
        if lane.line is kept.lane.line:
            return (-pairing.node_rank, lane.order) < (-kept.node_rank, kept.lane.order)
        return (-pairing.node_rank, lane.line.tier) < (-kept.node_rank, kept.lane.line.tier)

    def wants_more(self, lane: Lane) -> bool:
        allowed = lane.line.available_in_file(lane, 1 + len(self._roster.sessions) // ONE_NODE_IN)
        return len(self.nodes_for.get(lane.file, ())) < allowed

    def seek(self, lane: Lane, cramped: list[tuple[NodeView, Pairing]]) -> None:
        """Reserves among nodes that have some room, and too little for the lane's jobs."""
        held = self.nodes_for.get(lane.file, {})
        if len(held) >= MAX_WITH_BETTER_BETS and not self.wants_more(lane):
            return
        now_ms = self._present.now_ms
        waits = {
            node: (backfill.likely_wait_ms(node, pairing.needs, now_ms), -pairing.job_rank)
            for node, pairing in cramped
            if node not in held and self.may_take_over(node, lane, pairing)
        }
        pairings = dict(cramped)
        for node in sorted(waits, key=waits.__getitem__):
            if not (self.wants_more(lane) or self._is_better_bet(lane, waits[node][0])):
                return
            if not self._quotas.room(lane, pairings[node].draws):
                return
            if self._offers.ask(node, lane, pairings[node], displacing=True):
                self.reserve(node, Reservation(lane, pairings[node], displacing=0))
            elif self._offers.is_awaited(node):
                return

    def reserve(self, node: NodeView, reservation: Reservation) -> None:
        if node.reservation and node.reservation.lane.file != reservation.lane.file:
            self.release(node)
        node.reservation = reservation
        self.nodes_for.setdefault(reservation.lane.file, {})[node] = reservation

    def started(self, node: NodeView, lane: Lane, count: int) -> None:
        if (kept := node.reservation) and kept.lane.file == lane.file:
            kept.displacing -= count
            if kept.displacing <= 0:
                self.release(node)

    def release(self, node: NodeView) -> None:
        if node.reservation:
            file, node.reservation = node.reservation.lane.file, None
            del self.nodes_for[file][node]
            if not self.nodes_for[file]:
                del self.nodes_for[file]
            self._roster.changed[node] = None

    def _is_better_bet(self, lane: Lane, wait_ms: float) -> bool:
        held, now_ms = self.nodes_for.get(lane.file, {}), self._present.now_ms
        waits = (backfill.likely_wait_ms(node, kept.needs, now_ms) for node, kept in held.items())
        return 0 < len(held) < MAX_WITH_BETTER_BETS and 2 * wait_ms < min(waits)

    def _could_start(self, node: NodeView, lane: Lane) -> bool:
        pairing = node.pairings.get(lane.shape.id)
        if pairing is None or pairing.stance is Stance.PARKED or not node.serves:
            return False
        return not is_barred(node, lane) and self._quotas.room(lane, pairing.draws) > 0
