"""Reading a pool's store beside its qm, and copying one into another of either kind."""

import contextlib
import os
from collections.abc import Iterator

from qyard.manager.directory import PoolDirectory
from qyard.manager.store import sqlite
from qyard.manager.store.database import (
    DamagedStoreError,
    Database,
    Row,
    UnwritableError,
    connect,
    is_url,
)
from qyard.manager.store.schema import FORMAT_VERSION, TABLES
from qyard.manager.store.tables import read_rows, write_rows
from qyard.model.errors import RefusedError

BACKUP_STORE = "backup.sqlite"  # Under another name, so that no qm serves a backup as it is.


def store_of(directory: PoolDirectory) -> str:
    """Of a pool, or of a backup."""
    return (
        backed_up if os.path.exists(backed_up := directory.file(BACKUP_STORE)) else directory.store
    )


@contextlib.contextmanager
def reading(where: str) -> Iterator[Database]:
    """As it is at one moment. Nothing is written to it."""
    database = connect(where) if is_url(where) else _read_only(where)
    with contextlib.closing(database), naming_errors(database), database.snapshot():
        yield database


@contextlib.contextmanager
def naming_errors(database: Database) -> Iterator[None]:
    kinds: tuple[type[Exception], ...] = (*database.errors, DamagedStoreError)
    try:
        yield
    except UnwritableError as error:
        raise RefusedError(f"cannot write {database.name}: there is no room") from error
    except kinds as error:
        raise RefusedError(f"the store {database.name} has failed: {error}") from None


def copy_store(source: Database, where: str) -> None:
    """Into a new store, in one commit."""

    def work() -> None:
        for table in TABLES:
            pages = read_rows(source, table)
            while page := _next_page(source, pages):
                write_rows(target, table, page)

    with contextlib.closing(connect(where, create=True)) as target, naming_errors(target):
        target.write(work)


def store_files(path: str) -> list[str]:
    return [path + suffix for suffix in sqlite.SUFFIXES if os.path.lexists(path + suffix)]


def _next_page(source: Database, pages: Iterator[list[Row]]) -> list[Row]:
    with naming_errors(source):  # So that it is not blamed on the target.
        return next(pages, [])


def _read_only(path: str) -> Database:
    sqlite.require_whole(path)
    is_backup = os.path.basename(path) == BACKUP_STORE
    with sqlite.naming_damage(path):
        file = sqlite.SqliteFile(path, "immutable=1" if is_backup else "mode=ro")
        version = file.value("PRAGMA user_version")
    if version < FORMAT_VERSION:
        file.close()
        fix = "restore it" if is_backup else "let a qm of this release serve it once"
        raise RefusedError(f"{path} has the older format {version}", fix=fix)
    return file
