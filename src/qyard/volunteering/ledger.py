"""qe's core: which attempts wait, which run, and the results that nobody has acknowledged.

It outlives qd, so it is here that the lease is enforced and that a revocation is decided, and
that it is remembered who is suspended.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from qyard.model import resources
from qyard.model.attempts import Attempt, Result, Template
from qyard.model.foreign import NO_AD
from qyard.model.guest_leases import LEASE_RAN_OUT, GuestLeases
from qyard.model.orders import (
    Evict,
    Forget,
    Inventory,
    Lease,
    Notice,
    Progress,
    Recall,
    Restrain,
    Start,
    Suspension,
    Terms,
    Turns,
    Vacate,
    claim_of,
)
from qyard.model.states import Outcome, State

MAX_NEWS_DELAY_MS = 50


class Attached(Struct, frozen=True):
    """A qd has connected, in place of any earlier one."""


class Finished(Struct, frozen=True):
    """Every process of the attempt is gone."""

    result: Result


class Unwarranted(Struct, frozen=True):
    """qd asked for these to be started, and the manager did not."""

    serials: tuple[int, ...]


class Salvaged(Struct, frozen=True):
    """What an earlier qe left."""

    results: tuple[Result, ...]


class Ticked(Struct, frozen=True): ...


class Spawn(Struct, frozen=True):
    attempt: Attempt
    template: Template
    claim: dict[str, int]


class Terminate(Struct, frozen=True):
    """Ask the job to end, and kill it after the grace period."""

    serial: int
    fate: State | None = None


class Kill(Struct, frozen=True):
    serial: int


class Freeze(Struct, frozen=True):
    """Stop all of the job's processes, or let them go on."""

    serial: int
    frozen: bool


Event = (
    (Terms | Lease | Start | Recall | Forget | Vacate | Turns | Restrain | Evict)  # From qd.
    | (Attached | Finished | Unwarranted | Salvaged | Ticked)
)
Effect = Spawn | Terminate | Kill | Freeze | Notice


