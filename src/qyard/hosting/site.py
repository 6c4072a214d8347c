"""A site's core: a node's, which asks its own pool in place of a policy and of qe.

Its shell commits its records, and those of the pool's core, before it sends what follows them.
"""

from collections.abc import Iterable, Sequence
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from qyard.classad import ParseError
from qyard.hosting import guests
from qyard.hosting.answers import Answers
from qyard.hosting.capacity import Capacity
from qyard.hosting.lodging import lodge
from qyard.hosting.terms import Answer, Hospitality
from qyard.model import messages, orders
from qyard.model.attempts import Attempt, Result, Template, Use
from qyard.model.errors import InputError
from qyard.model.matching import CLOCK_RECHECK_MS
from qyard.model.records import (
    GuestRecord,
    JobRecord,
    Origin,
    ResultRecord,
    StatesRecord,
    SubmissionRecord,
)
from qyard.model.states import Outcome
from qyard.scheduling import effects, manager
from qyard.scheduling.history import offered_ad
from qyard.volunteering import node
from qyard.volunteering.policy import Verdict

MAX_GUESTS_PER_CPU, MAX_FURTHER_GUESTS = 10, 64  # Well above what an upstream sends.


class Observed(Struct, frozen=True):
    """A step of the pool's own core."""

    event: manager.Event
    effects: Sequence[effects.Effect]


class Fetched(Struct, frozen=True):
    serial: int
    record: SubmissionRecord


class Unfetched(Struct, frozen=True):
    result: Result


class Cramped(Struct, frozen=True):
    """The spool has no room for the guest's files. That is no fault of the job's."""

    serial: int
    record: SubmissionRecord
    reason: str


class Expelled(Struct, frozen=True):
    """The upstream will not have the site again."""

    reason: str


Event = node.Event | Hospitality | Observed | Fetched | Unfetched | Cramped | Expelled
Effect = node.Effect | guests.Effect | effects.Send


