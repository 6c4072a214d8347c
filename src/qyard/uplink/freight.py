"""Moves jobs' files to and from the manager. It works in threads, beside the event loop."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from qyard.model.attempts import Result
from qyard.model.errors import RefusedError
from qyard.uplink.carrier import Carrier
from qyard.uplink.left_files import LeftFiles
from qyard.uplink.parcels import Parcels
from qyard.uplink.pool_files import PoolFiles
from qyard.wire.addresses import Address

PARCELS_AT_ONCE = 3
FIRST_PAUSE_S, LONGEST_PAUSE_S = 1, 16

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class Freight:
    def __init__(
        self,
        files: LeftFiles,
        carrier: Carrier,
        on_progress: Callable[[], None],
        at_once: int = PARCELS_AT_ONCE,
    ) -> None:
        self._carrier = carrier
        self._loop, self._turn = asyncio.get_running_loop(), asyncio.Semaphore(at_once)
        self.pool = pool = PoolFiles(self._introduction, carrier.token.has_standby)
        self._parcels = Parcels(files, pool, lambda: self._on_loop(on_progress))

    async def hand_in(self, result: Result) -> Result:
        """One that is refused gives up its turn, since a smaller one may fit."""
        pause_s = FIRST_PAUSE_S
        while True:
            try:
                return await self._try_to_hand_in(result)
            except RefusedError as error:
                if pause_s == FIRST_PAUSE_S:
                    log.warning("a job's outputs wait here: %s", error.cause)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    async def _try_to_hand_in(self, result: Result) -> Result:
        async with self._turn:
            return await in_thread(lambda: self._parcels.hand_in(result))

    def _introduction(self) -> tuple[Address, bytes, str] | None:
        return self._on_loop(self._carrier.introduction).result()

    def _on_loop(self, work: Callable[[], _T]) -> Future[_T]:
        done: Future[_T] = Future()
        with contextlib.suppress(RuntimeError):  # The daemon is exiting, and the thread with it.
            self._loop.call_soon_threadsafe(_fulfil, done, work)
        return done


async def in_thread(work: Callable[[], _T]) -> _T:
    """Not in an executor, whose threads a daemon would wait for as it exits."""
    done: Future[_T] = Future()
    threading.Thread(target=_fulfil, args=(done, work), daemon=True).start()
    return await asyncio.wrap_future(done)


def _fulfil(done: Future[_T], work: Callable[[], _T]) -> None:
    if done.set_running_or_notify_cancel():
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)
