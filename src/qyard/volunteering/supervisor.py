"""Applies a node's Suspend, Continue and Evict to its running jobs, when their inputs change."""

from qyard.model.messages import Pause
from qyard.model.orders import Evict, Inventory, Progress, Restrain, Suspension
from qyard.volunteering.policy import Policy

TIMED_REVIEW_MS = 1_000  # For a ruling that read the clock or the job's age.


class Supervisor:
    def __init__(self, policy: Policy, inventory: Inventory) -> None:
        self._policy = policy
        self._shapes = {serial: ad for ad, held in inventory.shapes.items() for serial in held}
        self._started_ms = dict(inventory.started_ms)
        self._suspensions = {each.serial: each for each in inventory.suspensions}  # As qe says.
        self._restrained = {each.serial for each in inventory.suspensions if each.restrained}
        self._evicted: set[int] = set()
        # The jobs whose ruling is out of date, or will be with time or with new readings.
        self._stale: set[int] = set()
        self._timed: set[int] = set()
        self._measured: set[int] = set()
        self._is_watching = False
        self.due_ms: int | None = None
        self.reconsider_all()

    def admit(self, serial: int, shape_ad: str) -> None:
        self._shapes[serial] = shape_ad

    def follow(self, progress: Progress, now_ms: int) -> None:
        for serial in progress.started:
            self._started_ms[serial] = now_ms
        for suspension in progress.suspensions:
            self._suspensions[suspension.serial] = suspension
        for result in progress.results:
            self._shapes.pop(result.serial, None)
            self._started_ms.pop(result.serial, None)
            self._suspensions.pop(result.serial, None)
        if self._is_watching:
            self._stale.update(progress.started, (each.serial for each in progress.suspensions))
            ended = {result.serial for result in progress.results}
            for serials in (self._restrained, self._evicted, self._timed, self._measured):
                serials.difference_update(ended)

    def reconsider_all(self) -> None:
        # A job that a policy suspended must go on when that policy is taken away.
        self._is_watching = self._policy.watches_jobs or bool(self._restrained)
        self._timed, self._measured = set(), set()
        self._stale = set(self._started_ms) if self._is_watching else set()

    def reconsider_measured(self) -> None:
        self._stale |= self._measured

    def is_new_turn(self, serial: int, turn: int) -> bool:
        return serial in self._started_ms and turn > self._suspension_of(serial).turn

    def pauses(self) -> tuple[Pause, ...]:
        suspensions = self._suspensions.values()
        return tuple(Pause(s.serial, s.turn, s.since_ms is not None) for s in suspensions)

    def review(self, now_ms: int, wall_s: float) -> list[Restrain | Evict]:
        if self.due_ms is not None and now_ms >= self.due_ms:
            self._stale |= self._timed
            self.due_ms = None
        if not self._stale:
            return []
        serials, self._stale = sorted(self._stale & self._started_ms.keys() - self._evicted), set()
        orders = [order for serial in serials if (order := self._rule(serial, now_ms, wall_s))]
        if self._timed and self.due_ms is None:
            self.due_ms = now_ms + TIMED_REVIEW_MS
        return orders

    def _rule(self, serial: int, now_ms: int, wall_s: float) -> Restrain | Evict | None:
        suspended_ms = self._suspension_of(serial).total_ms(now_ms)
        run_ms = max(0, now_ms - self._started_ms[serial] - suspended_ms)
        restrained = serial in self._restrained
        ruling = self._policy.rule(self._shapes[serial], restrained, run_ms, suspended_ms, wall_s)
        _include(self._timed, serial, ruling.reads_time)
        _include(self._measured, serial, ruling.reads_readings)
        if ruling.eviction:
            self._evicted.add(serial)
            return Evict(serial, ruling.eviction)
        _include(self._restrained, serial, ruling.restrained)
        return None if ruling.restrained == restrained else Restrain(serial, ruling.restrained)

    def _suspension_of(self, serial: int) -> Suspension:
        return self._suspensions.get(serial) or Suspension(serial)


def _include(serials: set[int], serial: int, included: bool) -> None:
    (serials.add if included else serials.discard)(serial)
