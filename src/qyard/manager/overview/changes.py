"""Word that something has been committed, for those who keep a view fresh."""

import asyncio
import contextlib
import secrets

from qyard.manager.catalog import Caller
from qyard.manager.overview.schemas import ChangesQuery, Version


class Changes:
    def __init__(self) -> None:
        self._version = ""  # Drawn when somebody asks, so it does not tell how much has happened.
        self._moved = asyncio.Event()

    def note(self) -> None:
        if self._version:
            self._moved.set()
            self._version, self._moved = "", asyncio.Event()

    async def wait(self, query: ChangesQuery, caller: Caller) -> Version:
        if self._version and query.seen == self._version:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._moved.wait(), query.timeout_s)
        self._version = self._version or secrets.token_hex(8)
        return Version(self._version)
