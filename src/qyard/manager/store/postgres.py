"""A store in PostgreSQL. A lost connection is made again, and what was under way is finished."""

import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import psycopg

from qyard.manager.store import postgres_schema
from qyard.manager.store.database import (
    DamagedStoreError,
    NoAnswerError,
    Row,
    SupersededError,
    UnwritableError,
)
from qyard.manager.store.postgres_link import Server, Session, summary
from qyard.manager.store.schema import FORMAT_VERSION
from qyard.model.errors import RefusedError

PATIENCE_S = 60  # Without an epoch. A manager that has one waits until it loses its seat.
PAUSE_S = 0.1
_END_THEM = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
_WRITERS = """
    SELECT pid FROM pg_locks WHERE relation = 'commits'::regclass AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""

_T = TypeVar("_T")
log = logging.getLogger(__name__)


class Postgres:
    errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __init__(self, url: str, *, create: bool = False, epoch: int = 0) -> None:
        """With an epoch it is a manager's writer, which first shuts out all earlier ones."""
        self._server, self._epoch = Server(url), epoch
        self.name, self._label = self._server.name, f"qyard {secrets.token_hex(8)}"
        self._commits, self._is_in_transaction, self._has_given_up = 0, False, False
        self._session = self._server.open(self._label)
        try:
            self._prepare(create)
        except BaseException as error:
            is_lost = self._session.closed
            self._session.close()
            if isinstance(error, psycopg.Error):
                kind = NoAnswerError if is_lost else RefusedError
                raise kind(f"cannot open the store {self.name}: {summary(error)}") from None
            raise

    def execute(self, query: str, values: Sequence[object] = ()) -> Iterable[Row]:
        run = partial(self._execute, postgres_schema.translate(query), values)
        return run() if self._is_in_transaction else self._persist(run)

    def write(self, work: Callable[[], object]) -> None:
        try:
            self._persist(partial(self._write, work))
        except psycopg.errors.InsufficientResources as error:
            raise UnwritableError(f"the pool's database has no room: {summary(error)}") from None
        self._commits += 1

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        self._persist(lambda: self._session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ"))
        with self._transaction():
            yield

    def close(self) -> None:
        if self._commits:
            with contextlib.suppress(psycopg.Error):
                self._execute("DELETE FROM commits WHERE writer = $1", (self._label,))
        self._session.close()
        self._has_given_up = True

    def _prepare(self, create: bool) -> None:
        if create:
            postgres_schema.create(self._session, self.name)
        version = postgres_schema.format_of(self._session, self.name)
        if self._epoch:
            self._persist(self._shut_out_earlier_writers)
            self._persist(lambda: postgres_schema.upgrade(self._session, self.name))
        elif version < FORMAT_VERSION:
            cause = f"{self.name} has the older format {version}"
            raise RefusedError(cause, fix="let a qm of this release serve it once")

    def _shut_out_earlier_writers(self) -> None:
        """One that saw its own epoch may yet commit, and its host may be gone, with its locks."""
        self._check_epoch(self._execute("SELECT epoch FROM seat"))
        self._session.execute(f"{_END_THEM} AND usename = session_user AND pid IN ({_WRITERS})")
        earlier = f"epoch BETWEEN 1 AND {self._epoch - 1:d}"
        self._session.execute(f"LOCK commits IN SHARE MODE; DELETE FROM commits WHERE {earlier}")

    def _write(self, work: Callable[[], object]) -> None:
        with self._transaction():
            # The epoch is read after the lock on `commits` is held, for which a successor waits.
            answers = self._session.execute(
                f"BEGIN; INSERT INTO commits VALUES ('{self._label}', {self._epoch:d}, 1)"
                " ON CONFLICT (writer) DO UPDATE SET number = commits.number + 1 RETURNING number;"
                " SELECT epoch FROM seat",
                prepare=False,
            )
            answers.nextset()
            ((number,),) = answers.fetchall()
            answers.nextset()
            self._check_epoch(answers.fetchall())
            if number <= self._commits:
                raise DamagedStoreError(f"{self.name} has lost writes that it had confirmed")
            if number == self._commits + 1:  # Otherwise only the answer to its commit was lost.
                work()
                self._session.execute("COMMIT")

    def _check_epoch(self, found: list[Row]) -> None:
        if self._epoch and found != [(self._epoch,)]:
            raise SupersededError("another manager has taken over the pool")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._is_in_transaction = True
        try:
            yield
        finally:
            self._is_in_transaction = False
            if self._session.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                with contextlib.suppress(psycopg.OperationalError):
                    self._session.execute("ROLLBACK")

    def _execute(self, query: str, values: Sequence[object] = ()) -> list[Row]:
        answer = self._session.execute(query, values, binary=True)
        return answer.fetchall() if answer.pgresult and answer.pgresult.nfields else []

    def _persist(self, attempt: Callable[[], _T]) -> _T:
        lost_s = None
        while not self._has_given_up:
            try:
                if self._session.closed:
                    self._session = self._reconnect()
                return attempt()
            except (psycopg.Error, NoAnswerError) as error:
                if not self._session.closed:
                    raise
                if lost_s is None:
                    log.warning("lost the connection to %s: %s", self.name, summary(error))
                    lost_s = time.monotonic()
            # For good: the fate of its last commit is unknown.
            self._has_given_up = not self._epoch and time.monotonic() - lost_s > PATIENCE_S
            time.sleep(PAUSE_S)
        raise NoAnswerError(f"the connection to {self.name} is lost")

    def _reconnect(self) -> Session:
        """The server may not have noticed the loss, and then still holds our locks."""
        session = self._server.open(self._label)
        try:
            session.execute(f"{_END_THEM} AND application_name = '{self._label}'")
        except psycopg.Error:
            session.close()
            raise
        return session
