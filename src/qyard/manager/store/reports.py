"""What the web page and `qs usage` ask of the store."""

from collections.abc import Iterable, Sequence
from functools import partial

from qyard.manager.store import rows
from qyard.manager.store.database import Row
from qyard.manager.store.queries import Store
from qyard.model.attempts import Result

# Results have no index by job, so they are searched backwards, and others may read in between.
RESULTS_PER_STRETCH = 10_000
MAX_KINDS_JUDGED = 50_000  # The latest.
_NEARBY = 2_000  # Numbers among which everybody's are looked for first.
_NEWEST = "SELECT cluster FROM submissions {} AND of_node = 0 AND cluster < ? ORDER BY cluster DESC"
_APPETITES = (
    "SELECT owner, label, cpus, memory, time_limit, sum(succeeded), max(peak_kib), max(longest_ms),"
    " max(millicpus), max(ran_out), max(cluster) FROM (SELECT * FROM appetites WHERE {}"
    f" ORDER BY day DESC LIMIT {MAX_KINDS_JUDGED}) AS latest"
    " GROUP BY owner, label, cpus, memory, time_limit"
)


def newest(owner: str | None, before: int, limit: int, store: Store) -> list[int]:
    """Without those of workflows' nodes, and without reading past them, since they may be many."""

    def ask(condition: str, value: object) -> list[int]:
        query = f"{_NEWEST.format(condition)} LIMIT {limit:d}"
        return [number for (number,) in store.database.execute(query, (value, before))]

    def after(name: str) -> str | None:
        query = "SELECT min(owner) FROM submissions WHERE owner > ?"
        ((following,),) = store.database.execute(query, (name,))
        return following if isinstance(following, str) else None

    of_one = partial(ask, "INDEXED BY own_submissions WHERE owner = ?")
    if owner is not None:
        return of_one(owner)
    before = min(before, store.last_cluster() + 1)
    found = ask("WHERE cluster >= ?", before - _NEARBY)
    if len(found) < limit and before > _NEARBY:
        found, owner = [], after("")
        while owner is not None:
            found, owner = sorted(found + of_one(owner), reverse=True)[:limit], after(owner)
    return found


def earlier_results(
    cluster: int, proc: int, before: int, limit: int, store: Store
) -> tuple[list[tuple[str, Result]], int]:
    """The job's results, newest first, and the serial to go on from, or 0."""
    among, execute = "FROM results WHERE cluster = ? AND serial < ?", store.database.execute
    query = f"SELECT serial {among} ORDER BY serial DESC LIMIT 1 OFFSET {RESULTS_PER_STRETCH}"
    (floor,) = next(iter([*execute(query, (cluster, before))]), (0,))
    query = f"SELECT node, record {among} AND serial >= ? AND proc = ? ORDER BY serial DESC"
    found = execute(f"{query} LIMIT {limit:d}", (cluster, before, floor, proc))
    return [(node, rows.result(blob)) for node, blob in found], floor


def last_runs(cluster: int, procs: Sequence[int], store: Store) -> list[tuple[int, Result]]:
    query = f"SELECT record FROM jobs WHERE cluster = ? AND proc IN ({','.join('?' * len(procs))})"
    jobs = (rows.job(blob) for (blob,) in store.database.execute(query, (cluster, *procs)))
    return [(job.proc, job.last) for job in jobs if job.last and job.last.started_at]


def usage(
    first: int, last: int, owner: str | None, store: Store
) -> tuple[list[Row], Iterable[Row]]:
    """The ledger's rows for those days, and the appetites summed up over them."""
    condition = "day >= ? AND day <= ?" + " AND owner = ?" * (owner is not None)
    values = (first, last) if owner is None else (first, last, owner)
    days = [*store.database.execute(f"SELECT * FROM ledger WHERE {condition}", values)]
    return days, store.database.execute(_APPETITES.format(condition), values)
