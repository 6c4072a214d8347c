"""Moves jobs' files to and from the manager. It works in threads, beside the event loop."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from qyard.host.loop import fulfil, in_thread
from qyard.model.attempts import Result, parcel_link_name
from qyard.model.errors import DamagedError, RefusedError
from qyard.model.states import Outcome
from qyard.spool.packs import MAX_PIECES, MIN_PACK_BYTES, Piece, push
from qyard.spool.sweeping import entries
from qyard.uplink.carrier import Carrier
from qyard.uplink.left_files import LeftFiles
from qyard.uplink.pool_files import PoolFiles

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
        self._files, self._on_progress = files, on_progress
        self._loop, self._turn = asyncio.get_running_loop(), asyncio.Semaphore(at_once)
        self.pool = PoolFiles(
            lambda: self._on_loop(carrier.introduction).result(), carrier.token.has_standby
        )

    async def hand_in(self, result: Result) -> Result:
        """Returns once the manager has all of the parcel, or cannot ever."""
        pause_s = FIRST_PAUSE_S
        while True:
            try:
                async with self._turn:
                    await in_thread(partial(self._upload, result))
                return result
            except (OSError, DamagedError) as error:
                cause = error.strerror if isinstance(error, OSError) else error.cause
                message = f"its outputs were damaged on the node: {cause}"
                return replace(result, outcome=Outcome.OUTPUT_FAILED, message=message, parcel=None)
            except RefusedError as error:  # It gives up its turn, since a smaller one may fit.
                if pause_s == FIRST_PAUSE_S:
                    log.warning("a job's outputs wait here: %s", error.cause)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _upload(self, result: Result) -> None:
        folder = self._files.path(result.serial, parcel_link_name(result.serial))
        sizes = [(name, status.st_size, 0) for name, status in entries(folder)]
        # Asking first would cost more than a small parcel does.
        is_small = len(sizes) <= MAX_PIECES and sum(size for _, size, _ in sizes) <= MIN_PACK_BYTES
        missing = sizes if is_small else []
        request = {"serial": result.serial, "parcel": msgspec.to_builtins(result.parcel)}

        def opener(digest: str) -> Callable[[], int]:
            return partial(self._files.open, result.serial, os.path.join(folder, digest))

        while True:
            push(missing, opener, partial(self._send, result.serial))
            if not (missing := json.loads(self.pool.call("parcel", request))["missing"]):
                return

    def _send(self, serial: int, pieces: list[Piece], payload: bytes) -> bool:
        answer = self.pool.call("upload", {"serial": serial, "pieces": pieces}, payload=payload)
        self._on_loop(self._on_progress)
        return bool(json.loads(answer)["accepted"])

    def _on_loop(self, work: Callable[[], _T]) -> Future[_T]:
        done: Future[_T] = Future()
        with contextlib.suppress(RuntimeError):  # The daemon is exiting, and the thread with it.
            self._loop.call_soon_threadsafe(fulfil, done, work)
        return done
