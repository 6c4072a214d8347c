"""Group commit. Whatever is queued behind a record happens only once that record is on the disk."""

import asyncio
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from qyard.manager.store import Store
from qyard.model.records import Record

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, store: Store, on_commit: Callable[[list[Record]], None]) -> None:
        self._store, self._on_commit = store, on_commit
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._records: list[Record] = []
        self._actions: list[Callable[[], object]] = []
        self._is_writing = False

    def save(self, record: Record) -> None:
        self._records.append(record)

    def then(self, action: Callable[[], object]) -> None:
        self._actions.append(action)

    async def durable(self) -> None:
        """Returns when everything saved so far is committed."""
        if self._records or self._is_writing:
            done = asyncio.Event()
            self.then(done.set)
            await done.wait()

    def flush(self) -> None:
        if self._is_writing:
            return
        records, actions = self._records, self._actions
        self._records, self._actions = [], []
        if records:
            self._is_writing = True
            written = self._loop.run_in_executor(self._writer, self._store.commit, records)
            written.add_done_callback(partial(self._written, records, actions))
        else:
            for action in actions:
                action()

    def _written(
        self,
        records: list[Record],
        actions: list[Callable[[], object]],
        written: asyncio.Future[None],
    ) -> None:
        if error := written.exception():
            # Memory is now ahead of the disk. Nobody has been told, so a restart loses nothing.
            log.critical("stopping, because the store cannot be written: %s", error)
            os._exit(1)
        self._is_writing = False
        for action in actions:
            action()
        self._on_commit(records)
        self.flush()
