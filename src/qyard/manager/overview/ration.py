"""Work whose result all callers share, and which gets only so much of qm's time."""

import asyncio
import time
from collections.abc import Callable, Iterator

from qyard.manager.pacing import Turns

WATCHED_SHARE = 0.05


class Ration:
    def __init__(self, work: Callable[[], Iterator[None]]) -> None:
        self._work = work
        self._ended_s = self._cost_s = 0.0
        self._task: asyncio.Task[None] | None = None

    async def refresh(self, share: float = WATCHED_SHARE) -> None:
        """Does the work again if it is due. A caller who hangs up does not break it off."""
        if self._task is None or self._task.done():
            if (time.monotonic() - self._ended_s) * share < self._cost_s:
                return
            self._task = asyncio.create_task(self._do())
        await asyncio.shield(self._task)

    async def _do(self) -> None:
        turns, cost_s, began_s = Turns(), 0.0, time.thread_time()
        for _ in self._work():
            cost_s += time.thread_time() - began_s
            await turns.pause_if_due()
            began_s = time.thread_time()
        self._cost_s, self._ended_s = cost_s + time.thread_time() - began_s, time.monotonic()
