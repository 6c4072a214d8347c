"""How many jobs a site is given, and when those that wait there are taken back."""

import contextlib
from collections.abc import Callable, Iterable
from itertools import islice
from math import inf

from qyard.model.messages import SiteTerms
from qyard.model.resources import times_it_fits
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.lineup import Lane, Line
from qyard.scheduling.matcher import Matcher, is_barred
from qyard.scheduling.node_view import NodeView, OpenAttempt, Pairing, Stance
from qyard.scheduling.offers import Offers
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.roster import Roster

AHEAD_MS = 1_000  # How much work each slot may have waiting.
MAX_AHEAD_PER_SLOT = 8
BRIEF_MS = 4_000  # Up to this, one job waits even at a site of one slot.
MAX_LANES_TRIED = 20
MAX_SCOUTS = 4  # Kinds of job that wait at a full site, for a turn in its fair share.
MOVE_AFTER_MS = 2_000  # If there is room elsewhere.
LONGEST_PATIENCE_MS = 3_600_000


def vacancies(
    site: NodeView, lane: Lane, pairing: Pairing, stretch: float = 1, *, if_idle: bool = False
) -> int:
    """How many more of the lane's jobs it could run at once, were its limits so much wider."""
    terms, cpus = site.profile.site or SiteTerms(), pairing.needs["cpus"]
    alike = jobs = owners_jobs = owners_cpus = 0
    for other, count in site.by_lane.items():
        jobs, alike = jobs + count, alike + count * (other.shape is lane.shape)
        if other.template.owner == lane.template.owner:
            owners_jobs += count
            owners_cpus += count * other.shape.requests["cpus"]
    open_cpus = site.profile.resources.get("cpus", 0) - site.own_cpus
    limits = (
        (None if if_idle else open_cpus, open_cpus - site.free.get("cpus", 0), cpus),
        (pairing.count if pairing.stance is Stance.VOLUNTEERED else None, alike, 1),
        (terms.max_running, jobs, 1),
        (terms.max_running_per_user, owners_jobs, 1),
        (terms.max_cpus_per_user, owners_cpus, cpus),
    )
    rooms = ((most * stretch - used) / each for most, used, each in limits if most is not None)
    return max(0, int(min(rooms, default=1)))


def _depth(lane: Lane, pairing: Pairing) -> float:
    """How many jobs may wait for each slot, so that it does not wait for a round trip."""
    run_ms = lane.cluster.pace.run_ms or inf
    just_over_one_job = 1.01 / max(1, pairing.count) if run_ms <= BRIEF_MS else 0
    return min(max(AHEAD_MS / run_ms, just_over_one_job), MAX_AHEAD_PER_SLOT)


class Postings:
    def __init__(
        self,
        roster: Roster,
        matcher: Matcher,
        quotas: Quotas,
        offers: Offers,
        assignments: Assignments,
    ) -> None:
        self._roster, self._matcher, self._quotas = roster, matcher, quotas
        self._offers, self._assignments, self._present = offers, assignments, matcher.present

    def send_ahead(
        self, site: NodeView, lines: Iterable[Line], may_go_elsewhere: Callable[[Lane], bool]
    ) -> None:
        """Once all free room is filled: sends what is to wait at the site."""
        while found := self._next_in_turn(site, lines, may_go_elsewhere):
            lane, pairing, count = found
            if not self._offers.ask(site, lane, pairing, displacing=True):
                return
            has_rivals = any(line is not lane.line for line in lines)
            self._assignments.assign(site, lane, pairing, 1 if has_rivals else count, ahead=True)

    def take_back(self, site: NodeView) -> None:
        """Each time that a shape comes back, the next of its jobs may wait twice as long."""
        now_ms, patience_ms = self._present.now_ms, self._present.rules.site_patience_ms
        waiting: dict[int, list[OpenAttempt]] = {}
        for opened in site.unstarted.values():
            if not opened.revoked:
                waiting.setdefault(opened.lane.shape.id, []).append(opened)
        for shape, attempts in waiting.items():
            for is_moving in (False, True):
                first_ms = min(patience_ms, MOVE_AFTER_MS if is_moving else inf)
                doubled_ms = first_ms * 2 ** min(site.recalls[shape, is_moving], 32)
                limit_ms = min(doubled_ms, max(patience_ms, LONGEST_PATIENCE_MS))
                late = [one for one in attempts if now_ms - one.sent_ms >= limit_ms]
                if late and (not is_moving or self._has_room_elsewhere(site, late[0].lane)):
                    site.recalls[shape, is_moving] += 1
                    self._assignments.revoke(site, late)
                    for opened in late:
                        opened.lane.cluster.pace.forget()  # They are not so short after all.
                    break

    def _next_in_turn(
        self, site: NodeView, lines: Iterable[Line], may_go_elsewhere: Callable[[Lane], bool]
    ) -> tuple[Lane, Pairing, int] | None:
        waiting = {opened.lane.shape for opened in site.unstarted.values()}
        is_first = True
        for lane, pairing in islice(self._matcher.in_turn(site, lines), MAX_LANES_TRIED):
            wanted = min(lane.available(), self._quotas.room(lane, pairing.draws))
            # A job that may not run twice would fail if the site vanished while it only waited.
            if wanted <= 0 or not lane.template.job.rerun or may_go_elsewhere(lane):
                continue
            count = vacancies(site, lane, pairing, 1 + _depth(lane, pairing))
            if not count and is_first and vacancies(site, lane, pairing, if_idle=True):
                is_first = False
                count = int(lane.shape not in waiting and len(waiting) < MAX_SCOUTS)
            if count:
                return lane, pairing, min(count, wanted)
        return None

    def _has_room_elsewhere(self, site: NodeView, lane: Lane) -> bool:
        with contextlib.suppress(OverBudgetError):
            for node in self._roster.sessions.values():
                if node is site or not node.serves or node.free.get("cpus", 0) <= 0:
                    continue
                if is_barred(node, lane) or not (pairing := self._matcher.pairing(node, lane)):
                    continue
                if node.is_site and vacancies(node, lane, pairing):
                    return True
                if not node.is_site and times_it_fits(pairing.needs, node.free):
                    return True
        return False
