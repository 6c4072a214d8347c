"""/v1/sites: entries as lines of JSON, a page at a time."""

import asyncio
import json
import time
from functools import lru_cache
from typing import Annotated

import msgspec
from aiohttp import web

from qyard.classad import Ad, Memo
from qyard.classad.sheets import Item, Sheet
from qyard.gazetteer import browsing
from qyard.gazetteer.browsing import Sieve, Stamps, TooCostlyError, Viewpoint
from qyard.gazetteer.holdings import Holdings
from qyard.gazetteer.section import Section
from qyard.host.clock import boot_ms
from qyard.manager.pacing import Turns
from qyard.manager.queue.listings import constraint
from qyard.model.errors import InputError

PAGE_BYTES = 1 << 20
LONGEST_PAGE_S = 1.0
KEYS_AT_ONCE = 160

_Name = Annotated[str, msgspec.Meta(max_length=256)]
_Names = Annotated[tuple[_Name, ...], msgspec.Meta(max_length=256)]


class SitesQuery(msgspec.Struct, frozen=True):
    kinds: _Names = ()  # By default all.
    where: str | None = None
    columns: _Names = ()
    long: bool = False  # The long form of ads, in place of lines of JSON.
    start: tuple[str, str] | None = None  # The Qyard-Next of the page before.


class Page:
    def __init__(self, query: SitesQuery, holdings: Holdings, viewpoint: Viewpoint) -> None:
        condition, wall_s = constraint(query.where), time.time()
        if condition and Memo().trace(condition, Ad(), None, now=wall_s).hit_limit:
            raise InputError("--where takes more work to evaluate than the limit allows")
        self._query, self._holdings, self._viewpoint = query, holdings, viewpoint
        self._kinds = tuple(map(str.lower, query.kinds))
        self._sieve, self._has_sifted = Sieve(condition, wall_s) if condition else None, False
        self._sheet = _sheet(query.columns, query.long)
        self._pieces, self._size = list[bytes](), 0
        self._turns, self._deadline_s = Turns(), time.monotonic() + LONGEST_PAGE_S

    async def fill(self) -> web.Response:
        headers, (first_path, first_key) = {}, self._query.start or ("", "")
        sections = browsing.in_order(self._holdings, first_path)
        for place, (path, section) in enumerate(sections):
            try:
                key = await self._add(path, section, first_key if path == first_path else "")
            except TooCostlyError:
                # One site's ads must not keep a user from those of the others.
                headers["Qyard-Skipped"] = json.dumps(path or self._viewpoint.name)
                for following, _ in sections[place + 1 : place + 2]:
                    headers["Qyard-Next"] = json.dumps((following, ""))
                break
            if key is not None:
                headers["Qyard-Next"] = json.dumps((path, key))
                break
        body = b"".join(self._pieces)
        kind = "text/plain" if self._query.long else "application/x-ndjson"
        return web.Response(body=body, headers=headers, content_type=kind)

    async def _add(self, path: str, section: Section, first: str) -> str | None:
        """Returns the key with which the next page begins, if this one is full."""
        while True:
            keys, held = browsing.batch_of(section, self._kinds, first, KEYS_AT_ONCE)
            if not keys:
                return None
            if self._size >= PAGE_BYTES:
                return keys[0]
            stamps = browsing.stamps_of(path, section, self._viewpoint, boot_ms())
            items = browsing.items_of(keys, held, stamps)
            if self._sieve is None:
                self._write(items)
            elif (done := await self._sift(self._sieve, items)) < len(keys):
                return keys[done]
            first = f"{keys[-1]}\0"
            await asyncio.sleep(0)  # So short a turn calls for no rest.

    async def _sift(self, sieve: Sieve, items: list[Item]) -> int:
        """Returns for how many there was time."""
        chosen = list[Item]()
        try:
            for place, item in enumerate(items):
                if self._has_sifted and time.monotonic() > self._deadline_s:
                    return place
                self._has_sifted = True
                chosen += [item] * sieve.holds(item)
                await self._turns.pause_if_due()
        finally:
            self._write(chosen)
        return len(items)

    def _write(self, items: list[Item]) -> None:
        self._pieces.append(self._sheet.write(items))
        self._size += len(self._pieces[-1])


@lru_cache(4)
def _sheet(columns: tuple[str, ...], is_long: bool) -> Sheet:
    """Its templates serve the following pages too."""
    return Sheet(Stamps._fields, columns, is_long=is_long)
