"""The store's tables in PostgreSQL's dialect, and the two that only PostgreSQL has."""

import re
from functools import lru_cache
from itertools import count

import psycopg

from qyard.manager.store.postgres_link import Session
from qyard.manager.store.schema import FORMAT_VERSION, MIGRATIONS
from qyard.model.errors import RefusedError

# `commits` counts each connection's commits, so that it can learn the fate of the last one.
_OWN_TABLES = """
    CREATE TABLE seat (
        format BIGINT NOT NULL, epoch BIGINT NOT NULL, beat BIGINT NOT NULL, holder TEXT NOT NULL,
        trust_ms BIGINT NOT NULL);
    INSERT INTO seat VALUES (0, 0, 0, '', 0);
    CREATE TABLE commits (writer TEXT PRIMARY KEY, epoch BIGINT NOT NULL, number BIGINT NOT NULL);
"""
_WORDS = {"INTEGER": "BIGINT", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"', "WITHOUT ROWID": ""}


@lru_cache(maxsize=1_024)
def translate(query: str) -> str:
    query, numbers = re.sub(r"INDEXED BY \w+", "", query), count(1)
    query = query.replace("NOT IN ()", "<> ALL ('{}')").replace("IN ()", "= ANY ('{}')")
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query)


def create(session: Session, name: str) -> None:
    try:
        with session.transaction():
            session.execute(_OWN_TABLES)
            _migrate(session, 0)
    except psycopg.errors.DuplicateTable as error:
        cause = f"{name} holds a pool already, or other tables: {error.diag.message_primary}"
        raise RefusedError(cause, fix="name an empty database") from None


def format_of(session: Session, name: str) -> int:
    """It refuses one that this release does not know."""
    try:
        found = session.execute("SELECT format FROM seat").fetchone()
    except psycopg.errors.UndefinedTable:
        found = None
    if found is None:
        fix = "it was left as it is; name the right database, or restore it from a backup"
        raise RefusedError(f"cannot open the store {name}: it holds no pool", fix=fix)
    if (version := int(found[0])) > FORMAT_VERSION:
        cause = f"{name} has format {version}, and this qyard knows up to {FORMAT_VERSION}"
        raise RefusedError(cause, fix="upgrade qyard")
    return version


def upgrade(session: Session, name: str) -> None:
    """Only for the manager that has the seat, since another may be of the older release."""
    if (version := format_of(session, name)) < FORMAT_VERSION:
        with session.transaction():
            _migrate(session, version)


def _migrate(session: Session, version: int) -> None:
    for script in MIGRATIONS[version:]:
        session.execute(re.sub(rf"\b({'|'.join(_WORDS)})\b", lambda word: _WORDS[word[0]], script))
    session.execute(f"UPDATE seat SET format = {FORMAT_VERSION}")
