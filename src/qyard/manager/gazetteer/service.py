"""Puts the directory of sites together, and keeps it going."""

import asyncio
import contextlib
from random import SystemRandom

from aiohttp import web

import qyard
from qyard.classad import parse_expr
from qyard.gazetteer.browsing import Viewpoint
from qyard.gazetteer.holdings import OWN, Holdings
from qyard.host.clock import boot_ms
from qyard.manager.catalog import Caller
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.routes import decode
from qyard.manager.engine import Engine
from qyard.manager.gazetteer.census import Census
from qyard.manager.gazetteer.exchange import Inbox, Outbox
from qyard.manager.gazetteer.listing import Page, SitesQuery
from qyard.manager.gazetteer.publishing import Publishing
from qyard.manager.gazetteer.snapshots import Snapshots
from qyard.manager.sessions.gateway import Gateway
from qyard.manager.settings import ManagerSettings
from qyard.manager.site.upstream import Upstream
from qyard.scheduling.rules import EVERYONE

FOLDER = "sites.cache"
VOUCH_PERIOD_S = 1.5
CENSUS_GAP_S = 0.2
CENSUS_REST_FACTOR = 9  # However large and busy the pool, counting takes a tenth of the time.
TIDY_PERIOD_S = 1
FIRST_READING_PATIENCE_S = 5  # Of a listing, for the published files after a start.


class Gazetteer:
    def __init__(
        self, directory: PoolDirectory, engine: Engine, gateway: Gateway, upstream: Upstream
    ) -> None:
        self._engine, self._upstream = engine, upstream
        self._holdings = holdings = Holdings(SystemRandom(), boot_ms())
        self._census, self._outbox = Census(engine, holdings.own), Outbox(upstream, holdings)
        self._inbox = Inbox(gateway, holdings, self._hear_of_change)
        self._publishing = Publishing(directory.path, holdings.own, self._outbox.stir)
        self._snapshots = Snapshots(directory.file(FOLDER), holdings)
        self._is_loaded, self._stirred = asyncio.Event(), asyncio.Event()
        self._has_work = asyncio.Event()  # A pool without links does nothing until it is asked.

    def configure(self, settings: ManagerSettings) -> None:
        self._settings, own = settings, settings.directory
        self._viewpoint = Viewpoint(own.own_name(self._upstream.name), own.silent_after_ms)
        self._holdings.limits = own.limits
        self._census.facts = {"Name": self._viewpoint.name, **_terms(settings), **own.attributes}
        self._publishing.configure(own.publish)
        self._engine.after_tick = self._stirred.set if self._upstream.name else lambda: None
        self._stirred.set()
        self._has_work.set()

    async def list(self, request: web.BaseRequest, caller: Caller) -> web.Response:
        query = await decode(request, SitesQuery)
        page = Page(query, self._holdings, self._viewpoint)
        await self._is_loaded.wait()
        if query.start is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(FIRST_READING_PATIENCE_S):
                    await self._publishing.has_read.wait()
            self._holdings.expire(boot_ms())
            await self._census.take()
            await self._engine.journal.settled()
        return await page.fill()

    def withdraw(self, site: str) -> None:
        self._holdings.withdraw(site, boot_ms())
        self._hear_of_change()

    async def run(self) -> None:
        self.configure(self._settings)  # By now the link has its name.
        async with asyncio.TaskGroup() as group:
            group.create_task(self._publishing.run())
            async for path, section in self._snapshots.load():
                if path == OWN:
                    self._census.recall(section)
                else:
                    self._holdings.restore(path, section)
            self._holdings.expire(boot_ms())
            self._is_loaded.set()
            group.create_task(self._inbox.run())
            group.create_task(self._tidy())
            await self._publishing.has_read.wait()
            await self._report()

    async def close(self) -> None:
        if self._is_loaded.is_set():
            await self._snapshots.save(with_own=bool(self._upstream.name), is_last=True)

    def _hear_of_change(self) -> None:
        self._has_work.set()
        self._outbox.stir()

    async def _report(self) -> None:
        is_open = False
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(VOUCH_PERIOD_S if self._upstream.name else None):
                    await self._stirred.wait()
            self._stirred.clear()
            if not self._upstream.name:
                continue
            cost_s = await self._census.take()
            if not is_open:
                self._outbox.open()
                is_open = True
            self._outbox.stir()
            await asyncio.sleep(max(CENSUS_GAP_S, cost_s * CENSUS_REST_FACTOR))

    async def _tidy(self) -> None:
        while await self._has_work.wait():
            await asyncio.sleep(TIDY_PERIOD_S)
            self._holdings.expire(boot_ms())
            await self._snapshots.save(with_own=bool(self._upstream.name))
            if not (self._upstream.name or any(path for path, _ in self._holdings.sections())):
                self._has_work.clear()


def _terms(settings: ManagerSettings) -> dict[str, object]:
    """The pool's policy and limits, but not those for any one user, nor how users are mapped."""
    everyone, guests = settings.users.get(EVERYONE), settings.upstream
    terms: dict[str, object] = {
        "Version": qyard.__version__,
        "SharedFileSystem": settings.shared_file_system,
        "MaxRunningPerUser": everyone and everyone.max_running,
        "MaxQueuedPerUser": everyone and everyone.max_queued,
        "MaxCpusPerUser": everyone and everyone.max_cpus,
        "MaxGPUsPerUser": everyone and everyone.max_gpus,
    }
    if guests.token:
        terms |= {
            "GuestPolicy": parse_expr(str(guests.policy)),
            "MaxRunningGuests": guests.max_running,
            "MaxGuestCpus": guests.max_cpus,
            "MaxRunningGuestsPerUser": guests.max_running_per_user,
            "MaxGuestCpusPerUser": guests.max_cpus_per_user,
        }
    return {name: value for name, value in terms.items() if value is not None}
