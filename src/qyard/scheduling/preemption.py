"""Stopping jobs to make room for ones that the node ranks higher, or that are not preemptible."""

from collections.abc import Callable, Iterable

from qyard.scheduling.assignments import Assignments
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.gangs import Gangs
from qyard.scheduling.lineup import Lane, Line, Tier
from qyard.scheduling.matcher import Matcher
from qyard.scheduling.node_view import NodeView, Pairing, Reservation
from qyard.scheduling.offers import Offers
from qyard.scheduling.prey import choose_victims, prey_among
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.reservations import Reservations
from qyard.scheduling.roster import Roster


class Preemption:
    def __init__(
        self,
        roster: Roster,
        matcher: Matcher,
        offers: Offers,
        quotas: Quotas,
        reservations: Reservations,
        assignments: Assignments,
        gangs: Gangs,
    ) -> None:
        self._roster, self._matcher, self._offers, self._quotas = roster, matcher, offers, quotas
        self._reservations, self._assignments, self._gangs = reservations, assignments, gangs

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
            prey = prey_among(node, ranks, lane, pairing)
            if prey and (parallel := lane.template.job.parallel):
                self._gangs.enter(lane, parallel)
                continue
            if not prey or not (wanted := self._unprovided(node, lane, pairing)):
                continue
            victims, count = choose_victims(prey, pairing.needs, node.free, wanted)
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
