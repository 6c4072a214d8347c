"""A store in one file, in WAL mode with full sync."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from urllib.parse import quote

from qyard.manager.store.database import DISK_FULL, Row, UnwritableError
from qyard.manager.store.schema import FORMAT_VERSION, MIGRATIONS
from qyard.model.errors import RefusedError


class Sqlite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error,)

    def __init__(self, path: str, *, create: bool = False) -> None:
        self.name = path
        if create:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        try:
            address = f"file:{quote(os.fsencode(path))}?mode=rw"
            self._db = sqlite3.connect(
                address, uri=True, isolation_level=None, check_same_thread=False, timeout=60
            )
            self._db.execute("PRAGMA synchronous = FULL")
            self._migrate(path)
        except sqlite3.Error as error:
            fix = "it was left as it is; restore it from a backup"
            raise RefusedError(f"cannot open the store {path}: {error}", fix=fix) from None

    def _migrate(self, path: str) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            cause = f"{path} has format {version}, and this qyard knows up to {FORMAT_VERSION}"
            raise RefusedError(cause, fix="upgrade qyard")
        self._db.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")

    def execute(self, query: str, values: Sequence[object] = ()) -> Iterable[Row]:
        return self._db.execute(query, values)

    def write(self, work: Callable[[], object]) -> None:
        try:
            with self._transaction("BEGIN IMMEDIATE"):
                work()
        except sqlite3.OperationalError as error:
            code = error.sqlite_errorcode
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
                raise UnwritableError(DISK_FULL) from None
            if code & 0xFF == sqlite3.SQLITE_IOERR:  # As which SQLite reports a quota, too.
                raise UnwritableError(f"{DISK_FULL}, over its quota or failing") from None
            raise

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        return self._transaction("BEGIN")

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        self._db.execute(begin)
        try:
            yield
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
