"""qd's core: it answers offers, commits to or refuses assignments, and delivers results.

A shell steps it with a batch of events and then with `Ticked`, which sends what has gathered.
"""

from collections.abc import Callable, Iterable
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from qyard.model import messages, orders, resources
from qyard.model.attempts import Attempt, Result, Template
from qyard.model.backoff import Backoff
from qyard.model.matching import CLOCK_RECHECK_MS
from qyard.model.messages import Profile
from qyard.model.states import Outcome, State
from qyard.volunteering.link import LONGEST_REPEAT_MS, Link
from qyard.volunteering.policy import Policy, Verdict, at_sites
from qyard.volunteering.reporter import Phase, Reporter
from qyard.volunteering.supervisor import Supervisor

MAX_WAITING = 4_096
BUSY_RETRY_MS = 500
MAX_GOODBYES = 5


class Welcomed(Struct, frozen=True):
    """The last handshake that was asked for has given session keys."""


class Disowned(Struct, frozen=True):
    """Something claims, without proof, that the manager does not know our session."""

    names_session: bool  # Otherwise it only says that the manager has restarted.


class Uploaded(Struct, frozen=True):
    """The result's output files are with the manager, as far as `result` says."""

    result: Result


class Reconfigured(Struct, frozen=True):
    profile: Profile


class Measured(Struct, frozen=True):
    readings: str  # An ad of the figures that change all the time.


class Leave(Struct, frozen=True):
    now: bool  # End running jobs, rather than wait for them.


class Ticked(Struct, frozen=True):
    wall_s: float  # For policies that read the clock, and nothing else.


class Register(Struct, frozen=True):
    """Drop the session's keys and begin a new handshake."""

    tries: int


class Upload(Struct, frozen=True):
    result: Result


class Left(Struct, frozen=True):
    """Nothing runs here any more, and there is nothing left to say."""


Event = (
    messages.ToNode
    | orders.Progress
    | (Welcomed | Disowned | Uploaded | Reconfigured | Measured | Leave | Ticked)
)
Effect = messages.ToManager | orders.Order | Register | Upload | Left


