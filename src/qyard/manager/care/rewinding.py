"""Making a store fit to serve that lacks its latest commits.

Users, nodes and couriers may still hold numbers that it has never heard of, so it skips them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from qyard.manager.store import history, rows
from qyard.manager.store.database import Database
from qyard.manager.store.tables import write_rows
from qyard.model.records import JobRecord, Placement, Record

# How many may have been given out since: a number, and more for each second.
IDS_SKIPPED, IDS_PER_S = 1_000_000, 10
SERIALS_SKIPPED, SERIALS_PER_S = 1 << 30, 20_000
NO_INCARNATION = "restored"


class Horizon(NamedTuple):
    cluster: int = 0
    serial: int = 0


def horizon_of(database: Database) -> Horizon:
    """The highest that it knows to have been given out."""
    ((last,),) = database.execute("SELECT max(cluster) FROM states")
    gone = (history.counter(database, name) for name in (history.DROPPED, history.SKIPPED))
    return Horizon(max(last or 0, *gone), history.counter(database, "serial"))


def rewind(database: Database, age_s: float, known: Horizon) -> int:
    """Returns the next id."""
    own, ids = horizon_of(database), IDS_SKIPPED + math.ceil(IDS_PER_S * age_s)
    cluster = max(own.cluster + ids, known.cluster)
    serial = max(own.serial + SERIALS_SKIPPED + math.ceil(SERIALS_PER_S * age_s), known.serial)

    def work() -> None:
        history.raise_counter(database, history.SKIPPED, cluster)
        history.raise_counter(database, "serial", serial)
        for table, changed in rows.by_table([*_orphaned(database), *_skips(database, ids)]).items():
            write_rows(database, table, changed)

    database.write(work)
    return cluster + 1


def _orphaned(database: Database) -> Iterator[JobRecord]:
    """An attempt that its node no longer has may have ended, so it must not be sent again."""

    def orphan(placement: Placement) -> Placement:
        gang = placement.gang
        gang = gang and replace(gang, members=tuple(map(orphan, gang.members)))
        return replace(placement, incarnation=NO_INCARNATION, gang=gang)

    for (blob,) in database.execute("SELECT record FROM jobs WHERE live = 1"):
        if placement := (job := rows.job(blob)).placement:
            yield replace(job, placement=orphan(placement))


def _skips(database: Database, count: int) -> Iterator[Record]:
    """A workflow's tickets name its scripts' slips."""
    query = "SELECT states.record FROM states JOIN graphs USING (cluster) WHERE live = 1"
    for (blob,) in database.execute(query):
        if course := (states := rows.states(blob)).course:
            yield replace(states, course=replace(course, tickets=course.tickets + count))