class Ledger:
    def __init__(self, incarnation: str, saved: Iterable[Result] = ()) -> None:
        self.incarnation = incarnation
        self.waiting: dict[int, Spawn] = {}
        self.running: dict[int, Spawn] = {}
        self.results = {result.serial: result for result in saved}
        self._lease_until_ms: int | None = None
        self._guest_leases = GuestLeases()
        self._total: dict[str, int] = {}
        self._free: dict[str, int] = {}
        self._terminated: set[int] = set()
        self._losing: dict[int, str] = {}  # Why we are ending these.
        self._evicting: dict[int, str] = {}
        self._started_ms: dict[int, int] = {}
        self._suspensions: dict[int, Suspension] = {}
        self._new_suspensions: dict[int, Suspension] = {}
        self._new_starts: dict[int, None] = {}
        self._new_results: list[Result] = []
        self._news_due_ms: int | None = None
        self._effects: list[Effect] = []

    def step(self, event: Event, now_ms: int) -> list[Effect]:
        # First of all, so that a renewal read after a long pause cannot revive what has expired.
        if self._lease_until_ms is not None and now_ms >= self._lease_until_ms:
            self._lease_until_ms = None
            self._return_waiting()
            self._kill_running("the node's lease ran out")
        if self._guest_leases.ends_ms and self._guest_leases.expire(now_ms):
            self._end_overstaying_guests()
        match event:
            case Finished(result):
                self._finish(result)
            case Start():
                self._accept(event)
            case Unwarranted(serials):
                for serial in set(serials).difference(self.waiting, self.running, self.results):
                    self._record(Result(serial, Outcome.REFUSED))
            case Salvaged(results):
                self.results |= {result.serial: result for result in results}
            case Forget(serials):
                for serial in serials:
                    self.results.pop(serial, None)
            case Lease(until_ms, guests_until_ms) if until_ms > now_ms:
                self._lease_until_ms = max(until_ms, self._lease_until_ms or 0)
                self._guest_leases.renew(guests_until_ms, now_ms)
            case Recall(serials, even_running, fate):
                self._recall(serials, even_running, fate)
            case Terms():
                self._resize(event.resources)
            case Vacate(now):
                self._return_waiting()
                if now:
                    self._terminate_running("its node was stopped")
            case Attached():
                self._tell_inventory()
            case Turns(turns):
                for serial, turn in turns:
                    old = self._suspension_of(serial)
                    self._suspend(replace(old, turn=max(turn, old.turn)), now_ms)
            case Restrain(serial, restrained):
                self._suspend(replace(self._suspension_of(serial), restrained=restrained), now_ms)
            case Evict(serial, reason) if serial in self.running and not self._is_ending(serial):
                self._evicting[serial] = reason
                self._recall([serial], even_running=True)
        self._start_what_fits(now_ms)
        self._tell_news(now_ms)
        effects, self._effects = self._effects, []
        return effects

    def wake_at_ms(self) -> int | None:
        times = (self._lease_until_ms, self._guest_leases.due_ms, self._news_due_ms)
        return min((at for at in times if at is not None), default=None)

    def _accept(self, start: Start) -> None:
        templates = {one.id: one for one in start.templates if one.shape_ad != NO_AD}
        for attempt in start.attempts:
            template = templates.get(attempt.template)  # None if only a later qd could read it.
            if (
                template is None
                or self._lease_until_ms is None
                or not self._guest_leases.cover(template.links)
            ):
                self._record(Result(attempt.serial, Outcome.REFUSED))
            elif attempt.serial not in self.running:
                self.waiting[attempt.serial] = Spawn(attempt, template, claim_of(attempt, template))

    def _start_what_fits(self, now_ms: int) -> None:
        # Strictly in order of arrival, so that a stream of small jobs cannot starve a large one.
        while self.waiting:
            spawn = next(iter(self.waiting.values()))
            if not resources.times_it_fits(spawn.claim, self._free):
                return
            serial = spawn.attempt.serial
            resources.take(self._free, spawn.claim)
            self.running[serial] = self.waiting.pop(serial)
            self._new_starts[serial], self._started_ms[serial] = None, now_ms
            self._effects.append(spawn)

    def _finish(self, result: Result) -> None:
        serial = result.serial
        resources.give_back(self._free, self.running.pop(serial).claim)
        del self._started_ms[serial]
        self._suspensions.pop(serial, None)
        self._new_starts.pop(serial, None)
        self._terminated.discard(serial)
        reason, eviction = self._losing.pop(serial, None), self._evicting.pop(serial, None)
        if eviction and result.outcome is Outcome.STOPPED:
            result = replace(result, outcome=Outcome.EVICTED, message=eviction)
        elif reason and result.outcome in (Outcome.STOPPED, Outcome.LOST):
            result = replace(result, outcome=Outcome.LOST, message=reason)
        self._record(result)

    def _recall(
        self, serials: Iterable[int], even_running: bool, fate: State | None = None
    ) -> None:
        for serial in serials:
            if self.waiting.pop(serial, None):
                self._record(Result(serial, Outcome.RETURNED))
            elif even_running and serial in self.running and serial not in self._terminated:
                self._terminated.add(serial)
                self._effects.append(Terminate(serial, fate))

    def _is_ending(self, serial: int) -> bool:
        return serial in self._terminated or serial in self._losing

    def _suspension_of(self, serial: int) -> Suspension:
        return self._suspensions.get(serial) or Suspension(serial)

    def _suspend(self, wanted: Suspension, now_ms: int) -> None:
        serial = wanted.serial
        if serial not in self.running or wanted == self._suspension_of(serial):
            return
        frozen = wanted.restrained or wanted.turn % 2 == 1
        # A job that was told to end needs its grace period awake.
        if frozen != (wanted.since_ms is not None) and not self._is_ending(serial):
            since_ms = now_ms if frozen else None
            wanted = replace(wanted, earlier_ms=wanted.total_ms(now_ms), since_ms=since_ms)
            self._effects.append(Freeze(serial, frozen))
        self._suspensions[serial] = self._new_suspensions[serial] = wanted
        self._news_due_ms = now_ms

    def _return_waiting(self) -> None:
        self._recall(list(self.waiting), even_running=False)

    def _terminate_running(self, reason: str) -> None:
        self._losing = dict.fromkeys(self.running, reason) | self._losing
        self._recall(self.running, even_running=True)

    def _kill_running(self, reason: str) -> None:
        self._losing = dict.fromkeys(self.running, reason) | self._losing
        self._effects += map(Kill, self.running)

    def _end_overstaying_guests(self) -> None:
        spawns, cover = (self.waiting | self.running).items(), self._guest_leases.cover
        serials = [serial for serial, spawn in spawns if not cover(spawn.template.links)]
        self._recall(serials, even_running=False)
        for serial in filter(self.running.__contains__, serials):
            self._losing.setdefault(serial, LEASE_RAN_OUT)
            self._effects.append(Kill(serial))

    def _resize(self, total: dict[str, int]) -> None:
        if total != self._total:
            self._return_waiting()  # They were accepted for the node as it was.
            resources.resize(self._free, self._total, total)
            self._total = total

    def _record(self, result: Result) -> None:
        self.results[result.serial] = result
        self._new_results.append(result)

    def _tell_inventory(self) -> None:
        self._clear_news()
        waiting, running = (
            {serial: spawn.claim for serial, spawn in spawns.items()}
            for spawns in (self.waiting, self.running)
        )
        shapes: dict[str, list[int]] = {}
        for serial, spawn in (self.waiting | self.running).items():
            shapes.setdefault(spawn.template.shape_ad, []).append(serial)
        held = (waiting, running, tuple(self.results.values()))
        history = (dict(self._started_ms), tuple(self._suspensions.values()))
        self._effects.append(Inventory(self.incarnation, *held, shapes, *history))

    def _tell_news(self, now_ms: int) -> None:
        """News is gathered while there is work in hand: each telling wakes qd, qm and the disk."""
        if not (self._new_starts or self._new_results or self._new_suspensions):
            return
        if self._news_due_ms is None:
            self._news_due_ms = now_ms + MAX_NEWS_DELAY_MS
        if len(self._new_results) >= len(self.waiting) or now_ms >= self._news_due_ms:
            news = (tuple(self._new_starts), tuple(self._new_results))
            self._effects.append(Progress(*news, tuple(self._new_suspensions.values())))
            self._clear_news()

    def _clear_news(self) -> None:
        self._new_starts, self._new_results, self._new_suspensions = {}, [], {}
        self._news_due_ms = None
