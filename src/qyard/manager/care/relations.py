"""Whether a store's records agree with each other. They must all be readable."""

from collections.abc import Iterator
from typing import NamedTuple

from qyard.manager.store import history, rows
from qyard.manager.store.database import Database, Row
from qyard.manager.store.history import Stage
from qyard.model.gangs import open_members

_WITH_A_SUBMISSION = ("jobs", "results", "deliveries", "events", "pages", "graphs", "progress")


class Flaw(NamedTuple):
    cluster: int  # The submission that cannot be served, or 0.
    text: str


def flaws(database: Database) -> Iterator[Flaw]:
    def clusters(table: str, condition: str) -> Iterator[int]:
        query = f"SELECT DISTINCT cluster FROM {table} WHERE {condition} ORDER BY cluster"
        return (cluster for (cluster,) in database.execute(query))

    def lacking(table: str, other: str) -> str:
        return f"NOT EXISTS (SELECT 1 FROM {other} WHERE {other}.cluster = {table}.cluster)"

    if not (serial := history.counter(database, "serial")):
        yield Flaw(0, "the counter of attempts is missing")
    elif _first(database, "SELECT serial FROM results WHERE serial >= ? LIMIT 1", serial):
        yield Flaw(0, "the counter of attempts is behind their results")
    for cluster in clusters("submissions", lacking("submissions", "states")):
        yield Flaw(cluster, f"submission {cluster} has no states")
    for cluster in clusters(
        "states", f"stage < {Stage.GOING:d} AND {lacking('states', 'submissions')}"
    ):
        yield Flaw(cluster, f"submission {cluster} has states, and no record of what it is")
    for table in _WITH_A_SUBMISSION:
        for cluster in clusters(table, lacking(table, "states")):
            yield Flaw(cluster, f"submission {cluster} is gone, and has rows in {table}")
    for cluster in clusters("states", f"stage < {Stage.GOING:d} AND live = 1"):
        yield from (Flaw(cluster, text) for text in _of_live(database, cluster, serial))


def _of_live(database: Database, cluster: int, next_serial: int) -> Iterator[str]:
    def record(table: str, number: int = cluster) -> Row:
        return _first(database, f"SELECT record FROM {table} WHERE cluster = ?", number)

    if not (submitted := record("submissions")):
        return
    submission, states = rows.submission(submitted[0]).submission, rows.states(record("states")[0])
    size = sum(part.count for part in submission.parts)
    counted = sum(sum(bounds[1::2]) - sum(bounds[::2]) for bounds in states.bounds.values())
    if counted != size:
        yield f"submission {cluster} has {size:,} jobs, and the states of {counted:,}"
    if states.course and not record("graphs"):
        yield f"workflow {cluster} has no graph"
    for parent in {one.cluster for one in submission.after}:
        if not (record("submissions", parent) and record("states", parent)):
            yield f"submission {cluster} waits for {parent}, which is gone"
    query = "SELECT record FROM jobs WHERE cluster = ? AND live = 1"
    for job in [rows.job(blob) for (blob,) in database.execute(query, (cluster,))]:
        name = f"job {cluster}.{job.proc}"
        for member in open_members(job.placement) if job.placement else ():
            node = _first(database, "SELECT record FROM nodes WHERE name = ?", member.node)
            if not (node and rows.node(node[0]).key):
                yield f"{name} is on the unknown node {member.node}"
            if member.serial >= next_serial:
                yield f"{name} has an attempt that was never given out"
            if _first(database, "SELECT 1 FROM results WHERE serial = ?", member.serial):
                yield f"{name} has an open attempt with a result"


def _first(database: Database, query: str, value: object) -> Row:
    return next(iter(list(database.execute(query, (value,)))), ())
