"""Lets go of the holds that no job needs. It goes by the disk, so it also works after a crash."""

import asyncio
import contextlib
import logging
import os
import time
from functools import partial

from qyard.manager.care.pause import removing
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.files.spool import Spool
from qyard.manager.store import Store
from qyard.model.errors import NoRoomError, RefusedError
from qyard.model.ranges import RangeSet
from qyard.model.states import State
from qyard.spool.shelf import JOBS, NAMES, PARCELS, Shelf
from qyard.spool.sweeping import entries, measure, sweep

SHORTEST_PERIOD_S, LONGEST_PERIOD_S = 1, 60
IN_PROGRESS_S = 30  # What is younger may belong to a submission that is being made.
ABANDONED_S = 600  # At the least, an upload that broke off can be resumed for this long.
HASTE_EVERY_S = 1

log = logging.getLogger(__name__)


class Collector:
    def __init__(self, catalog: Catalog, spool: Spool) -> None:
        self._catalog, self._spool = catalog, spool
        self._used, self._sweeping = asyncio.Event(), asyncio.Lock()
        self._with_failures: set[int] = set()  # Of the submissions that have ended.
        self._delivered_at: dict[str, int] = {}  # By hold.
        self._hasty_s = 0.0
        spool.on_use, spool.make_room = self._used.set, self.make_room

    async def run(self) -> None:
        while True:
            self._used.clear()
            began_s, is_left = time.monotonic(), await self._sweep(None, in_haste=False)
            taken_s, settings = time.monotonic() - began_s, self._spool.settings
            if not is_left:
                await self._used.wait()
            period_s = (
                min(settings.keep_unused_s, settings.keep_outputs_s, 4 * LONGEST_PERIOD_S) / 4
            )
            await asyncio.sleep(max(SHORTEST_PERIOD_S, period_s, 20 * taken_s))

    def reconsider(self, cluster: int) -> None:
        self._with_failures.discard(cluster)

    async def make_room(self, only: Shelf | None) -> None:
        """Also drops what was kept only in case it would be wanted."""
        if only:
            await self._sweep(only, in_haste=True)
        elif time.monotonic() - self._hasty_s >= HASTE_EVERY_S:
            await self._sweep(None, in_haste=True)
            self._hasty_s = time.monotonic()

    async def _sweep(self, only: Shelf | None, *, in_haste: bool) -> bool:
        is_left = False
        async with self._sweeping:
            for shelf in [only] if only else list(self._spool.shelves.values()):
                try:
                    with removing(os.path.dirname(self._spool.directory)) as may:
                        is_left |= not may or await self._sweep_shelf(shelf, in_haste)
                except NoRoomError:  # The store is behind, so it cannot say what is needed.
                    is_left = True
                except RefusedError as error:
                    log.error("cannot collect the files of %s: %s", shelf.owner, error.cause)
                    is_left = True
        return is_left

    async def _sweep_shelf(self, shelf: Shelf, in_haste: bool) -> bool:
        settings, run = self._spool.settings, self._spool.run
        unused_s = 0 if in_haste else settings.keep_unused_s
        abandoned_s = IN_PROGRESS_S if in_haste else max(ABANDONED_S, unused_s)
        await self._release_inputs(shelf)
        await self._release_parcels(shelf, 0 if in_haste else settings.keep_outputs_s)
        is_left = await run(partial(sweep, shelf, unused_s, abandoned_s))
        if self._spool.quota_of(shelf) is not None:
            shelf.used_bytes = await run(partial(measure, shelf))
        return is_left

    async def _release_inputs(self, shelf: Shelf) -> None:
        live, in_use = self._catalog.live, []
        for name, status in await self._spool.run(partial(entries, shelf.path(JOBS))):
            if not name.isdecimal():
                continue
            number, age_s = int(name), time.time() - status.st_ctime
            if number in live:
                in_use.append(name)
            elif await self._is_over(number, age_s) and number not in live:
                shelf.discard(shelf.path(JOBS, name))  # At once, or a retry could come between.
                self._with_failures.discard(number)
        await self._spool.run(partial(_touch, [shelf.path(JOBS, name) for name in in_use]))

    async def _is_over(self, number: int, age_s: float) -> bool:
        """Failed jobs keep their inputs for a while, for `qs retry`."""
        if number not in self._with_failures:
            states = await self._catalog.read(partial(Store.states, cluster=number))
            if states is None or states.live:
                return states is None and age_s > IN_PROGRESS_S
            if State.FAILED not in states.bounds:
                return True
            if (await self._catalog.cluster(number, Caller("", is_admin=True))).record.origin:
                return True  # A guest is retried upstream.
            self._with_failures.add(number)
        return age_s >= self._spool.settings.keep_failed_s

    async def _release_parcels(self, shelf: Shelf, keep_s: float) -> None:
        unknown: dict[int, dict[tuple[int, int], str]] = {}
        holds, expired = {}, []
        for name, _ in await self._spool.run(partial(entries, shelf.path(PARCELS))):
            with contextlib.suppress(ValueError):
                number, proc, serial = map(int, name.split("."))
                holds[hold := shelf.path(PARCELS, name)] = number
                if hold not in self._delivered_at and not self._is_open(number, proc, serial):
                    unknown.setdefault(number, {})[proc, serial] = hold
        for number, found in unknown.items():
            expired += await self._unneeded(shelf, number, found)
        oldest = time.time() - keep_s
        expired += (hold for hold in holds if self._delivered_at.get(hold, oldest + 1) <= oldest)
        for hold in expired:
            self._delivered_at.pop(hold, None)
            del holds[hold]
        named = {str(number) for number in (*holds.values(), *self._catalog.live)}

        def discard() -> None:
            for hold in expired:
                shelf.discard(hold)
            for name, status in entries(shelf.path(NAMES)):
                if name not in named and time.time() - status.st_mtime >= min(
                    keep_s, IN_PROGRESS_S
                ):
                    shelf.discard(shelf.path(NAMES, name))

        await self._spool.run(discard)

    def _is_open(self, number: int, proc: int, serial: int) -> bool:
        if self._spool.is_guest(number):
            return True
        cluster = self._catalog.live.get(number)
        job = cluster.jobs.get(proc) if cluster else None
        if job is None or (placement := job.placement) is None:
            return False
        return (
            0 <= serial - placement.serial < (len(placement.gang.members) if placement.gang else 1)
        )

    async def _unneeded(
        self, shelf: Shelf, number: int, holds: dict[tuple[int, int], str]
    ) -> list[str]:
        procs = RangeSet.of(proc for proc, _ in holds)
        jobs = await self._catalog.read(partial(Store.jobs, cluster=number, procs=procs))
        records = await self._catalog.read(partial(Store.deliveries, cluster=number, procs=procs))
        has_inputs = os.path.exists(shelf.path(JOBS, str(number)))
        for job in jobs:
            if job.checkpoint and job.state is not State.CANCELLED and has_inputs:
                holds.pop((job.proc, job.checkpoint[0]), None)
        for record in records:
            for rank in (0, *(rank for rank, _ in record.others)):
                hold = holds.pop((record.proc, record.serial + rank), None)
                if hold and record.delivered_at:
                    self._delivered_at[hold] = record.delivered_at
        return list(holds.values())


def _touch(holds: list[str]) -> None:
    """So that a hold's age counts from when its submission was last seen live."""
    for hold in holds:
        with contextlib.suppress(FileNotFoundError):
            os.utime(hold)
