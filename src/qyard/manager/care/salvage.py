"""Making a new store of what can still be read in a damaged file."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from qyard.manager.care import relations
from qyard.manager.care.replacing import draft_store, install, set_aside
from qyard.manager.care.rewinding import IDS_SKIPPED, Horizon, horizon_of, rewind
from qyard.manager.care.stores import naming_errors, store_files
from qyard.manager.directory import PoolDirectory
from qyard.manager.store import Store, high_water, history, rows
from qyard.manager.store.database import Database, Row
from qyard.manager.store.schema import FORMAT_VERSION, TABLES
from qyard.manager.store.soundness import is_readable
from qyard.manager.store.sqlite import SqliteFile
from qyard.manager.store.tables import write_rows
from qyard.model.errors import RefusedError
from qyard.model.gangs import open_members
from qyard.model.states import STARTED, State

# With no ids left to go by, the next is the number of seconds since this date.
_IDS_COUNT_FROM = 1_735_689_600
_BY_CLUSTER: tuple[str, ...] = (
    "submissions",
    "states",
    "jobs",
    "results",
    "deliveries",
    "events",
    "pages",
)
_BY_CLUSTER += ("graphs", "progress")

_T = TypeVar("_T")


@dataclass
class Salvaged:
    submissions: int = 0
    lost_commits: int = 0
    torn_tables: set[str] = field(default_factory=set)
    dropped: set[int] = field(default_factory=set)  # Submissions of which only a part was left.
    next_id: int = 0
    aside: str = ""


def salvage(directory: PoolDirectory) -> Salvaged:
    """Of a pool that is stopped."""
    if directory.has_standby:
        fix = "repair it with PostgreSQL's own tools, or use qm restore"
        raise RefusedError("only a store in SQLite can be salvaged", fix=fix)
    path, told = directory.store_path, Salvaged()
    with draft_store(directory) as draft:
        Store.create(draft)
        with contextlib.closing(Store(draft).database) as new, naming_errors(new):
            fresh_serial = history.counter(new, "serial")
            new.write(lambda: _copy(path, new, told))
            known = horizon_of(new)
            if not known.cluster or {"states", "counters"} & told.torn_tables:
                known = known._replace(cluster=int(time.time()) - _IDS_COUNT_FROM)
            if known.serial == fresh_serial:
                new.write(lambda: _pass_old_serials(new))
            new.write(lambda: _mend(new, told))
            told.next_id = rewind(new, 0, Horizon(known.cluster + IDS_SKIPPED))
            ((told.submissions,),) = new.execute("SELECT count(*) FROM submissions")
        told.aside = set_aside(directory, reversed(store_files(path)))
        install(directory, draft)
    return told


def _copy(path: str, new: Database, told: Salvaged) -> None:
    told.lost_commits = high_water.read(path)
    if not (os.path.exists(path) and os.path.getsize(path)):
        return
    with contextlib.closing(SqliteFile.untouched(path)) as old:
        old.execute("PRAGMA writable_schema = ON")  # Or a file that was cut short is not read.
        with contextlib.suppress(sqlite3.DatabaseError):
            if (version := old.value("PRAGMA user_version")) not in (0, FORMAT_VERSION):
                fix = "use the release that last served it"
                raise RefusedError(f"{path} has format {version}, not {FORMAT_VERSION}", fix=fix)
            told.lost_commits = max(0, told.lost_commits - old.value("SELECT number FROM commits"))
        for table in TABLES:
            for row in _readable_rows(old, table, told):
                try:
                    write_rows(new, table, [row])
                except sqlite3.IntegrityError:
                    told.torn_tables.add(table)


def _readable_rows(old: Database, table: str, told: Salvaged) -> Iterator[Row]:
    """From the front until a page fails, and then from the back."""
    key, seen = TABLES[table].key, None
    for direction in ("ASC", "DESC"):
        order = ", ".join(f"{column} {direction}" for column in key)
        try:
            for row in old.execute(f"SELECT * FROM {table} ORDER BY {order}"):
                if direction == "ASC":
                    seen = row[: len(key)]
                elif row[: len(key)] == seen:
                    return
                if is_readable(table, row):
                    yield row
                else:
                    told.torn_tables.add(table)
            return
        except sqlite3.DatabaseError:
            told.torn_tables.add(table)


def _pass_old_serials(new: Database) -> None:
    """The counter was lost, and the one that was drawn may be below those in the records."""
    ((last,),) = new.execute("SELECT max(serial) FROM results")
    jobs = _records(new, "jobs WHERE live = 1", rows.job)
    opened = [job.placement.serial for job in jobs if job.placement]
    history.raise_counter(new, "serial", max([last or 0, *opened]) + IDS_SKIPPED)


def _mend(new: Database, told: Salvaged) -> None:
    """Dropping one can leave another without what it waits for."""
    nodes = {node.name for node in _records(new, "nodes", rows.node) if node.key}
    for job in _records(new, "jobs WHERE live = 1", rows.job):
        if job.placement and any(one.node not in nodes for one in open_members(job.placement)):
            state = State.IDLE if job.state in STARTED else job.state
            freed = rows.by_table([replace(job, state=state, placement=None)])
            write_rows(new, "jobs", freed["jobs"])
    while flawed := {flaw.cluster for flaw in relations.flaws(new)} - {0}:
        told.dropped |= flawed
        for table in _BY_CLUSTER:
            listed = ",".join(map(str, flawed))
            new.execute(f"DELETE FROM {table} WHERE cluster IN ({listed})")


def _records(database: Database, source: str, decode: Callable[[bytes], _T]) -> list[_T]:
    return [decode(blob) for (blob,) in database.execute(f"SELECT record FROM {source}")]
