"""How much of the manager's time one user's expressions may take.

A core has no clock to time itself by, so work is priced in microseconds from what was done.
"""

from qyard.classad.limits import STEP_SECONDS

BURST_US = 40_000
EARNED_US_PER_MS = 400
US_PER_STEP = STEP_SECONDS * 1e6


class OverBudgetError(Exception):
    """The work can go on at `until_ms`. What was done so far is kept."""

    def __init__(self, until_ms: int) -> None:
        self.until_ms = until_ms


class Budget:
    def __init__(self) -> None:
        self._paid_off_ms = 0.0

    def check(self, now_ms: int) -> None:
        if (self._paid_off_ms - now_ms) * EARNED_US_PER_MS > BURST_US:
            raise OverBudgetError(int(self._paid_off_ms))

    def spend(self, work_us: float, now_ms: int) -> None:
        self._paid_off_ms = max(self._paid_off_ms, now_ms) + work_us / EARNED_US_PER_MS