class Site(node.Node):
    first_repeat_ms = 500
    # Each hello voids the last, so it must outlast a far round trip. But a whole site is waiting.
    patience_ms = (1_000, 2_000)

    def __init__(
        self,
        pool: manager.Manager,
        terms: Hospitality,
        stored: Iterable[GuestRecord],
        lease_until_ms: int,
        sites: tuple[str, ...],
        rng: Random,
    ) -> None:
        self._pool, self._terms, self._deeds = pool, terms, list[Effect]()
        self.guests = guests.Guests(pool, stored, lease_until_ms, self._deeds.append)
        self._capacity, self._answers = Capacity(pool), Answers(pool, self._deeds.append)
        self._now_ms = self._rested_ms = 0
        self._is_stale = True
        self._unreviewed = list(self.guests.by_serial.values())
        self._first_sites = sites[:-1]
        profile, readings = self._capacity.survey(terms, pool.present.now_ms)
        # The store has all that was ever started, so each life is the same incarnation.
        super().__init__(profile, self.guests.inventory(terms.mark), rng, readings)
        self.guests.tell = self._take_news

    def advance(self, event: Event, now_ms: int) -> list[Effect]:
        self._now_ms = now_ms
        if isinstance(event, Observed):  # Before all else, since the pool has already moved.
            self._observe(event)
        self.guests.enforce_lease(now_ms)  # Before a late renewal can revive anything.
        while self._unreviewed:
            self.guests.review(self._unreviewed.pop())
        match event:
            case Hospitality():
                self._answers.end_rests()
                self._terms, self._rested_ms, self._is_stale = event, 0, True
                self._locate(self.sites[:-1] if self.sites else self._first_sites)
                self._survey()
            case Fetched(serial, record):
                self.guests.admit(serial, record)
            case Unfetched(result):
                self.guests.turn_away(result)
            case Cramped(serial, SubmissionRecord(origin=Origin() as origin), reason):
                self._answers.rest(origin.shape_ad, reason, now_ms)
                self._capacity.is_cramped = self._is_stale = True
                self.guests.turn_away(Result(serial, Outcome.RETURNED))
            case Expelled(reason):
                self.guests.evict_all(reason)
            case node.Ticked():
                self._survey()
                for shape, answer in self._answers.advance(now_ms):
                    self._reply(shape, answer)
                self._relay(event)
            case _ if not isinstance(event, Observed | Cramped):
                self._is_stale |= isinstance(event, messages.Renewal)  # Nodes may have gone silent.
                self._relay(event)
        while self._effects:  # What news of the guests has left there.
            self._carry_out(self._effects.pop(0))
        deeds = self._deeds.copy()
        self._deeds.clear()
        return deeds

    def wake_at_ms(self) -> int:
        survey_ms = self._rested_ms if self._is_stale else orders.FOREVER_MS
        lease_ms = self.guests.wake_at_ms()
        return min(super().wake_at_ms(), self._answers.wake_at_ms(), survey_ms, lease_ms)

    def _relay(self, event: node.Event) -> None:
        for effect in self.step(event, self._now_ms):
            self._carry_out(effect)

    def _carry_out(self, effect: node.Effect) -> None:
        match effect:
            case orders.Lease(until_ms, above_until_ms):
                self.guests.renew(until_ms, above_until_ms, self._now_ms)
            case orders.Start(attempts, templates):
                by_id = {template.id: template for template in templates}
                for attempt in attempts:
                    self._receive(attempt, by_id[attempt.template])
            case orders.Recall(serials, even_running, fate):
                self.guests.recall(serials, even_running=even_running, fate=fate)
            case orders.Turns(turns):
                self.guests.turn(turns)
            case orders.Forget(serials):
                self.guests.forget(serials)
            case _:
                self._deeds.append(effect)

    def _take_news(self, progress: orders.Progress) -> None:
        self._hear_agent(progress, self._now_ms)

    def _receive(self, attempt: Attempt, template: Template) -> None:
        try:
            record = lodge(attempt, template, self._terms, int(self._wall_s))
        except InputError as error:
            message = f"its site cannot take it: {error.cause}"
            result = Result(attempt.serial, Outcome.CANNOT_START, message=message)
            self._take_news(orders.Progress((), (result,)))
        else:
            self.guests.arrive(attempt.serial, record)

    def _observe(self, step: Observed) -> None:
        self._is_stale |= bool(step.effects)
        moved: dict[guests.Guest, Result | None] = {}
        for record in step.effects if self.guests.by_cluster else ():
            if isinstance(record, JobRecord | StatesRecord | ResultRecord) and (
                guest := self.guests.by_cluster.get(record.cluster)
            ):
                moved[guest] = (
                    record.result if isinstance(record, ResultRecord) else moved.get(guest)
                )
        match step.event:
            case manager.Heard(session, messages.Volunteer() | messages.Decline() as answer):
                self._answers.hear(session, answer)
            case manager.Heard(session, messages.Usage(uses)):
                self._pass_up(session, uses)
            case manager.Heard(_, messages.Heartbeat()) | manager.Commanded():
                moved = dict.fromkeys(self.guests.turning) | moved
        for guest, result in moved.items():
            self.guests.review(guest, result)

    def _pass_up(self, session: int, uses: Iterable[Use]) -> None:
        sender, passed = self._pool.roster.sessions.get(session), []
        for use in uses:
            opened = sender.attempts.get(use.serial) if sender else None
            if opened and (guest := self.guests.by_cluster.get(opened.lane.cluster.id)):
                passed.append(replace(use, serial=guest.serial))
        if passed and self.link.answered:
            self._deeds.append(messages.Usage(tuple(passed)))

    def _survey(self) -> None:
        if not self._is_stale or self._now_ms < self._rested_ms:
            return
        epoch = self._capacity.epoch
        profile, readings = self._capacity.survey(self._terms, self._now_ms)
        self._is_stale, self._rested_ms = False, self._now_ms + self._capacity.rest_ms
        if epoch != self._capacity.epoch:
            self._answers.forget()
        if readings != self._readings:
            self.link.announce()
        self._relay(node.Reconfigured(profile))
        self._relay(node.Measured(readings))

    def _locate(self, sites: tuple[str, ...]) -> None:
        name = self._terms.name
        own = (*(above for above in sites if above != name), name) if name else ()
        if own != self.sites:
            self._deeds.append(manager.Located(own))
        super()._locate(own)

    def _answer(self, offer: messages.Offer, now_ms: int) -> None:
        if answer := self._answers.ask(offer, self._terms, self._capacity.nodes, now_ms):
            self._reply(offer.shape, answer)

    def _reply(self, shape: int, answer: Answer) -> None:
        if answer.count:
            self._deeds.append(messages.Volunteer(shape, self._version, answer.count, answer.rank))
        else:
            retry_ms = CLOCK_RECHECK_MS if answer.may_change else None
            why = (answer.reason, answer.wants_detail)
            self._deeds.append(messages.Decline(shape, self._version, retry_ms, *why))

    def _judge(self, template: Template) -> Verdict:
        try:
            job = offered_ad(template.shape_ad).overlay({"Owner": template.owner})
        except ParseError:
            return Verdict.NO
        refusal = self._terms.refusal(job, self._pool.matcher.memo, self._wall_s)
        return Verdict.NO if refusal else Verdict.YES

    def _has_room(self, attempt: Attempt, claim: dict[str, int]) -> bool:
        most = MAX_GUESTS_PER_CPU * self._profile.resources["cpus"] + MAX_FURTHER_GUESTS
        return self.guests.lease_until_ms is not None and len(self.claims) < most
