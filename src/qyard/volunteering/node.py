"""qd's core: it answers offers, commits to or refuses assignments, and delivers results.

A shell steps it with a batch of events and then with `Ticked`, which sends what has gathered.
"""

from collections.abc import Iterable
from enum import Enum
from itertools import islice
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from qyard.model import messages, orders, resources
from qyard.model.attempts import Attempt, Result, Template
from qyard.model.backoff import Backoff
from qyard.model.matching import CLOCK_RECHECK_MS
from qyard.model.messages import Profile, Report
from qyard.model.states import Outcome
from qyard.volunteering.link import Link
from qyard.volunteering.policy import Policy

MAX_TEMPLATES = 128
MAX_WAITING = 4_096
MAX_RESULTS_REPEATED = 240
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
    | (Welcomed | Disowned | Uploaded | Reconfigured | Leave | Ticked)
)
Effect = messages.ToManager | orders.Order | Register | Upload | Left


class Phase(Enum):
    WAITING = 1
    RUNNING = 2
    UPLOADING = 3
    REPORTING = 4


class Node:
    def __init__(self, profile: Profile, inventory: orders.Inventory, rng: Random) -> None:
        self.link = Link(rng)
        self.phases: dict[int, Phase] = {}  # Everything held, until its result is acknowledged.
        self._profile, self._policy = profile, Policy(profile.ad)
        self._version, self._version_heard = 1, 0
        self._incarnation = inventory.incarnation
        self._free = dict(profile.resources)  # Less all that waits or runs, so it can be negative.
        self._requests: dict[int, dict[str, int]] = {}
        self._results: dict[int, Result] = {}
        self._templates: dict[int, Template] = {}
        self._seen: set[int] = set()
        self._floor = 0
        self._news: dict[Phase, dict[int, None]] = {phase: {} for phase in Phase}
        self._report_repeat = Backoff(rng, 100, 4_000)
        self._goodbye_repeat = Backoff(rng, 100, 1_000)
        self._wall_s = 0.0
        self._effects: list[Effect] = []
        for serial, requests in (inventory.waiting | inventory.running).items():
            self._hold(serial, requests)
        self._progress(orders.Progress(tuple(inventory.running), inventory.results))

    def step(self, event: Event, now_ms: int) -> list[Effect]:
        match event:
            case Ticked(wall_s):
                self._wall_s = wall_s
                self._keep_in_touch(now_ms)
                self._report(now_ms)
                self._say_goodbye(now_ms)
            case orders.Progress():
                self._progress(event)
            case messages.Assign():
                self._consider(event)
            case messages.Ack(serials):
                self._forget(serials)
            case messages.Offer():
                self._answer(event, now_ms)
            case messages.Renewal():
                self._renew(event, now_ms)
            case messages.Revoke(serials) | messages.Stop(serials):
                self._recall(serials, even_running=isinstance(event, messages.Stop))
            case messages.Farewell():
                self._effects.append(Left())
            case Welcomed():
                self._begin_session()
            case Disowned(names_session=True) if self.link.answered:
                self.link.close()
            case Disowned():
                self.link.hurry()
            case Uploaded(result):
                self._deliver(result)
            case Reconfigured(profile):
                self._describe(replace(profile, accepting=self._profile.accepting))
            case Leave(now):
                self._describe(replace(self._profile, accepting=False))
                self._effects.append(orders.Vacate(now))
        effects, self._effects = self._effects, []
        return effects

    def wake_at_ms(self) -> int:
        repeats = (self._report_repeat.due_ms, self._goodbye_repeat.due_ms)
        return min([self.link.wake_at_ms(), *(at for at in repeats if at is not None)])

    @property
    def busy(self) -> bool:
        return bool(self._requests)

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
        self._effects.append(messages.Heartbeat(now_ms, self._version, profile, holdings))

    def _renew(self, renewal: messages.Renewal, now_ms: int) -> None:
        if not self.link.answered:
            self._news[Phase.REPORTING] = dict.fromkeys(islice(self._results, MAX_RESULTS_REPEATED))
            self._report_repeat.reset()
        self.link.renew(renewal, now_ms)
        self._effects.append(orders.Lease(self.link.lease_until_ms))
        self._version_heard = max(self._version_heard, renewal.version)
        if self._version_heard != self._version:
            self.link.hurry()

    def _describe(self, profile: Profile) -> None:
        if profile != self._profile:
            resources.resize(self._free, self._profile.resources, profile.resources)
            self._profile, self._policy = profile, Policy(profile.ad)
            self._version += 1
            self.link.hurry()

    def _answer(self, offer: messages.Offer, now_ms: int) -> None:
        willing, timed = self._policy.judge(offer.ad, self._wall_s)
        count = resources.times_it_fits(offer.requests, self._profile.resources)
        has_room = resources.times_it_fits(offer.requests, self._free)
        # The first offer may overtake the first renewal. Declining would let lesser jobs go first.
        has_lease = now_ms < self.link.lease_until_ms or not self.link.answered
        answer: messages.ToManager
        if not (willing and count and self._profile.accepting):
            answer = messages.Decline(offer.shape, self._version, timed * CLOCK_RECHECK_MS or None)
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
        willing: dict[int, bool] = {}
        for attempt in assign.attempts:
            template = self._templates.get(attempt.template)
            if self._knows(attempt.serial):
                self._repeat_news(attempt.serial)
            elif template:  # Without it, stay silent: a repeated assignment brings its template.
                self._seen.add(attempt.serial)
                if template.id not in willing:
                    willing[template.id] = self._policy.judge(template.shape_ad, self._wall_s)[0]
                if willing[template.id] and self._has_room(attempt, template.job.requests):
                    self._hold(attempt.serial, template.job.requests)
                    taken.append(attempt)
                else:
                    self._deliver(Result(attempt.serial, Outcome.REFUSED))
        if taken:
            self._effects.append(
                orders.Start(tuple(taken), tuple(map(self._templates.__getitem__, willing)))
            )
        while len(self._templates) > MAX_TEMPLATES:
            del self._templates[next(iter(self._templates))]

    def _knows(self, serial: int) -> bool:
        return serial < self._floor or serial in self._seen

    def _has_room(self, attempt: Attempt, requests: dict[str, int]) -> bool:
        can_wait = attempt.ahead and len(self._requests) < MAX_WAITING
        room = self._profile.resources if can_wait else self._free
        return self._profile.accepting and resources.times_it_fits(requests, room) > 0

    def _hold(self, serial: int, requests: dict[str, int]) -> None:
        self._requests[serial] = requests
        resources.take(self._free, requests)
        self._enter(serial, Phase.WAITING)

    def _recall(self, serials: Iterable[int], even_running: bool) -> None:
        with_agent = []
        for serial in serials:
            if serial in self._requests:
                with_agent.append(serial)
            if self._knows(serial):
                self._repeat_news(serial)
            else:  # The recall overtook its assignment, which must now never start.
                self._seen.add(serial)
                self._deliver(Result(serial, Outcome.RETURNED))
        if with_agent:
            self._effects.append(orders.Recall(tuple(with_agent), even_running))

    def _progress(self, progress: orders.Progress) -> None:
        for serial in progress.started:
            self._enter(serial, Phase.RUNNING)
        for result in progress.results:
            if requests := self._requests.pop(result.serial, None):
                resources.give_back(self._free, requests)
            if result.has_files:
                self._enter(result.serial, Phase.UPLOADING)
                self._effects.append(Upload(result))
            else:
                self._deliver(result)

    def _deliver(self, result: Result) -> None:
        self._results[result.serial] = result
        self._enter(result.serial, Phase.REPORTING)

    def _enter(self, serial: int, phase: Phase) -> None:
        if before := self.phases.get(serial):
            self._news[before].pop(serial, None)
        self.phases[serial] = phase
        self._news[phase][serial] = None

    def _repeat_news(self, serial: int) -> None:
        if phase := self.phases.get(serial):
            self._news[phase][serial] = None

    def _forget(self, serials: Iterable[int]) -> None:
        oldest = next(iter(self._results), None)
        acknowledged = tuple(serial for serial in serials if self._results.pop(serial, None))
        for serial in acknowledged:
            self._news[self.phases.pop(serial)].pop(serial, None)
        if oldest in acknowledged:  # Or a stream of later ones would put off its repeat for ever.
            self._report_repeat.reset()
        if acknowledged:
            self._effects.append(orders.Forget(acknowledged))

    def _report(self, now_ms: int) -> None:
        if not self.link.answered:
            self._report_repeat.reset()
            return
        if self._report_repeat.is_due(now_ms):
            self._report_repeat.again(now_ms)
            self._news[Phase.REPORTING] |= dict.fromkeys(
                islice(self._results, MAX_RESULTS_REPEATED)
            )
            if self._report_repeat.tries > 3:
                self.link.hurry()  # Perhaps the session is gone.
        if self._results:
            self._report_repeat.start(now_ms)
        if any(self._news.values()):
            *lists, ended = (tuple(self._news[phase]) for phase in Phase)
            self._effects += _reports(lists, [self._results[serial] for serial in ended])
            self._news = {phase: {} for phase in Phase}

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


def _reports(serial_lists: list[tuple[int, ...]], results: list[Result]) -> list[Report]:
    """The news in as many messages as it takes."""
    size, count = messages.SERIALS_PER_MESSAGE // 3, messages.RESULTS_PER_MESSAGE
    reports = []
    for start in range(0, max(map(len, serial_lists)), size):
        committed, started, vacated = (serials[start : start + size] for serials in serial_lists)
        reports.append(Report(committed, started, vacated))
    for start in range(0, len(results), count):
        reports.append(Report(results=tuple(results[start : start + count])))
    return reports
