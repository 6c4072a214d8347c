"""Runs a core's tick once after each burst of events, and when the core asks to be woken."""

import asyncio
from collections.abc import Callable

from qyard.host.clock import boot_ms

LONGEST_SLEEP_MS = 10_000  # The loop's own clock stands still while the host is suspended.


class Pacer:
    def __init__(self, tick: Callable[[], int | None]) -> None:
        """`tick` returns when it wants to run next, on the boot clock."""
        self._tick, self._loop = tick, asyncio.get_running_loop()
        self._is_queued = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at_ms = 0

    def soon(self) -> None:
        if not self._is_queued:
            self._is_queued = True
            self._loop.call_soon(self._run)

    def _run(self) -> None:
        wake_at_ms = self._tick()
        self._is_queued = False
        if wake_at_ms is None or (self._timer and self._timer_at_ms <= wake_at_ms):
            return
        if self._timer:
            self._timer.cancel()
        delay_ms = min(max(1, wake_at_ms - boot_ms()), LONGEST_SLEEP_MS)
        self._timer = self._loop.call_later(delay_ms / 1000, self._ring)
        self._timer_at_ms = boot_ms() + delay_ms

    def _ring(self) -> None:
        self._timer = None
        self.soon()
