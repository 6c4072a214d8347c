"""A pilot's life: how long it has, when it leaves, and which ends of jobs were its own doing."""

import signal
from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from qyard.model import pilot_terms
from qyard.model.attempts import Result
from qyard.model.orders import FOREVER_MS
from qyard.model.states import Outcome
from qyard.model.units import format_seconds

RUNS_REMEMBERED = 20
# A batch system signals all of its processes in no set order, so a job may be dead of that before
# the pilot has heard. Results wait for this long, by how much they look like it.
DOUBT_SIGNALLED_MS, DOUBT_FAILED_MS, DOUBT_SUCCEEDED_MS = 3_000, 500, 100
TOO_SHORT_TO_TRAP_MS = 1_000
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGKILL)


class Departure(Struct, frozen=True):
    cause: str
    is_failure: bool = False


class Stint:
    def __init__(self, began_ms: int, time_s: float | None, idle_s: float, patience_s: float):
        self._began_ms, self._time_s = began_ms, time_s
        self._idle_s, self._patience_s = idle_s, patience_s
        self._closes_ms = FOREVER_MS
        if time_s is not None:
            self._closes_ms = began_ms + int(1000 * (time_s - pilot_terms.closing_s(time_s)))
        self._run_ms: deque[int] = deque(maxlen=RUNS_REMEMBERED)
        self._idle_since_ms: int | None = None
        self._alone_since_ms: int | None = None
        self._has_joined = self._is_signalled = self._is_out_of_time = False

    def readings(self, now_ms: int) -> dict[str, object]:
        if self._time_s is None:
            return {}
        left_s = pilot_terms.longest_job_s(self._time_s, (now_ms - self._began_ms) / 1000)
        # No more than half, so that a young pilot takes any job and none waits for ever.
        usual_s = min(max(self._run_ms, default=0) / 1000, self._time_s / 2)
        return {pilot_terms.TIME_LEFT: left_s, pilot_terms.USUAL_RUN_TIME: int(usual_s)}

    def review(
        self, now_ms: int, *, is_answered: bool, is_running: bool, has_results: bool
    ) -> Departure | None:
        self._has_joined |= is_answered
        is_idle = self._has_joined and not (is_running or has_results)
        self._idle_since_ms = _since(self._idle_since_ms, now_ms, is_idle)
        # While jobs run, it is the lease that decides.
        self._alone_since_ms = _since(self._alone_since_ms, now_ms, not (is_answered or is_running))
        if now_ms >= self._closes_ms:
            self._is_out_of_time = True
            return Departure("its time is up")
        if now_ms >= _after(self._alone_since_ms, self._patience_s):
            waited = format_seconds(self._patience_s)
            return Departure(f"the pool has not answered for {waited}", is_failure=True)
        if now_ms >= _after(self._idle_since_ms, self._idle_s):
            return Departure(f"it has been idle for {format_seconds(self._idle_s)}")
        return None

    def wake_at_ms(self) -> int:
        idle_ms = _after(self._idle_since_ms, self._idle_s)
        return min(self._closes_ms, idle_ms, _after(self._alone_since_ms, self._patience_s))

    def note_signal(self) -> None:
        self._is_signalled = True

    def note_result(self, result: Result) -> None:
        if result.outcome is Outcome.EXITED:
            self._run_ms.append(result.wall_ms)

    def doubt_ms(self, result: Result) -> int:
        """For how long the result must wait before `verdict`. If not at all, it needs none."""
        if result.outcome is Outcome.LOST:
            return DOUBT_SIGNALLED_MS
        if result.succeeded:  # It may have caught the signal, and left its work half done.
            return DOUBT_SUCCEEDED_MS * (result.wall_ms >= TOO_SHORT_TO_TRAP_MS)
        if result.outcome is Outcome.SIGNALLED:
            return DOUBT_SIGNALLED_MS if result.code in _ENDING_SIGNALS else DOUBT_FAILED_MS
        if result.outcome is Outcome.EXITED:  # As a shell tells of its command's death.
            return DOUBT_SIGNALLED_MS if result.code - 128 in _ENDING_SIGNALS else DOUBT_FAILED_MS
        return 0

    def verdict(self, result: Result) -> Result:
        weight = pilot_terms.LIGHT_CUT_OFF
        if self._is_out_of_time and result.outcome is Outcome.LOST:
            message = "its pilot ran out of time"
        elif self._is_signalled and not (self._is_out_of_time and result.succeeded):
            message = "its pilot was ended by the batch system"
        else:
            return result
        if self._time_s and result.wall_ms >= 500 * self._time_s:
            weight = pilot_terms.HEAVY_CUT_OFF
        # What else it has left is of a run that does not count.
        parcel = result.parcel if result.parcel and result.parcel.role == "checkpoint" else None
        evicted = replace(result, outcome=Outcome.EVICTED, message=message, parcel=parcel)
        return replace(evicted, cut_off=weight)


def _since(since_ms: int | None, now_ms: int, holds: bool) -> int | None:
    return (now_ms if since_ms is None else since_ms) if holds else None


def _after(since_ms: int | None, wait_s: float) -> int:
    return FOREVER_MS if since_ms is None else since_ms + int(1000 * wait_s)
