"""Runs a core's tick once after each burst of events, and when the core asks to be woken."""

import asyncio
import logging
import os
from collections.abc import Callable
from typing import Any

from qyard.host.clock import boot_ms
from qyard.host.state_dir import Post

LOOK_AT_POST_S = 5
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


def crash(error: BaseException) -> None:
    """A core that raised may be half way through a change. Its durable state is not."""
    logging.getLogger(__name__).critical("stopping on an internal error", exc_info=error)
    os._exit(70)


def crash_on_internal_errors(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error is None or isinstance(error, OSError):
        logging.getLogger(__name__).warning("%s: %s", context["message"], error)
    else:
        crash(error)


async def until_abolished(post: Post) -> None:
    while not await asyncio.to_thread(post.is_abolished):
        await asyncio.sleep(LOOK_AT_POST_S)
    logging.getLogger(__name__).error("stopping, because %s has been removed", post.directory)
