"""Short jobs wait on the node, so that its slots do not wait for the manager."""

import contextlib

from qyard.model.resources import GPU_REQUESTS, give_back, times_it_fits
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.gangs import Gangs
from qyard.scheduling.lineup import Lane
from qyard.scheduling.matcher import Matcher
from qyard.scheduling.node_view import NodeView, Pairing, Stance
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.reservations import Reservations

AHEAD_MS = 250  # How much work each slot may have waiting.
MAX_AHEAD_PER_SLOT = 64
MAX_AHEAD_PER_NODE = 1_024


def is_streaming(node: NodeView) -> bool:
    return any(map(_is_short, node.by_lane)) and not node.is_site


class Ahead:
    def __init__(
        self,
        backlog: Backlog,
        matcher: Matcher,
        quotas: Quotas,
        reservations: Reservations,
        assignments: Assignments,
        gangs: Gangs,
    ) -> None:
        self._backlog, self._matcher, self._quotas = backlog, matcher, quotas
        self._reservations, self._assignments, self._gangs = reservations, assignments, gangs

    def attend(self, node: NodeView) -> None:
        """Tops up what waits on the node, or takes it back if another job's turn has come."""
        short = [lane for lane in node.by_lane if _is_short(lane)]
        if (found := self._next_lane(node, short)) is None:
            return
        lane, pairing = found
        if lane.shape.extras.is_local:
            return
        if _is_short(lane) and any(lane.shape.requests == one.shape.requests for one in short):
            if node.reservation is None:
                self._top_up(node, lane, pairing, sum(node.by_lane[one] for one in short))
            if pairing.stance is Stance.VOLUNTEERED:
                return
        turn = (-pairing.node_rank, lane.line.standing(), lane.order)
        places = {one: (one.line.standing(), one.order) for one in node.by_lane}
        overtaken = (
            opened
            for opened in node.unstarted.values()
            if opened.ahead and turn < (-opened.rank, *places[opened.lane])
        )
        self._assignments.revoke(node, overtaken)

    def _next_lane(self, node: NodeView, short: list[Lane]) -> tuple[Lane, Pairing] | None:
        """The lane that would get the room that the short jobs leave."""
        for lane, pairing in self._matcher.in_turn(node, self._backlog.lines):
            if parallel := lane.template.job.parallel:
                with contextlib.suppress(OverBudgetError):
                    self._gangs.enter(lane, parallel)
                if node.reservation and node.reservation.lane is lane:
                    return lane, pairing
                continue
            if not self._quotas.room(lane, pairing.draws):
                continue
            if lane in short or self._reservations.wants_more(lane):
                return lane, pairing
            room = dict(node.free)
            for opened in node.occupants():
                give_back(room, opened.claim if opened.lane in short else {})
            if times_it_fits(pairing.needs, room):
                return lane, pairing
        return None

    def _top_up(self, node: NodeView, lane: Lane, pairing: Pairing, there: int) -> None:
        total = node.profile.resources
        slots = min(pairing.count, times_it_fits(pairing.needs, total))
        leaves_cpus = slots * pairing.needs["cpus"] < total["cpus"]
        has_rivals = len(self._backlog.lines) > 1 or len(lane.line.heads) > 1
        if pairing.stance is not Stance.VOLUNTEERED or (leaves_cpus and has_rivals):
            return  # Waiting attempts count against the node's room, and would keep others out.
        per_slot = min(int(AHEAD_MS / (lane.cluster.pace.run_ms or AHEAD_MS)), MAX_AHEAD_PER_SLOT)
        limit = slots + min(slots * per_slot, MAX_AHEAD_PER_NODE)
        room = min(limit - there, self._quotas.room(lane, pairing.draws))
        head: Lane | None = lane
        while head and (count := min(room, head.available())) > 0:
            self._assignments.assign(node, head, pairing, count, ahead=True)
            room, head = room - count, _next_of_its_series(head)


def _is_short(lane: Lane) -> bool:
    job, run_ms = lane.template.job, lane.cluster.pace.run_ms
    # A job that may not run twice would fail if its node vanished while it only waited there.
    if run_ms is None or run_ms > AHEAD_MS or not job.rerun or job.parallel:
        return False
    if job.formulas or job.universe:  # What it takes differs from node to node.
        return False
    return not any(map(job.requests.get, GPU_REQUESTS))  # Which GPU will be free is not known.


def _next_of_its_series(lane: Lane) -> Lane | None:
    """Unless another of its owner's jobs comes between."""
    head = lane.line.heads[0] if lane.line.heads and not lane.waiting else None
    is_alike = head and head.file == lane.file and head.cluster.pace is lane.cluster.pace
    return head if head and is_alike and _is_short(head) else None