class Node:
    first_repeat_ms = 100
    patience_ms = (0, LONGEST_REPEAT_MS)

    def __init__(
        self, profile: Profile, inventory: orders.Inventory, rng: Random, readings: str = ""
    ) -> None:
        self.link = Link(rng, self.patience_ms)
        self.claims: dict[int, dict[str, int]] = {}  # Of all that waits or runs.
        # Such results go by `Upload` even without files, so that the shell can hold them back.
        self.is_in_doubt: Callable[[Result], bool] = lambda result: False
        self._profile, self._readings = profile, readings
        self._own_ad, self.sites = profile.ad, tuple[str, ...]()
        self._policy = Policy(profile.ad, readings)
        self._supervisor = Supervisor(self._policy, inventory)
        self._reporter = Reporter(self.link, rng, self.first_repeat_ms)
        self.phases = self._reporter.phases
        self._version, self._version_heard = 1, 0
        self._incarnation = inventory.incarnation
        self._free = dict(profile.resources)  # Less the claims, so it can be negative.
        self._templates: dict[int, Template] = {}
        self._seen: set[int] = set()
        self._floor = 0
        self._goodbye_repeat = Backoff(rng, 100, 1_000)
        self._has_left = False
        self._wall_s = 0.0
        self._effects: list[Effect] = []
        for serial, claim in (inventory.waiting | inventory.running).items():
            self._hold(serial, claim)
        self._progress(orders.Progress(tuple(inventory.running), inventory.results))

    def step(self, event: Event, now_ms: int) -> list[Effect]:
        if self._has_left:  # Told that its session is gone, it would otherwise register again.
            return []
        match event:
            case Ticked(wall_s):
                self._wall_s = wall_s
                self._keep_in_touch(now_ms)
                self._effects += self._reporter.reports(now_ms)
                self._effects += self._supervisor.review(now_ms, wall_s)
                self._say_goodbye(now_ms)
            case orders.Progress():
                self._hear_agent(event, now_ms)
            case messages.Assign():
                self._consider(event)
            case messages.Ack(serials):
                if acknowledged := self._reporter.forget(serials):
                    self._effects.append(orders.Forget(acknowledged))
            case messages.Offer() if event.version in (None, self._version):
                self._answer(event, now_ms)
            case messages.Renewal():
                self._renew(event, now_ms)
            case messages.Revoke(serials):
                self._recall(serials, even_running=False)
            case messages.Inquire(serials):
                for serial in serials:
                    self._reporter.repeat(serial)
            case messages.Stop(serials, fate):
                self._recall(serials, even_running=True, fate=fate)
            case messages.Suspend(turns):
                self._pass_on(turns)
            case messages.Farewell():
                self._has_left = True
                self._effects.append(Left())
            case Welcomed():
                self._begin_session()
            case Disowned(names_session=True) if self.link.answered:
                self.link.close()
            case Disowned():
                self.link.hurry()
            case Uploaded(result):
                self._reporter.deliver(result)
            case Reconfigured(profile):
                self._own_ad, ad = profile.ad, at_sites(profile.ad, self.sites)
                self._describe(replace(profile, ad=ad, accepting=self._profile.accepting))
            case Measured(readings) if readings != self._readings:
                self._measure(readings)
            case Leave(now):
                self._describe(replace(self._profile, accepting=False))
                self._effects.append(orders.Vacate(now))
        effects, self._effects = self._effects, []
        return effects

    def wake_at_ms(self) -> int:
        if self._has_left:
            return orders.FOREVER_MS
        others = (self._reporter.due_ms, self._goodbye_repeat.due_ms, self._supervisor.due_ms)
        return min([self.link.wake_at_ms(), *(at for at in others if at is not None)])

    @property
    def busy(self) -> bool:
        return bool(self.claims)

    @property
    def _is_open(self) -> bool:
        return self._profile.accepting and not self._profile.offline

    def _begin_session(self) -> None:
        # No assignment of an older session can be opened any more.
        self.link.begin()
        self._seen, self._floor, self._version_heard = set(self.phases), 0, 0
        self._templates.clear()

    def _keep_in_touch(self, now_ms: int) -> None:
        if not self.link.take_turn(now_ms):
            return
        if not self.link.open:
            self._effects.append(Register(self.link.tries))
            return
        holdings = None
        if not self.link.answered:
            started = (s for s, phase in self.phases.items() if phase is Phase.RUNNING)
            holdings = messages.Holdings(self._incarnation, tuple(self.phases), tuple(started))
        profile = None if self._version_heard == self._version else self._profile
        latest = (self._readings, self._supervisor.pauses())
        self._effects.append(messages.Heartbeat(now_ms, self._version, profile, holdings, *latest))

    def _renew(self, renewal: messages.Renewal, now_ms: int) -> None:
        if not self.link.answered:
            self._reporter.begin_session()
        self.link.renew(renewal, now_ms)
        guests_until_ms = tuple(renewal.sent_ms + left_ms for left_ms in renewal.guests_ms)
        self._effects.append(orders.Lease(self.link.lease_until_ms, guests_until_ms))
        self._version_heard = max(self._version_heard, renewal.version)
        self._locate(renewal.sites)
        if self._version_heard != self._version:
            self.link.hurry()

    def _locate(self, sites: tuple[str, ...]) -> None:
        if sites != self.sites:
            self.sites = sites
            self._describe(replace(self._profile, ad=at_sites(self._own_ad, sites)))

    def _describe(self, profile: Profile) -> None:
        if profile != self._profile:
            resources.resize(self._free, self._profile.resources, profile.resources)
            self._profile = profile
            self._policy.describe(profile.ad)
            self._supervisor.reconsider_all()
            self._raise_version()

    def _measure(self, readings: str) -> None:
        known, self._readings = self._policy.reading_names, readings
        self._policy.measure(readings)
        if self._policy.reading_names <= known:
            self._supervisor.reconsider_measured()
        else:  # A verdict that read the new name was taken to hold for good.
            self._supervisor.reconsider_all()
            self._raise_version()

    def _raise_version(self) -> None:
        self._version += 1
        self.link.hurry()

    def _answer(self, offer: messages.Offer, now_ms: int) -> None:
        count = resources.times_it_fits(offer.requests, self._profile.resources)
        is_possible = count and self._is_open
        verdict = self._policy.judge(offer.ad, self._wall_s) if is_possible else Verdict.NO
        has_room = offer.displacing or resources.times_it_fits(offer.requests, self._free)
        # The first offer may overtake the first renewal. Declining would let lesser jobs go first.
        has_lease = now_ms < self.link.lease_until_ms or not self.link.answered
        answer: messages.ToManager
        if verdict is not Verdict.YES:
            retry_ms = CLOCK_RECHECK_MS if verdict is Verdict.NOT_NOW else None
            answer = messages.Decline(offer.shape, self._version, retry_ms)
        elif has_room and has_lease:
            answer = messages.Volunteer(offer.shape, self._version, count)
        else:
            answer = messages.Decline(offer.shape, self._version, BUSY_RETRY_MS)
        self._effects.append(answer)

    def _consider(self, assign: messages.Assign) -> None:
        if assign.floor > self._floor:
            self._floor = assign.floor
            self._seen = {serial for serial in self._seen if serial >= assign.floor}
        self._templates |= {template.id: template for template in assign.templates}
        taken: list[Attempt] = []
        verdicts: dict[int, Verdict] = {}
        for attempt in assign.attempts:
            template = self._templates.get(attempt.template)
            if self._knows(attempt.serial):
                self._reporter.repeat(attempt.serial)
            elif template:  # Without it, stay silent: a repeated assignment brings its template.
                self._seen.add(attempt.serial)
                if template.id not in verdicts:
                    verdicts[template.id] = self._judge(template)
                claim = orders.claim_of(attempt, template)
                if verdicts[template.id] is Verdict.YES and self._has_room(attempt, claim):
                    self._hold(attempt.serial, claim)
                    self._supervisor.admit(attempt.serial, template.shape_ad)
                    taken.append(attempt)
                else:
                    self._reporter.deliver(Result(attempt.serial, Outcome.REFUSED))
        if taken:
            self._effects.append(
                orders.Start(tuple(taken), tuple(map(self._templates.__getitem__, verdicts)))
            )
        while len(self._templates) > messages.MAX_TEMPLATES:
            del self._templates[next(iter(self._templates))]

    def _judge(self, template: Template) -> Verdict:
        return self._policy.judge(template.shape_ad, self._wall_s)

    def _knows(self, serial: int) -> bool:
        return serial < self._floor or serial in self._seen

    def _has_room(self, attempt: Attempt, claim: dict[str, int]) -> bool:
        if claim.get(resources.GPUS) or claim.get(resources.GPU_SHARE):
            return False  # It names no GPU, so it would run without one.
        can_wait = attempt.ahead and len(self.claims) < MAX_WAITING
        room = self._profile.resources if can_wait else self._free
        return self._is_open and resources.times_it_fits(claim, room) > 0

    def _hold(self, serial: int, claim: dict[str, int]) -> None:
        self.claims[serial] = claim
        resources.take(self._free, claim)
        self._reporter.enter(serial, Phase.WAITING)

    def _recall(
        self, serials: Iterable[int], even_running: bool, fate: State | None = None
    ) -> None:
        with_agent = []
        for serial in serials:
            if serial in self.claims:
                with_agent.append(serial)
            if self._knows(serial):
                self._reporter.repeat(serial)
            else:  # The recall overtook its assignment, which must now never start.
                self._seen.add(serial)
                self._reporter.deliver(Result(serial, Outcome.RETURNED))
        if with_agent:
            self._effects.append(orders.Recall(tuple(with_agent), even_running, fate))

    def _pass_on(self, turns: tuple[tuple[int, int], ...]) -> None:
        if unheard := tuple(pair for pair in turns if self._supervisor.is_new_turn(*pair)):
            self._effects.append(orders.Turns(unheard))  # qe's answer brings the heartbeat.
        else:
            self.link.announce()

    def _hear_agent(self, progress: orders.Progress, now_ms: int) -> None:
        self._progress(progress)
        self._supervisor.follow(progress, now_ms)
        if progress.suspensions:
            self.link.announce()

    def _progress(self, progress: orders.Progress) -> None:
        for serial in progress.started:
            self._reporter.enter(serial, Phase.RUNNING)
        for result in progress.results:
            if claim := self.claims.pop(result.serial, None):
                resources.give_back(self._free, claim)
            if self.is_in_doubt(result) or result.has_files:
                self._reporter.enter(result.serial, Phase.UPLOADING)
                self._effects.append(Upload(result))
            else:
                self._reporter.deliver(result)

    def _say_goodbye(self, now_ms: int) -> None:
        # The manager takes a goodbye as proof that nothing of ours runs or will be reported.
        if self._profile.accepting or self.phases:
            self._goodbye_repeat.reset()
        elif self._goodbye_repeat.due_ms is None or self._goodbye_repeat.is_due(now_ms):
            self._goodbye_repeat.again(now_ms)
            if self._goodbye_repeat.tries > MAX_GOODBYES:
                self._effects.append(Left())
            elif self.link.answered:
                self._effects.append(messages.Goodbye())
