"""A store in one file, in WAL mode with full sync.

It is looked at through a connection that cannot write before one that can is opened. That one, as
it closed, would fold what is left of a damaged log into the database, and delete the log.
"""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, Self
from urllib.parse import quote

from qyard.host.disk import has_room
from qyard.host.files import remove_if_present
from qyard.manager.store import high_water
from qyard.manager.store.database import DISK_FULL, Row, UnwritableError
from qyard.manager.store.schema import FORMAT_VERSION, MIGRATIONS
from qyard.model.errors import RefusedError

LOG, LOG_INDEX = "-wal", "-shm"
SUFFIXES = (LOG, LOG_INDEX, high_water.SUFFIX, "")  # Of all the files of a store.
MAX_LOG_KEPT_BYTES = 16 << 20  # A larger one, left by a large commit, is cut back.
_OWN_TABLE = "CREATE TABLE commits (number INTEGER NOT NULL); INSERT INTO commits VALUES (0);"
_NOT_ITS_FAULT = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL)

Access = Literal["mode=rw", "mode=ro", "immutable=1"]


class BrokenStoreError(RefusedError):
    def __init__(self, path: str, finding: str) -> None:
        folder = os.path.dirname(path)
        fix = (
            f"its files were left as they are; qm restore {folder} BACKUP goes back to a backup, "
            f"and qm salvage {folder} keeps what can still be read"
        )
        super().__init__(f"cannot open the store {path}, which is damaged: {finding}", fix=fix)
        self.finding = finding


class SqliteFile:
    """A connection that takes the file as it finds it."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error,)

    def __init__(self, path: str, access: Access) -> None:
        self.name, address = path, f"file:{quote(os.fsencode(path))}?{access}"
        self._db = sqlite3.connect(
            address, uri=True, isolation_level=None, check_same_thread=False, timeout=60
        )

    @classmethod
    def untouched(cls, path: str) -> Self:
        """Without a log, any other kind of connection would make one."""
        return cls(path, "mode=ro" if os.path.exists(path + LOG) else "immutable=1")

    def execute(self, query: str, values: Sequence[object] = ()) -> Iterable[Row]:
        return self._db.execute(query, values)

    def value(self, query: str) -> int:
        return int((self._db.execute(query).fetchone() or [0])[0] or 0)

    def write(self, work: Callable[[], object]) -> None:
        with self._transaction("BEGIN IMMEDIATE"):
            work()

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        return self._transaction("BEGIN", "ROLLBACK")  # A commit fails once damage has been met.

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _transaction(self, begin: str, end: str = "COMMIT") -> Iterator[None]:
        self._db.execute(begin)
        try:
            yield
            self._db.execute(end)
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")


class Sqlite(SqliteFile):
    def __init__(self, path: str, *, create: bool = False) -> None:
        if create and not (os.path.exists(path) and os.path.getsize(path)):
            remove_if_present(path + high_water.SUFFIX)
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        else:
            require_whole(path, may_be_blank=create)
        with naming_damage(path):
            super().__init__(path, "mode=rw")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA journal_size_limit = {MAX_LOG_KEPT_BYTES}")
            self._migrate()
            self._commits = self.value("SELECT number FROM commits")
        self._mark = high_water.Mark(path)

    def write(self, work: Callable[[], object]) -> None:
        try:
            with self._transaction("BEGIN IMMEDIATE"):
                work()
                self._db.execute("UPDATE commits SET number = number + 1")
        except sqlite3.OperationalError as error:
            code = error.sqlite_errorcode
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
                raise UnwritableError(DISK_FULL) from None
            if code & 0xFF == sqlite3.SQLITE_IOERR:  # As which SQLite reports a quota, too.
                raise UnwritableError(f"{DISK_FULL}, over its quota or failing") from None
            raise
        self._commits += 1
        self._mark.set(self._commits)

    def close(self) -> None:
        super().close()
        self._mark.close()

    def _migrate(self) -> None:
        version = self.value("PRAGMA user_version")
        self._db.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            own = _OWN_TABLE * (number == 1)
            self._db.executescript(f"BEGIN; {own}{script}; PRAGMA user_version = {number}; COMMIT;")


def require_whole(path: str, *, may_be_blank: bool = False) -> None:
    """What can be told at once, whatever its size."""
    if not os.path.exists(path):
        raise BrokenStoreError(path, "it is missing")
    if not os.path.getsize(path):  # SQLite would delete the log.
        raise BrokenStoreError(path, "it is empty")
    confirmed = high_water.read(path)  # First, since a running qm raises both.
    with naming_damage(path), contextlib.closing(SqliteFile.untouched(path)) as file:
        if (version := file.value("PRAGMA user_version")) > FORMAT_VERSION:
            cause = f"{path} has format {version}, and this qyard knows up to {FORMAT_VERSION}"
            raise RefusedError(cause, fix="upgrade qyard")
        if not version and may_be_blank:
            return
        if not version:
            raise BrokenStoreError(path, "it holds no pool")
        commits = file.value("SELECT number FROM commits")
        log_size = os.path.getsize(path + LOG) if os.path.exists(path + LOG) else 0
        if commits < confirmed:
            log = f"{path + LOG} is {'damaged or cut short' if log_size else 'missing or empty'}"
            lack = f"it has {commits:,} of the {confirmed:,} commits that it had confirmed"
            raise BrokenStoreError(path, f"{lack}, so {log}, or it is an old copy")


@contextlib.contextmanager
def naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _NOT_ITS_FAULT:
            raise BrokenStoreError(path, str(error)) from None
        cause = error if has_room(path) else "its disk is full"
        raise RefusedError(f"cannot open the store {path}: {cause}") from None
