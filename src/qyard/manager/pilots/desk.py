"""The routes about pilots. To a user, the sources of others do not exist."""

import asyncio
import contextlib
import time

from msgspec import to_builtins
from msgspec.structs import replace

from qyard.manager.catalog import Caller
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.access import Access
from qyard.manager.doors.credentials import Credentials, Grant
from qyard.manager.engine import Engine
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.pilots import stories
from qyard.manager.pilots.yard import Berth, PilotYard
from qyard.manager.queue.listings import Json
from qyard.manager.requests import Nothing
from qyard.model.errors import InputError, RefusedError
from qyard.model.pilots import Errand, ErrandAsked, Removal, Source, SourcesAsked, SourceState
from qyard.wire.addresses import format_address

MAX_SOURCES_PER_USER = 32
MAX_SOURCE_CHARS = 1 << 20


class PilotDesk:
    def __init__(
        self,
        yard: PilotYard,
        engine: Engine,
        access: Access,
        credentials: Credentials,
        directory: PoolDirectory,
        undelivered: Undelivered,
    ) -> None:
        self._yard, self._engine, self._access = yard, engine, access
        self._credentials, self._directory = credentials, directory
        self._news = asyncio.Event()  # A source has been added.
        self._issuing = asyncio.Lock()
        undelivered.has_pilots = lambda caller: bool(self._open_to(caller))

    async def listing(self, request: Nothing, caller: Caller) -> Json:
        for berth in (berths := self._own(caller)):
            self._yard.observe(berth)
        told = [stories.listed(berth, self._engine.core) for berth in berths]
        addresses = await asyncio.to_thread(self._directory.addresses)
        await self._engine.journal.settled()
        return {"sources": told, "addresses": [*map(format_address, addresses)]}

    async def add(self, source: Source, caller: Caller) -> Json:
        self._require_allowed(caller)
        source.system.require_whole()
        if len(repr(source)) > MAX_SOURCE_CHARS:
            raise InputError(f"with its environment it is past {MAX_SOURCE_CHARS:,} characters")
        if "\0" in "".join((source.name, source.ssh, source.setup, source.image, *source.options)):
            raise InputError("it holds a NUL")
        own = [berth.fleet.source for berth in self._own(caller)]
        if source not in own:  # Otherwise the request was repeated.
            if any(other.name == source.name for other in own):
                fix = "give another --name, or end those first with qs pilots remove"
                raise RefusedError(f"you have pilots called {source.name!r} already", fix=fix)
            if source.id in self._yard.berths:
                raise RefusedError("its id is taken", fix="try again")
            if len(own) >= MAX_SOURCES_PER_USER:
                raise RefusedError(f"you have reached the limit of {MAX_SOURCES_PER_USER} sources")
            self._yard.add(source, SourceState(source.id, caller.name, caller.courier, time.time()))
            self._news.set()
            self._news = asyncio.Event()
        await self._engine.journal.durable()
        return {}

    async def remove(self, request: Removal, caller: Caller) -> Json:
        for berth in self._own(caller):
            if berth.fleet.source.id in request.sources:
                berth.fleet.remove(time.time(), force=request.force)
                berth.stirred.set()
                self._yard.stir()
        await self._engine.journal.durable()
        return {}

    async def sources(self, request: SourcesAsked, caller: Caller) -> Json:
        """Those that the caller's courier is to tend, as soon as there is a new one."""

        def offered() -> dict[str, Berth]:
            return {n: one for n, one in self._open_to(caller).items() if n not in request.declined}

        for source, berth in offered().items():
            if source in request.known:
                self._claim(berth, caller)
        if offered().keys() == set(request.known):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), request.timeout_s)
        await self._engine.journal.durable()
        found = offered()
        return {
            "tended": [*found],
            "new": [one.fleet.source for n, one in found.items() if n not in request.known],
            "declined": [source for source in request.declined if source in self._yard.berths],
        }

    async def errand(self, request: ErrandAsked, caller: Caller) -> Json:
        """Hears how the last one went, and gives the next as soon as there is one."""
        if (berth := self._open_to(caller).get(request.source)) is None:
            return {"errand": None, "is_over": request.source not in self._yard.berths}
        self._claim(berth, caller)
        fleet, errand = berth.fleet, None
        if request.account:
            self._yard.observe(berth)
            fleet.hear(request.account, time.time())
            self._yard.stir()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(request.timeout_s):
                while not (fleet.is_gone or (errand := self._next(berth, caller))):
                    berth.stirred.clear()
                    await berth.stirred.wait()
        await self._engine.journal.durable()
        if errand and errand.kind == "submit":
            errand = await asyncio.shield(self._with_token(berth, errand))
        return {"errand": to_builtins(errand), "is_over": fleet.is_gone}

    def _next(self, berth: Berth, caller: Caller) -> Errand | None:
        if not (self._is_allowed(caller) or berth.fleet.state.is_removed):
            berth.fleet.remove(time.time(), force=False)
        return berth.fleet.errand(time.time())

    async def _with_token(self, berth: Berth, errand: Errand) -> Errand | None:
        fleet, (mark,) = berth.fleet, errand.marks
        async with self._issuing:
            if (pilot := fleet.live.get(mark)) is None:
                return None
            owner, until = fleet.state.owner, fleet.expires_at(pilot)
            grant = Grant("node", mark, until, only_owner=owner, only_name=mark)
            try:
                token = await asyncio.to_thread(self._credentials.issue, grant, pilot.token)
            except OSError as error:
                raise RefusedError(f"cannot record a pilot's token: {error.strerror}") from None
            if mark not in fleet.live:
                self._credentials.discard(pilot.token)
                return None
        return replace(errand, token=str(token))

    def _claim(self, berth: Berth, caller: Caller) -> None:
        if not berth.is_tended:
            self._yard.stir()
        berth.courier, berth.seen_s = caller.courier, time.monotonic()

    def _own(self, caller: Caller) -> list[Berth]:
        return [one for one in self._yard.by_owner.get(caller.name, ()) if not one.fleet.is_gone]

    def _open_to(self, caller: Caller) -> dict[str, Berth]:
        """A courier with the same home, as on another login node, stands in for an absent one."""
        home = caller.courier.rpartition(":")[2]
        return {
            berth.fleet.source.id: berth
            for berth in self._own(caller)
            if berth.fleet.state.courier.rpartition(":")[2] == home
            and (berth.courier == caller.courier or not berth.is_tended)
        }

    def _is_allowed(self, caller: Caller) -> bool:
        return caller.is_admin or self._access.settings.pilots

    def _require_allowed(self, caller: Caller) -> None:
        if not self._is_allowed(caller):
            fix = "ask its admin for `pilots = true` under [access] in qm.toml"
            raise RefusedError("this pool does not let users bring pilots", fix=fix)
