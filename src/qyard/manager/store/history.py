"""Dropping ended submissions from the store, a few rows at a time.

Each goes through the stages in order, and any change to it puts it back to the first.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from qyard.manager.store import rows
from qyard.manager.store.database import Database, Row
from qyard.manager.store.schema import TABLES
from qyard.manager.store.tables import delete_rows, write_rows

CLUSTERS_PER_STEP, ROWS_PER_STEP = 64, 256
# Counters: the highest id that was dropped, that a restore skipped, and that one owner lost.
DROPPED, SKIPPED, LAST_OF = "dropped", "skipped", "last of "
_OF_A_SUBMISSION = ("jobs", "deliveries", "progress", "graphs")


class Stage(IntEnum):
    WHOLE = 0
    LOSING_OUTPUT = 1
    WITHOUT_OUTPUT = 2
    GOING = 3  # Its row in `submissions` is gone, so nobody finds it any more.


def ended(database: Database, stage: Stage, before: int, after: Row) -> list[Row]:
    """The next dates and ids, oldest first."""
    query = (
        "SELECT changed_at, cluster FROM states WHERE live = 0 AND stage = ? AND changed_at < ?"
        " AND (changed_at, cluster) > (?, ?) ORDER BY changed_at, cluster"
    )
    values = (int(stage), before, *after)
    return list(database.execute(f"{query} LIMIT {CLUSTERS_PER_STEP}", values))


def is_whole(database: Database, cluster: int) -> bool:
    found = database.execute("SELECT stage FROM states WHERE cluster = ?", (cluster,))
    return list(found) == [(Stage.WHOLE,)]


def awaited(database: Database, clusters: Sequence[int]) -> set[int]:
    """Those for which a courier has work left."""
    tables = {"deliveries": "pending = 1 AND", "events": "", "pages": ""}
    exists = "EXISTS (SELECT 1 FROM {} WHERE {} cluster = states.cluster)"
    any_work = " OR ".join(exists.format(*pair) for pair in tables.items())
    query = f"SELECT cluster FROM states WHERE cluster IN {_places(clusters)} AND ({any_work})"
    return {cluster for (cluster,) in database.execute(query, clusters)}


def workflows_above(database: Database, clusters: Sequence[int]) -> dict[int, list[int]]:
    """For each, the workflows that it is part of and that the store still has."""
    query = "SELECT of_node FROM submissions WHERE cluster = ?"
    above: dict[int, list[int]] = {0: []}

    def climb(cluster: int) -> list[int]:
        if cluster not in above:
            above[cluster], found = [], list(database.execute(query, (cluster,)))
            if found == [(1,)]:
                ((blob,),) = database.execute(query.replace("of_node", "record"), (cluster,))
                node = rows.submission(blob).node
                if node and list(database.execute(query, (node.workflow,))):
                    above[cluster] = [node.workflow, *climb(node.workflow)]
        return above[cluster]

    return {cluster: climb(cluster) for cluster in clusters}


def advance(database: Database, chosen: Iterable[Row], stage: Stage) -> None:
    """Only those that are as they were found."""
    query = (
        "UPDATE states SET stage = ?"
        " WHERE changed_at = ? AND cluster = ? AND live = 0 AND stage = ?"
    )
    for changed_at, cluster in chosen:
        database.execute(query, (int(stage), changed_at, cluster, stage - 1))


def results(database: Database, clusters: Sequence[int]) -> list[Row]:
    """Some serials and records. In one statement, so that none is of a later retry."""
    query = (
        "SELECT serial, results.record FROM states JOIN results USING (cluster)"
        f" WHERE stage = {Stage.LOSING_OUTPUT:d} AND cluster IN {_places(clusters)}"
    )
    return list(database.execute(f"{query} LIMIT {ROWS_PER_STEP}", clusters))


def withdraw(database: Database, chosen: Sequence[Row]) -> None:
    advance(database, chosen, Stage.GOING)
    clusters = [cluster for _, cluster in chosen]
    query = (
        "SELECT cluster, owner, of_node FROM submissions JOIN states USING (cluster)"
        f" WHERE stage = {Stage.GOING:d} AND cluster IN {_places(clusters)} ORDER BY cluster"
    )
    if going := list(database.execute(query, clusters)):
        highest = {LAST_OF + owner: cluster for cluster, owner, of_node in going if not of_node}
        for name, cluster in (highest | {DROPPED: going[-1][0]}).items():
            raise_counter(database, name, cluster)
        delete_rows(database, "submissions", [row[:1] for row in going])


def erase_some(database: Database, clusters: Sequence[int]) -> bool:
    """Of those that are going. True once nothing is left of them."""
    for table in _OF_A_SUBMISSION:
        key = ",".join(TABLES[table].key)
        query = f"SELECT {key} FROM {table} WHERE cluster IN {_places(clusters)}"
        keys = list(database.execute(f"{query} LIMIT {ROWS_PER_STEP}", clusters))
        delete_rows(database, table, keys)
        if len(keys) == ROWS_PER_STEP:
            return False
    delete_rows(database, "states", [(cluster,) for cluster in clusters])
    return True


def days_of_appetites(database: Database, before: int) -> list[Row]:
    """Those that ended before that date. They name jobs, so they go when those do."""
    query = "SELECT DISTINCT day FROM appetites WHERE day < ?"
    return list(database.execute(query, (before // 86_400,)))


def drop_appetites(database: Database, day: int) -> None:
    database.execute("DELETE FROM appetites WHERE day = ?", (day,))


def counter(database: Database, name: str) -> int:
    found = list(database.execute("SELECT value FROM counters WHERE name = ?", (name,)))
    return int(found[0][0]) if found else 0


def raise_counter(database: Database, name: str, value: int) -> None:
    write_rows(database, "counters", [(name, max(value, counter(database, name)))])


def _places(values: Sequence[object]) -> str:
    return f"({','.join('?' * len(values))})"
