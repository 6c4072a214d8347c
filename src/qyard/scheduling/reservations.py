"""Gathering room on a node for a job that smaller ones would otherwise pass for ever.

A reservation is made when the job's turn comes and it does not fit. It then holds even if other
users' turns come first, or a change in fair share would waste the room gathered so far.
"""

from collections.abc import Iterable
from math import inf

from qyard.model.resources import times_it_fits
from qyard.scheduling import backfill
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.lineup import File, Lane, Tier, head_of
from qyard.scheduling.matcher import Matcher, is_barred
from qyard.scheduling.node_view import NodeView, Pairing, Reservation, Stance
from qyard.scheduling.offers import Offers
from qyard.scheduling.quotas import Draws, Quotas
from qyard.scheduling.roster import Roster

ONE_NODE_IN = 10  # At most, for one file of jobs.
MAX_WITH_BETTER_BETS = 3  # A node that should be ready in half the time is reserved as well.


class Reservations:
    def __init__(
        self, backlog: Backlog, roster: Roster, matcher: Matcher, quotas: Quotas, offers: Offers
    ) -> None:
        self._backlog, self._roster, self._matcher = backlog, roster, matcher
        self._present, self._quotas, self._offers = matcher.present, quotas, offers
        self.nodes_for: dict[File, dict[NodeView, Reservation]] = {}
        self.heirs: dict[NodeView, Reservation] = {}  # Parallel jobs that get the node next.
        # What is kept of quotas, with a node that would take the job.
        self._draws_for: dict[File, tuple[NodeView, Draws]] = {}

    def review(self, stirred: Iterable[NodeView]) -> None:
        """Ends those whose jobs have gone, or could not start there after all."""
        for file, (node, draws) in list(self._draws_for.items()):
            head = head_of(file)
            is_current = all(self._quotas.all.get((q.holder, q.what)) is q for q, _ in draws)
            if head and is_current and self._could_start(node, head):
                self._quotas.keep(head, draws)
            else:
                self.release_draws(file)
        stirred_for: dict[File, list[NodeView]] = {}
        for node in stirred if self.nodes_for else ():
            if node.reservation:
                stirred_for.setdefault(node.reservation.lane.file, []).append(node)
        for file, nodes in list(self.nodes_for.items()):
            head, first = head_of(file), next(iter(nodes.values()))
            if first.lane.template.job.parallel:  # Its nodes stand or fall together: see `Gangs`.
                continue
            is_as_before = head is first.lane and self._quotas.room(head, first.draws)
            for node in stirred_for.get(file, ()) if is_as_before else list(nodes):
                self._review(node, nodes[node], head)

    def keep_draws(self, node: NodeView, lane: Lane, pairing: Pairing, draws: Draws) -> None:
        """Gathers licences and limits for one of the lane's jobs: all that it needs, or none."""
        rivals = [quota.kept_for for quota, _ in draws if quota.kept_for]
        if not draws or lane.file in self._draws_for or not all(map(lane.may_pass, rivals)):
            return
        if any(amount > quota.limit for quota, amount in draws):
            return
        if self._offers.ask(node, lane, pairing, displacing=True) or self._offers.is_awaited(node):
            for rival in rivals:
                self.release_draws(rival.file)
            self._draws_for[lane.file] = node, draws
            self._quotas.keep(lane, draws)

    def room(self, node: NodeView, lane: Lane, pairing: Pairing) -> int:
        """How many of the lane's jobs may start on the node now."""
        room, kept = times_it_fits(pairing.needs, node.free), node.reservation
        if not room or kept is None or self.may_take_over(node, lane, pairing):
            return room
        if not pairing.needs["cpus"]:  # A local job, which takes no slot.
            return room
        if kept.displacing:
            return 0
        gives_way = lane.line.tier is Tier.PREEMPTIBLE and kept.lane.line.tier is not lane.line.tier
        if gives_way and lane.template.job.rerun and not times_it_fits(kept.needs, node.free):
            return room
        limit_s = lane.template.job.time_limit_s
        if limit_s and self._present.now_ms + limit_s * 1000 <= kept.needed_at_ms < inf:
            return room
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
        if not self._quotas.room(lane, cramped[0][1].draws):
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
            self._vacate(node)
        if (
            self.heirs
            and (heir := self.heirs.get(node))
            and heir.lane.file == reservation.lane.file
        ):
            del self.heirs[node]
        node.reservation, reservation.is_tight = reservation, _is_tight(node, reservation)
        self.nodes_for.setdefault(reservation.lane.file, {})[node] = reservation

    def started(self, node: NodeView, lane: Lane, count: int) -> None:
        self.release_draws(lane.file)
        if (kept := node.reservation) and kept.lane.file == lane.file:
            kept.displacing -= count
            if kept.displacing <= 0:
                self.release(node)

    def release(self, node: NodeView) -> None:
        self._vacate(node)
        if heir := self.heirs.get(node):
            self.reserve(node, heir)

    def give_up(self, node: NodeView, file: File) -> None:
        if (heir := self.heirs.get(node)) and heir.lane.file == file:
            del self.heirs[node]
        if node.reservation and node.reservation.lane.file == file:
            self.release(node)

    def _vacate(self, node: NodeView) -> None:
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

    def release_draws(self, file: File) -> None:
        if kept := self._draws_for.pop(file, None):
            self._quotas.keep(None, kept[1])

    def _review(self, node: NodeView, kept: Reservation, head: Lane | None) -> None:
        if head and self._could_start(node, head):
            if pairing := node.pairings.get(head.shape.id):
                kept.renew(head, pairing)
            if self._quotas.room(head, kept.draws):
                if not (node.stopping or times_it_fits(kept.needs, node.free)):
                    kept.displacing = 0
                kept.is_tight = _is_tight(node, kept)
                return
        self.release(node)
        if head:
            self._backlog.changed.add(head.shape)  # Another node may have to make room instead.

    def _could_start(self, node: NodeView, lane: Lane) -> bool:
        """New settings or a new ad void the pairing, and are no reason to start again."""
        if not node.serves or is_barred(node, lane):
            return False
        try:
            pairing = self._matcher.pairing(node, lane)
        except OverBudgetError as error:
            self._roster.set_alarm(node, error.until_ms)
            return True
        if pairing and pairing.stance is not Stance.VOLUNTEERED:
            self._offers.ask(node, lane, pairing, displacing=True)
        return pairing is not None


def _is_tight(node: NodeView, kept: Reservation) -> bool:
    lane = kept.lane
    if node.is_ranked or lane.line.tier is Tier.PREEMPTIBLE or lane.template.job.parallel:
        return False
    return not backfill.surplus(node, kept.needs, {"cpus": 1})
