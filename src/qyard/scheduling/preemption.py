"""Stopping jobs to make room for ones that the node ranks higher, or that are not preemptible."""

from collections.abc import Callable, Iterable

from qyard.model.resources import Amounts, give_back, take, times_it_fits
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.lineup import Lane, Line, Tier
from qyard.scheduling.matcher import Matcher
from qyard.scheduling.node_view import NodeView, OpenAttempt, Pairing, Reservation
from qyard.scheduling.offers import Offers
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.reservations import Reservations
from qyard.scheduling.roster import Roster


def is_exposed(node: NodeView) -> bool:
    """Whether anything on it could be made to give way."""
    return any(node.rank_preempts or lane.line.tier is Tier.PREEMPTIBLE for lane in node.by_lane)


class Preemption:
    def __init__(
        self,
        roster: Roster,
        matcher: Matcher,
        offers: Offers,
        quotas: Quotas,
        reservations: Reservations,
        assignments: Assignments,
    ) -> None:
        self._roster, self._matcher, self._offers, self._quotas = roster, matcher, offers, quotas
        self._reservations, self._assignments = reservations, assignments

    def consider(
        self, node: NodeView, lines: Iterable[Line], may_go_elsewhere: Callable[[Lane], bool]
    ) -> Lane | None:
        """Makes room for the first lane that may have it. Returns it if the node must be asked."""
        lines = [line for line in lines if node.is_ranked or line.tier is not Tier.PREEMPTIBLE]
        try:
            return self._consider(node, lines, may_go_elsewhere) if lines else None
        except OverBudgetError as error:
            self._roster.set_alarm(node, error.until_ms)
            return None

    def _consider(
        self, node: NodeView, lines: list[Line], may_go_elsewhere: Callable[[Lane], bool]
    ) -> Lane | None:
        ranks = {opened: self._matcher.rank_of(node, opened) for opened in node.occupants()}
        if not ranks or self._offers.is_awaited(node):
            return None
        lowest = min(ranks.values())
        has_preemptible = any(lane.line.tier is Tier.PREEMPTIBLE for lane in node.by_lane)
        for lane, pairing in self._matcher.in_turn(node, lines):
            if pairing.node_rank < lowest or (pairing.node_rank == lowest and not has_preemptible):
                break
            if not self._reservations.may_take_over(node, lane, pairing):
                continue
            prey = [opened for opened in ranks if _yields(node, opened, ranks, lane, pairing)]
            if not prey or not (wanted := self._unprovided(node, lane, pairing)):
                continue
            prey += (o for o in ranks if o.attempt.serial in node.stopping and o not in prey)
            prey.sort(key=lambda opened: _loss(node, opened, ranks[opened]))
            victims, count = _choose(prey, pairing.needs, node.free, wanted)
            if not victims or may_go_elsewhere(lane):
                continue
            if not self._offers.ask(node, lane, pairing, displacing=True):
                return lane if self._offers.is_awaited(node) else None
            self._reservations.reserve(node, Reservation(lane, pairing, displacing=count))
            self._assignments.preempt(victims)
            break
        return None

    def _unprovided(self, node: NodeView, lane: Lane, pairing: Pairing) -> int:
        """How many jobs of the lane's file could start, and have no room coming on other nodes."""
        kept = self._reservations.nodes_for.get(lane.file, {})
        coming = sum(one.displacing for other, one in kept.items() if other is not node)
        waiting = lane.line.available_in_file(lane, coming + node.profile.resources["cpus"])
        return max(0, min(waiting, self._quotas.room(lane, pairing.draws)) - coming)


def _yields(
    node: NodeView,
    opened: OpenAttempt,
    ranks: dict[OpenAttempt, float],
    lane: Lane,
    pairing: Pairing,
) -> bool:
    if opened.lane.line.tier is Tier.PREEMPTIBLE and lane.line.tier is not Tier.PREEMPTIBLE:
        return pairing.node_rank >= ranks[opened]
    is_outranked = pairing.node_rank > ranks[opened] and lane.shape is not opened.lane.shape
    return node.rank_preempts and is_outranked


def _loss(node: NodeView, opened: OpenAttempt, rank: float) -> tuple[float, ...]:
    """Those whose stopping costs least come first."""
    serial, lane = opened.attempt.serial, opened.lane
    is_at_work = (serial not in node.stopping, serial not in node.unstarted)
    return *is_at_work, rank, -lane.line.tier, not lane.template.job.rerun, -serial


def _choose(
    prey: list[OpenAttempt], needs: Amounts, free: Amounts, wanted: int
) -> tuple[list[OpenAttempt], int]:
    """The attempts to stop, and how many jobs will then fit."""
    room = dict(free)
    for opened in prey:
        give_back(room, opened.claim)
    count = min(wanted, times_it_fits(needs, room))
    victims = []
    for opened in reversed(prey if count else []):
        take(room, opened.claim)
        if times_it_fits(needs, room) < count:
            give_back(room, opened.claim)
            victims.append(opened)
    return victims, count
