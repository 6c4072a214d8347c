"""Group commit. Whatever is queued behind a record happens only once that record is on the disk.

A batch that finds no room is tried again and again, and meanwhile the journal is *stalled*.
"""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from qyard.host.clock import boot_ms
from qyard.host.logs import about
from qyard.manager.room import Room
from qyard.manager.store import Store
from qyard.manager.store.database import DISK_FULL, Database, UnwritableError
from qyard.model.errors import NoRoomError, RefusedError
from qyard.model.records import Record

RETRY_AFTER_S = 0.5
MAKE_ROOM = "ask its admin to make room, and try again"
RUN_CHECK = "qm check tells what is damaged, and what can be done"

_T = TypeVar("_T")
log = logging.getLogger(__name__)


class Journal:
    def __init__(self, store: Store, on_commit: Callable[[list[Record]], None]) -> None:
        self.trouble = ""  # Why it is stalled.
        self.last_records: Callable[[], list[Record]] = list  # Of each batch, which they sum up.
        self.on_written: Callable[[float], None] = lambda seconds: None
        self._store, self._on_commit, self._room = store, on_commit, Room(store.database)
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._records: list[Record] = []
        self._actions: list[Callable[[], object]] = []
        self._writing: list[Record] = []
        self._after_writing: list[Callable[[], object]] = []
        self._began_ms = 0
        self._waiters: set[asyncio.Future[bool]] = set()

    def save(self, record: Record) -> None:
        self._records.append(record)

    def then(self, action: Callable[[], object]) -> None:
        self._actions.append(action)

    def require_writable(self) -> None:
        """Before a change is made in memory, so that a refusal is the whole truth."""
        if self.trouble:
            raise NoRoomError(f"{self.trouble}, so nothing can be changed now", fix=MAKE_ROOM)

    def require_room(self, size: int) -> None:
        if self.trouble or not self._room.admits(size):
            raise NoRoomError(f"{self.trouble or DISK_FULL}, so nothing was queued", fix=MAKE_ROOM)

    def has_room(self) -> bool:
        return self._room.admits(0)

    def writing_for_ms(self) -> int:
        """How long the commit that is under way has taken."""
        return boot_ms() - self._began_ms if self._writing else 0

    async def durable(self) -> None:
        """Returns when everything saved so far is committed. In a stall it raises."""
        if not await self._is_committed():
            fix = "they count once its admin has made room, unless qm is restarted first"
            cause = f"{self.trouble or DISK_FULL}, so the latest changes wait to be stored"
            raise NoRoomError(cause, fix=fix)

    async def settled(self) -> Sequence[Record]:
        """The same for one who only looks. In a stall it returns what the store lacks."""
        return () if await self._is_committed() else [*self._writing, *self._records]

    async def write(self, work: Callable[[Database], _T]) -> _T:
        """A commit of its own, after everything saved so far, for rows that are not in memory."""
        await self.durable()
        database, answers = self._store.database, list[_T]()
        commit = partial(database.write, lambda: answers.append(work(database)))
        try:
            await self._loop.run_in_executor(self._writer, commit)
        except UnwritableError as error:
            raise NoRoomError(str(error)) from None
        except database.errors as error:
            raise damaged(database, error) from None
        return answers[-1]

    def flush(self) -> None:
        if self._writing:
            return
        records, actions = self._records + self.last_records(), self._actions
        self._records, self._actions = [], []
        if records:
            self._writing, self._after_writing = records, actions
            self._write()
        else:
            for action in actions:
                action()

    async def _is_committed(self) -> bool:
        if self.trouble or not (self._records or self._writing):
            return not self.trouble
        self._waiters.add(waiter := self._loop.create_future())
        self.then(partial(_answer, waiter, True))
        try:
            return bool(await waiter)
        finally:
            self._waiters.remove(waiter)

    def _write(self) -> None:
        self._began_ms = boot_ms()
        written = self._loop.run_in_executor(self._writer, self._store.commit, self._writing)
        written.add_done_callback(self._written)

    def _written(self, written: asyncio.Future[None]) -> None:
        if isinstance(error := written.exception(), UnwritableError):
            self._try_again(str(error))
            return
        if error:
            # Memory is now ahead of the disk. Nobody has been told, so a restart loses nothing.
            name = self._store.database.name
            log.critical("stopping, because %s cannot be written: %s; %s", name, error, RUN_CHECK)
            os._exit(1)
        if self.trouble:
            log.info("the store can be written again", extra=about("store_writable"))
        self.on_written(self.writing_for_ms() / 1000)
        records, actions = self._writing, self._after_writing
        self.trouble, self._writing, self._after_writing = "", [], []
        self._room.replenish()
        for action in actions:
            action()
        self._on_commit(records)
        self.flush()

    def _try_again(self, trouble: str) -> None:
        if self._room.spend():
            self._write()
            return
        if trouble != self.trouble:
            log.error(
                "%s: changes are refused, and results wait on their nodes",
                trouble,
                extra=about("store_unwritable"),
            )
        self.trouble = trouble
        for waiter in self._waiters:
            _answer(waiter, False)
        taken_s = (boot_ms() - self._began_ms) / 1000
        self._loop.call_later(min(max(RETRY_AFTER_S, 10 * taken_s), 10), self._write)


def damaged(database: Database, error: Exception) -> RefusedError:
    log.error("the store %s has failed: %s; %s", database.name, error, RUN_CHECK)
    return RefusedError("the pool's store is damaged", fix=f"tell its admin; {RUN_CHECK}")


def _answer(waiter: asyncio.Future[bool], is_committed: bool) -> None:
    if not waiter.done():
        waiter.set_result(is_committed)
