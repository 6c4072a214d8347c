"""Which of a node's attempts may be stopped for a waiting job, and which of those must be."""

from qyard.model.resources import Amounts, give_back, take, times_it_fits
from qyard.scheduling.lineup import Lane, Tier
from qyard.scheduling.matcher import Matcher
from qyard.scheduling.node_view import NodeView, OpenAttempt, Pairing


def is_exposed(node: NodeView) -> bool:
    """Whether anything on it could be made to give way."""
    if node.is_site:  # It decides that itself.
        return False
    return any(node.rank_preempts or lane.line.tier is Tier.PREEMPTIBLE for lane in node.by_lane)


def prey_on(node: NodeView, matcher: Matcher, lane: Lane, pairing: Pairing) -> list[OpenAttempt]:
    ranks = {opened: matcher.rank_of(node, opened) for opened in node.occupants()}
    return prey_among(node, ranks, lane, pairing)


def prey_among(
    node: NodeView, ranks: dict[OpenAttempt, float], lane: Lane, pairing: Pairing
) -> list[OpenAttempt]:
    """If any must give way, those that are stopping anyway count too."""
    if prey := [opened for opened in ranks if _yields(node, opened, ranks, lane, pairing)]:
        prey += (o for o in ranks if o.serial in node.stopping and o not in prey)
    return sorted(prey, key=lambda opened: _loss(node, opened, ranks[opened]))


def room_without(prey: list[OpenAttempt], free: Amounts) -> dict[str, int]:
    room = dict(free)
    for opened in prey:
        give_back(room, opened.claim)
    return room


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
    serial, lane = opened.serial, opened.lane
    is_at_work = (serial not in node.stopping, serial not in node.unstarted)
    return *is_at_work, rank, -lane.line.tier, not lane.template.job.rerun, -serial


def choose_victims(
    prey: list[OpenAttempt], needs: Amounts, free: Amounts, wanted: int
) -> tuple[list[OpenAttempt], int]:
    """The attempts to stop, and how many jobs will then fit."""
    room = room_without(prey, free)
    count = min(wanted, times_it_fits(needs, room))
    victims = []
    for opened in reversed(prey if count else []):
        take(room, opened.claim)
        if times_it_fits(needs, room) < count:
            give_back(room, opened.claim)
            victims.append(opened)
    return victims, count
