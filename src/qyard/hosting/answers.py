"""A site's answers to offers. They are worked out a little at a time, and remembered."""

from collections.abc import Callable, Iterator
from itertools import count

from msgspec import Struct

from qyard.classad import ParseError, parse_ad
from qyard.hosting.appraisal import Appraisal
from qyard.hosting.terms import Answer, Hospitality
from qyard.model import messages
from qyard.model.errors import InputError
from qyard.model.matching import CLOCK_RECHECK_MS
from qyard.model.orders import FOREVER_MS
from qyard.model.spec import JobSpec, Part, Submission
from qyard.model.validation import check_submission
from qyard.scheduling.effects import Send
from qyard.scheduling.manager import Manager
from qyard.scheduling.node_view import NodeView

EVALUATIONS_PER_TICK = 100
MAX_APPRAISALS = 16  # At once. Further offers are repeated by their sender.
MAX_ANSWERS = 1_024
REST_MS = 30_000


class _Open(Struct):
    key: str
    shapes: set[int]  # Under which it was offered.
    appraisal: Appraisal


class Answers:
    def __init__(self, pool: Manager, send: Callable[[Send], None]) -> None:
        self._pool, self._send = pool, send
        self._known: dict[str, tuple[Answer, int]] = {}  # And until when.
        self._resting: dict[str, tuple[str, int]] = {}  # By ad: why, and until when.
        self._open: dict[int, _Open] = {}
        self._numbers = count(-1, -1)  # For the sites below. No shape has one of these.

    def forget(self) -> None:
        self._known.clear()
        self._open.clear()

    def rest(self, ad: str, reason: str, now_ms: int) -> None:
        """Such jobs are declined for a while."""
        self._resting = {key: one for key, one in self._resting.items() if now_ms < one[1]}
        self._resting[ad] = reason, now_ms + REST_MS

    def end_rests(self) -> None:
        self._resting.clear()

    def wake_at_ms(self) -> int:
        appraisals = (one.appraisal for one in self._open.values())
        times = (one.due_ms if one.awaited and not one.is_at_work else 0 for one in appraisals)
        return min(times, default=FOREVER_MS)

    def ask(
        self, offer: messages.Offer, terms: Hospitality, nodes: list[NodeView], now_ms: int
    ) -> Answer | None:
        """None if the answer is to come from `advance`."""
        reason, until_ms = self._resting.get(offer.ad, ("", 0))
        if now_ms < until_ms:
            return Answer(reason=reason, may_change=True)
        answer, until_ms = self._known.get(key := f"{offer.ad} {offer.sketch}", (None, 0))
        if now_ms < until_ms:
            return answer
        try:
            job, sketch = parse_ad(offer.ad), offer.sketch or JobSpec((), "")
            check_submission(Submission((Part(sketch),)))
        except (ParseError, InputError):
            return Answer(reason="it cannot read the offer")
        if refusal := terms.refusal(job, self._pool.matcher.memo, self._pool.present.wall_s):
            return refusal
        if same := next((one for one in self._open.values() if one.key == key), None):
            same.shapes.add(offer.shape)
        elif len(self._open) < MAX_APPRAISALS:
            job, number = terms.as_guest(job), next(self._numbers)
            appraisal = Appraisal(self._pool, job, sketch, nodes, now_ms)
            self._open[number] = _Open(key, {offer.shape}, appraisal)
            passed_on = messages.Offer(number, str(job), offer.requests, 1, sketch=sketch)
            for session in filter(None, appraisal.awaited):
                self._send(Send(session, passed_on))
        return None

    def hear(self, session: int, answer: messages.Volunteer | messages.Decline) -> None:
        if asked := self._open.get(answer.shape):
            asked.appraisal.hear(session, answer)

    def advance(self, now_ms: int) -> Iterator[tuple[int, Answer]]:
        for number, asked in list(self._open.items()):
            appraisal = asked.appraisal
            for _ in range(EVALUATIONS_PER_TICK // len(self._open)):
                appraisal.advance()
            if appraisal.is_at_work or (appraisal.awaited and now_ms < appraisal.due_ms):
                continue
            del self._open[number]
            answer = appraisal.conclude()
            if len(self._known) >= MAX_ANSWERS:
                self._known.clear()
            until_ms = now_ms + CLOCK_RECHECK_MS if answer.may_change else FOREVER_MS
            self._known[asked.key] = answer, until_ms
            yield from ((shape, answer) for shape in asked.shapes)
