"""Asking nodes whether they would take a shape, and hearing their answers."""

from math import ceil

from qyard.classad import as_rank
from qyard.model import messages
from qyard.model.matching import REQUIRE_GPUS
from qyard.model.orders import FOREVER_MS
from qyard.model.spec import JobSpec
from qyard.model.transfer import Transfer
from qyard.scheduling.accounts import Account
from qyard.scheduling.charges import pledge_of
from qyard.scheduling.lineup import Lane, Shape
from qyard.scheduling.matcher import without
from qyard.scheduling.node_view import NodeView, Pairing, Stance
from qyard.scheduling.roster import Roster
from qyard.scheduling.rules import Present, Rules

OFFER_PATIENCE_MS = 200
SITE_PATIENCE_MS = 1_000
LONGEST_OFFER_REPEAT_MS = 5_000
LONGEST_LAG_MS = 4_000
MAX_REASON_CHARS = 1_000
# A job given to a dead node waits out the lease, so a node that has been quiet is asked first.
ASK_AGAIN_AFTER_QUIET_MS = 2_000


class Offers:
    def __init__(self, present: Present, roster: Roster) -> None:
        self._present, self._roster = present, roster
        self._promises: list[tuple[NodeView, Account, int]] = []

    def is_awaited(self, node: NodeView) -> bool:
        """Whether its room is being kept until it answers."""
        return self._present.now_ms < node.answer_due_ms

    def is_left_alone(self, node: NodeView) -> bool:
        """Among many, one that has not answered in time is not asked about job after job."""
        if not node.unanswered or self.is_awaited(node) or not self._is_in_crowd(node):
            return False
        pause_ms = min(OFFER_PATIENCE_MS << min(2 * node.unanswered, 8), LONGEST_OFFER_REPEAT_MS)
        if is_early := self._present.now_ms < node.answer_due_ms + pause_ms:
            self._roster.set_alarm(node, node.answer_due_ms + pause_ms)
        return is_early

    def stands(self, node: NodeView, pairing: Pairing) -> bool:
        quiet_ms = self._present.now_ms - node.heard_ms
        is_quiet = quiet_ms > ASK_AGAIN_AFTER_QUIET_MS + self._present.lag_ms
        return pairing.stance is Stance.VOLUNTEERED and not is_quiet

    def ask(self, node: NodeView, lane: Lane, pairing: Pairing, *, displacing: bool) -> bool:
        """Whether the node can be given the lane's jobs now. If it has not said, it is asked."""
        now_ms, shape = self._present.now_ms, lane.shape
        if self.is_awaited(node):
            return False
        if self.stands(node, pairing):
            return True
        if pairing.stance is not Stance.OFFERED or now_ms >= pairing.until_ms:
            patience_ms = SITE_PATIENCE_MS if node.is_site else OFFER_PATIENCE_MS
            patience_ms += self._present.lag_ms
            # A site that is cut off keeps its session for a long time, and must delay nobody.
            is_mute = node.is_site and node.heard_ms < node.answer_due_ms - patience_ms
            if not is_mute and (not pairing.offers or self._is_in_crowd(node)):
                node.answer_due_ms, node.unanswered = now_ms + patience_ms, node.unanswered + 1
            delay_ms = min(patience_ms << min(pairing.offers, 8), LONGEST_OFFER_REPEAT_MS)
            pairing.asked_ms = pairing.asked_ms if pairing.offers else now_ms
            pairing.stance, pairing.until_ms = Stance.OFFERED, now_ms + delay_ms
            pairing.offers += 1
            terms = (pairing.needs, len(lane.waiting), displacing, node.version)
            job, rules = lane.template.job, self._present.rules
            sketch = sketch_of(job, shape, rules) if node.is_site else None
            self._roster.send(node, messages.Offer(shape.id, shape.text, *terms, sketch))
        self._roster.set_alarm(node, pairing.until_ms)
        return False

    def promise(self, node: NodeView, lane: Lane, pairing: Pairing) -> None:
        """While the node's answer is awaited, fair share counts one job as the lane's already."""
        account, pledge = lane.line.account, ceil(pledge_of(lane, pairing.rate))
        account.promise(pledge)
        self._promises.append((node, account, pledge))

    def end_promises(self) -> None:
        standing = []
        for node, account, pledge in self._promises:
            if self.is_awaited(node):
                standing.append((node, account, pledge))
            else:
                account.promise(-pledge)
        self._promises = standing

    def hear(self, node: NodeView, answer: messages.Volunteer | messages.Decline) -> None:
        pairing = node.pairings.get(answer.shape)
        if not self._roster.is_large:
            self._present.lag_ms = 0
        if answer.version != node.version or pairing is None:
            return
        if pairing.stance is Stance.OFFERED and self._is_in_crowd(node):
            self._note_delay(self._present.now_ms - pairing.asked_ms)
        if isinstance(answer, messages.Volunteer):
            if pairing.stance is not Stance.OFFERED:
                return
            pairing.stance, pairing.count = Stance.VOLUNTEERED, answer.count
            pairing.until_ms, pairing.offers = FOREVER_MS, 0
            if node.is_site:
                pairing.job_rank, pairing.reason = as_rank(answer.rank), ""
        else:
            retry_ms = answer.retry_ms
            pairing.stance, pairing.reason = Stance.PARKED, answer.reason[:MAX_REASON_CHARS]
            pairing.wants_detail |= answer.wants_detail
            pairing.until_ms = FOREVER_MS if retry_ms is None else self._present.now_ms + retry_ms
            self._roster.set_alarm(node, pairing.until_ms)
        node.answer_due_ms = node.unanswered = 0
        self._roster.changed[node] = self._roster.answered[node] = None

    def _is_in_crowd(self, node: NodeView) -> bool:
        return self._roster.is_large and not node.is_site

    def _note_delay(self, delay_ms: int) -> None:
        """Or a manager that falls behind would take its own delay for silence, and ask more."""
        lag_ms, wanted_ms = self._present.lag_ms, min(2 * delay_ms, LONGEST_LAG_MS)
        self._present.lag_ms += (wanted_ms - lag_ms) // (8 if wanted_ms > lag_ms else 64)


def sketch_of(job: JobSpec, shape: Shape, rules: Rules) -> JobSpec:
    return JobSpec(
        ("job",),
        "/",
        requests=without(job.requests, rules.resources),
        attrs={REQUIRE_GPUS: "true"} if shape.extras.chooses_gpus else {},
        exclusive=job.exclusive,
        transfer=Transfer(),
        formulas=job.formulas,
        references=job.references,
    )
