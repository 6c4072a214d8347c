"""Which of several managers may serve a pool, and until when.

They share one row, the *seat*, which can only be read, or swapped for another if it is unchanged.
Its holder may act for `trust_ms` from when it sent the last swap that is known to have worked.
Another takes the seat only after seeing it unchanged for longer than that. So no two act at once,
and a successor counts its leases from after the last heartbeat that its predecessor answered.
No clocks are compared: they need only run at about the same rate.
"""

from msgspec import Struct
from msgspec.structs import replace

LOOK_EVERY_MS = 200
BEATS_PER_TRUST = 10
REST_MS = 1_000  # After it has stood down, a manager lets the others go first.


class Seat(Struct, frozen=True):
    epoch: int = 0
    beat: int = 0
    holder: str = ""  # Empty: nobody is acting.
    trust_ms: int = 0


class Swap(Struct, frozen=True):
    old: Seat
    new: Seat


def silence_ms(trust_ms: int) -> int:
    """The margin covers clocks that run at different rates, and the time to end a process."""
    return trust_ms + trust_ms // 10 + 250


class Contender:
    """One question is open at a time: each `ask` is followed by `hear` or `miss`."""

    def __init__(self, name: str, trust_ms: int) -> None:
        """No other contender, past or present, may have the same name."""
        self.name, self.trust_ms = name, trust_ms
        self.epoch = 0  # While it leads.
        self.until_ms = 0
        self.wake_at_ms = 0
        self.seen: Seat | None = None
        self._unchanged_since_ms: int | None = None
        self._rests_until_ms = 0
        self._beats = 0
        self._asked: Swap | None = None
        self._asked_ms = 0

    def may_act(self, now_ms: int) -> bool:
        return bool(self.epoch) and now_ms < self.until_ms

    def ask(self, now_ms: int, wall_s: float) -> Swap | None:
        """None: only read the seat."""
        new = self._wish(self.seen, now_ms, wall_s) if self.seen else None
        self._asked, self._asked_ms = Swap(self.seen, new) if self.seen and new else None, now_ms
        return self._asked

    def hear(self, seat: Seat, now_ms: int) -> None:
        """The seat as it stood after the question."""
        if seat != self.seen or self._unchanged_since_ms is None:
            self.seen, self._unchanged_since_ms = seat, now_ms
        self.wake_at_ms = now_ms + LOOK_EVERY_MS
        is_in_time = now_ms < (self.until_ms if self.epoch else self._asked_ms + seat.trust_ms)
        if self._asked and seat == self._asked.new and seat.holder and is_in_time:
            self.epoch, self.until_ms = seat.epoch, self._asked_ms + seat.trust_ms
            self.wake_at_ms = self._asked_ms + seat.trust_ms // BEATS_PER_TRUST
        elif self.epoch and seat.holder != self.name:  # Its clock has stood still.
            self.until_ms = min(self.until_ms, now_ms)
        elif not self.epoch and not seat.holder and now_ms >= self._rests_until_ms:
            self.wake_at_ms = now_ms

    def miss(self, now_ms: int) -> None:
        """No answer came. The holder may have had none either, which is not held against it."""
        self._unchanged_since_ms, self.wake_at_ms = None, now_ms + LOOK_EVERY_MS

    def stand_down(self, now_ms: int) -> None:
        """Call only when all that acted for it has ended: it will tell the others so."""
        self.epoch = self.until_ms = 0
        self._asked, self.wake_at_ms, self._rests_until_ms = None, now_ms, now_ms + REST_MS

    def _wish(self, seat: Seat, now_ms: int, wall_s: float) -> Seat | None:
        if seat.holder == self.name and not self.epoch:
            return Seat(seat.epoch)
        if self.epoch:
            self._beats += 1  # Never the same twice: an earlier try may have been seen long ago.
            is_ours = seat.holder == self.name and self.may_act(now_ms)
            return replace(seat, beat=self._beats) if is_ours else None
        since_ms = now_ms if self._unchanged_since_ms is None else self._unchanged_since_ms
        is_held = seat.holder and now_ms - since_ms < silence_ms(seat.trust_ms)
        if is_held or now_ms < self._rests_until_ms:
            return None
        # By the date, so that it also rises when the store has been restored from a backup.
        return Seat(max(seat.epoch + 1, int(wall_s)), 0, self.name, self.trust_ms)
