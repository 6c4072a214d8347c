"""Drops the output, and later the records, of submissions that ended long ago."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TypeVar

from qyard.host import layout, logs
from qyard.host.clock import boot_ms
from qyard.host.files import remove_if_present
from qyard.manager.care.pause import removing
from qyard.manager.care.settings import RetentionSettings
from qyard.manager.catalog import Catalog
from qyard.manager.files.spool import Spool
from qyard.manager.journal import Journal
from qyard.manager.queue.commands import Commands
from qyard.manager.store import history, rows
from qyard.manager.store.database import Database, Row
from qyard.manager.store.history import Stage
from qyard.manager.store.tables import delete_rows
from qyard.model.attempts import output_file_name
from qyard.model.errors import RefusedError
from qyard.spool.sweeping import entries

SHORTEST_PERIOD_S, LONGEST_PERIOD_S, FIRST_PASS_AFTER_S = 1, 600, 30
REST_PER_WORK = 4  # So it has the store for a fifth of the time at most.
ANY_DATE = 1 << 62

_T = TypeVar("_T")
log = logging.getLogger(__name__)


class Retention:
    def __init__(
        self, directory: str, journal: Journal, catalog: Catalog, commands: Commands, spool: Spool
    ) -> None:
        self._directory, self._output = directory, os.path.join(directory, layout.OUTPUT)
        self._journal, self._catalog, self._commands = journal, catalog, commands
        self._spool, self._changed = spool, asyncio.Event()
        self._settings = RetentionSettings()
        self._booted_at = time.time() - boot_ms() / 1000
        with removing(directory):
            pass  # Its file is made now, while the disk has room.

    def configure(self, settings: RetentionSettings) -> None:
        logs.limit(settings.max_log_bytes)
        if settings != self._settings:
            self._settings = settings
            self._changed.set()

    async def run(self) -> None:
        period_s: float = FIRST_PASS_AFTER_S
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), period_s)
            self._changed.clear()
            try:
                await self._pass()
            except RefusedError as error:
                log.warning("old jobs stay for now: %s", error.cause)
            period_s = min(max(SHORTEST_PERIOD_S, self._settings.output_s / 10), LONGEST_PERIOD_S)

    async def _pass(self) -> None:
        async for page in self._pages(Stage.LOSING_OUTPUT, ANY_DATE):  # Broken off earlier.
            await self._drop_output(page)
        async for page in self._pages(Stage.WHOLE, self._date_before(self._settings.output_s)):
            await self._drop_output(await self._unneeded(page, wholly=False))
        await self._trim_output()
        before = self._date_before(self._settings.history_s)
        async for page in self._pages(Stage.WITHOUT_OUTPUT, before):
            await self._withdraw(page)
        async for page in self._pages(Stage.GOING, ANY_DATE):
            erase = partial(history.erase_some, clusters=[cluster for _, cluster in page])
            while not await self._write(erase):
                pass
        for (day,) in await self._read(history.days_of_appetites, before):
            await self._write(partial(history.drop_appetites, day=day))

    def _date_before(self, age_s: float) -> int:
        """A wall clock that jumps ahead while qm runs ages nothing."""
        now = min(time.time(), self._booted_at + boot_ms() / 1000)
        return int(max(0, now - age_s))

    async def _pages(self, stage: Stage, before: int) -> AsyncIterator[list[Row]]:
        after: Row = (-1, 0)
        while page := await self._read(history.ended, stage, before, after):
            yield page
            after = page[-1]

    async def _unneeded(self, page: Sequence[Row], *, wholly: bool) -> list[Row]:
        """A node keeps its output while its workflow is live, and its records while that does."""
        clusters, live = [cluster for _, cluster in page], self._catalog.live
        needed = await self._read(history.awaited, clusters)
        above = await self._read(history.workflows_above, clusters)
        needed.update(c for c in clusters if any(wholly or one in live for one in above[c]))
        needed.update(c for c in clusters if c in live or self._spool.is_guest(c))
        return [row for row in page if row[1] not in needed]

    async def _trim_output(self) -> None:
        if (limit := self._settings.max_output_bytes) is None:
            return
        sizes = (status.st_size for _, status in await asyncio.to_thread(entries, self._output))
        if (excess := sum(sizes) - limit) <= 0:
            return
        async for page in self._pages(Stage.WHOLE, ANY_DATE):
            for row in await self._unneeded(page, wholly=False):
                if (excess := excess - await self._drop_output([row])) <= 0:
                    return

    async def _drop_output(self, page: Sequence[Row]) -> int:
        """Returns the size of the files that went."""
        if not (clusters := [cluster for _, cluster in page]):
            return 0
        await self._write(partial(history.advance, chosen=page, stage=Stage.LOSING_OUTPUT))
        freed = 0
        while found := await self._read(history.results, clusters):
            freed += await self._spool.run(partial(self._remove_files, found))
            serials = [(serial,) for serial, _ in found]
            await self._write(partial(delete_rows, table="results", keys=serials))
        await self._write(partial(history.advance, chosen=page, stage=Stage.WITHOUT_OUTPUT))
        return freed

    def _remove_files(self, results: Sequence[Row]) -> int:
        freed = 0
        with removing(self._directory) as may:
            if not may:
                raise RefusedError("a backup or a check is under way")
            for serial, blob in results:
                for stream, kept in enumerate(rows.result(blob).kept):
                    if isinstance(kept, int):
                        name, freed = output_file_name(serial, stream), freed + kept
                        remove_if_present(os.path.join(self._output, name))
        return freed

    async def _withdraw(self, page: Sequence[Row]) -> None:
        began_s, live = time.monotonic(), self._catalog.live
        if not (page := await self._unneeded(page, wholly=True)):
            return
        async with self._commands.nothing_reviving() as is_quiet:
            parents = {parent for child in live.values() for parent in child.parents}
            page = [row for row in page if row[1] not in parents and row[1] not in live]
            if page and is_quiet:
                with self._catalog.dropping([cluster for _, cluster in page]):
                    await self._journal.write(partial(history.withdraw, chosen=page))
        await asyncio.sleep(REST_PER_WORK * (time.monotonic() - began_s))

    async def _read(self, query: Callable[..., _T], *values: object) -> _T:
        return await self._catalog.read(lambda store: query(store.database, *values))

    async def _write(self, work: Callable[[Database], object]) -> object:
        began_s, answer = time.monotonic(), await self._journal.write(work)
        await asyncio.sleep(REST_PER_WORK * (time.monotonic() - began_s))
        return answer
