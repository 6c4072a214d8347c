"""Rows in bulk, whatever they mean."""

from collections.abc import Iterator, Sequence
from functools import cache

from qyard.manager.store.database import Database, Row
from qyard.manager.store.schema import TABLES

# Every statement gives up the interpreter's lock, and a busy loop is slow to hand it back.
ROWS_PER_STATEMENT = 64
ROWS_PER_PAGE = 1_024

_SUM = f"CASE WHEN {{old}} < {1 << 62} THEN {{old}} + {{new}} ELSE {{old}} END"  # Never overflows.
_HIGHER = "CASE WHEN {old} < {new} THEN {new} ELSE {old} END"


def read_rows(database: Database, table: str) -> Iterator[list[Row]]:
    """All of a table, a page at a time. While it may change, read within `database.snapshot()`."""
    key = TABLES[table].key
    query, order = f"SELECT * FROM {table}", f"ORDER BY {','.join(key)} LIMIT {ROWS_PER_PAGE}"
    later = f"{query} WHERE ({','.join(key)}) > ({','.join('?' * len(key))}) {order}"
    page = list(database.execute(f"{query} {order}"))
    while page:
        yield page
        page = list(database.execute(later, page[-1][: len(key)]))


def write_rows(database: Database, table: str, rows: Sequence[Row]) -> None:
    """Within `database.write`. Only in a table that replaces nothing may two rows share a key."""
    if TABLES[table].passing:
        delete_rows(database, table, [row[:-1] for row in rows if row[-1] is None])
        rows = [row for row in rows if row[-1] is not None]
    for chunk in _chunks(rows):
        statement = _insert(table, len(chunk[0]), len(chunk))
        database.execute(statement, [value for row in chunk for value in row])


def delete_rows(database: Database, table: str, keys: Sequence[Row]) -> None:
    for chunk in _chunks(keys):
        database.execute(_delete(table, len(chunk)), [value for key in chunk for value in key])


@cache
def _insert(table: str, width: int, count: int) -> str:
    key, replaced, _, summed, highest = TABLES[table]
    places = ",".join([f"({','.join('?' * width)})"] * count)
    forms = {"{new}": replaced, _SUM: summed, _HIGHER: highest}
    changes = ", ".join(
        f"{column} = {form.format(old=f'{table}.{column}', new=f'excluded.{column}')}"
        for form, columns in forms.items()
        for column in columns
    )
    upsert = f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}" if changes else ""
    return f"INSERT INTO {table} VALUES {places}{upsert}"


@cache
def _delete(table: str, count: int) -> str:
    one = " AND ".join(f"{column} = ?" for column in TABLES[table].key)
    return f"DELETE FROM {table} WHERE {' OR '.join([f'({one})'] * count)}"


def _chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = 0
    while start < len(rows):
        # Powers of two, so that few statements need to be compiled and kept.
        count = min(ROWS_PER_STATEMENT, 1 << ((len(rows) - start).bit_length() - 1))
        yield rows[start : start + count]
        start += count
