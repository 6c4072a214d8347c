"""An offer against each of a site's nodes. The sites below it are asked in their turn."""

from collections.abc import Generator, Sequence
from math import inf

from qyard.classad import Ad, as_rank, parse_expr
from qyard.hosting.terms import Answer
from qyard.model import messages
from qyard.model.records import SubmissionRecord
from qyard.model.resources import times_it_fits
from qyard.model.spec import JobSpec, Part, Submission
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.diagnosis import JOB, Diagnosis
from qyard.scheduling.manager import Manager
from qyard.scheduling.matcher import without
from qyard.scheduling.node_view import NodeView
from qyard.volunteering.policy import reads_withheld

SITES_ANSWER_WITHIN_MS = 700
MAX_CAUSES = 3

_RANK = parse_expr("MY.Rank")


class Appraisal:
    def __init__(
        self, pool: Manager, job: Ad, sketch: JobSpec, nodes: Sequence[NodeView], now_ms: int
    ) -> None:
        owner = str(job["Owner"])
        nodes = [node for node in nodes if not node.is_site or node.only_owner in ("", owner)]
        self.awaited = {node.session: node.name for node in nodes if node.is_site}
        self.due_ms = now_ms + SITES_ANSWER_WITHIN_MS
        self._pool, self._job, self._sketch = pool, job, sketch
        self._answers: list[Answer] = []
        self._work: Generator[None] | None = self._examine([n for n in nodes if not n.is_site])

    @property
    def is_at_work(self) -> bool:
        return self._work is not None

    def advance(self) -> None:
        """By one evaluation."""
        if self._work and next(self._work, self) is self:
            self._work = None

    def hear(self, session: int, answer: messages.Volunteer | messages.Decline) -> None:
        if (name := self.awaited.pop(session, None)) is None:
            return
        if isinstance(answer, messages.Volunteer):
            self._answers.append(Answer(answer.count, answer.rank))
        else:
            passing = (answer.retry_ms is not None, answer.wants_detail)
            self._answers.append(Answer(0, 0, f"{name}: {answer.reason}", *passing))

    def conclude(self) -> Answer:
        silent = (f"{name} does not answer" for name in self.awaited.values())
        answers = [*self._answers, *(Answer(reason=one, may_change=True) for one in silent)]
        if any(answer.wants_detail for answer in answers):
            return Answer(wants_detail=True)
        may_change = any(answer.may_change for answer in answers)
        if not (count := sum(answer.count for answer in answers)):
            reasons = [answer.reason for answer in answers][:MAX_CAUSES]
            return Answer(reason="; ".join(reasons) or "it has no nodes", may_change=may_change)
        account, guest = self._pool.accounts[str(self._job["Owner"])], self._job["UpstreamOwner"]
        for quota, amount in self._pool.quotas.draws(account, self._sketch.requests, str(guest)):
            if not (count := min(count, quota.limit // amount)):
                return Answer(reason=f"it allows {quota.limit / quota.unit:g} {quota.what} at most")
        rank = max(answer.rank for answer in answers if answer.count)
        return Answer(count, rank, may_change=may_change)

    def _examine(self, nodes: list[NodeView]) -> Generator[None]:
        if not nodes:
            return
        record = SubmissionRecord(0, str(self._job["Owner"]), 0, Submission((Part(self._sketch),)))
        diagnosis = Diagnosis(self._pool, Cluster(record), 0, self._job)
        count, rank = 0, -inf
        for node in nodes:
            yield from diagnosis.examine(node)
            diagnosis.read_of_job |= node.read_while_running
            if not diagnosis.refusals[node]:
                needs = without(diagnosis.takes[node], diagnosis.pool_resources)
                fitting = times_it_fits(needs, node.profile.resources)
                count += min(fitting, 1) if self._sketch.exclusive else fitting
                rank = max(rank, as_rank(diagnosis.trace(_RANK, JOB, node).value))
        refused = (node for node, refusals in diagnosis.refusals.items() if refusals)
        may_change = any(map(diagnosis.could_ever_run_on, refused))
        causes = ", ".join(diagnosis.causes()[:MAX_CAUSES]) or "not at the moment"
        reason = f"none of its nodes would do: {causes}"
        wants_detail = reads_withheld(self._job, diagnosis.read_of_job)
        self._answers.insert(0, Answer(count, rank, reason, may_change, wants_detail))
