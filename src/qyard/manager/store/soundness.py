"""Whether a store's pages and records can all be read."""

import contextlib
import os
from collections.abc import Callable, Iterator

import msgspec

from qyard.manager.store import rows
from qyard.manager.store.database import Database, Row
from qyard.manager.store.schema import FORMAT_VERSION, TABLES
from qyard.manager.store.sqlite import BrokenStoreError, SqliteFile, naming_damage, require_whole
from qyard.manager.store.tables import read_rows

# So that a start is not held up for long. A larger store is left to `qm check`.
READ_PAGES_UP_TO_BYTES, READ_RECORDS_UP_TO_BYTES = 256 << 20, 16 << 20
MAX_FINDINGS = 20

DECODERS: dict[str, Callable[[bytes], object]] = {
    "submissions": rows.submission,
    "states": rows.states,
    "jobs": rows.job,
    "results": rows.result,
    "nodes": rows.node,
    "usage": rows.usage,
    "deliveries": rows.delivery,
    "events": rows.event,
    "graphs": rows.graph,
    "pilots": rows.pilot,
    "guests": rows.guest,
    "tenure": rows.tenure,
    "progress": rows.progress,
    "pages": rows.page,
}


def require_sound(path: str) -> None:
    """Before qm serves a store in a file."""
    require_whole(path)
    if (size := os.path.getsize(path)) > READ_PAGES_UP_TO_BYTES:
        return
    with naming_damage(path), contextlib.closing(SqliteFile.untouched(path)) as file:
        finding = next(bad_pages(file, thoroughly=False), "")
        if size <= READ_RECORDS_UP_TO_BYTES and file.value("PRAGMA user_version") == FORMAT_VERSION:
            finding = finding or next(bad_records(file), "")
    if finding:
        raise BrokenStoreError(path, finding)


def bad_pages(file: SqliteFile, *, thoroughly: bool) -> Iterator[str]:
    """`thoroughly` also compares the indexes with their tables."""
    query = f"PRAGMA {'integrity' if thoroughly else 'quick'}_check({MAX_FINDINGS})"
    for (text,) in file.execute(query):
        yield from (line for line in text.splitlines() if line != "ok" and line[:3] != "***")


def bad_records(database: Database) -> Iterator[str]:
    """SQLite has no checksums, and does not notice zeros at the end of a long record."""
    for table in DECODERS:
        for page in read_rows(database, table):
            for row in page:
                if not is_readable(table, row):
                    key = ".".join(map(str, row[: len(TABLES[table].key)]))
                    yield f"the record {key} in {table} cannot be read"


def is_readable(table: str, row: Row) -> bool:
    try:
        return table not in DECODERS or DECODERS[table](row[-1]) is not None
    except (msgspec.DecodeError, TypeError, ValueError):
        return False
