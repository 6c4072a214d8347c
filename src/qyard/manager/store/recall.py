"""Reading submissions back, many to a query."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import force_setattr, replace

from qyard.manager.store import rows
from qyard.manager.store.database import Database, Row
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, StoredCluster
from qyard.model.sharing import Sharing
from qyard.model.states import State

SUBMISSIONS_PER_QUERY = 256

_SUBMISSIONS = (
    "SELECT submissions.record, states.record FROM submissions JOIN states USING (cluster)"
    " WHERE cluster IN ({}) ORDER BY cluster"
)
_UNDELIVERED = (
    "SELECT cluster, proc FROM deliveries WHERE cluster IN ({}) AND pending = 1"
    " ORDER BY cluster, proc"
)
_JOBS = (
    "SELECT cluster, proc, state, CASE WHEN live = 1 THEN record END FROM jobs"
    " WHERE cluster IN ({}) ORDER BY cluster, proc"
)


def recall(database: Database, clusters: Iterable[int]) -> Iterator[StoredCluster]:
    """In order, and without those that the store does not have."""
    numbers, sharing = sorted(clusters), Sharing()
    for start in range(0, len(numbers), SUBMISSIONS_PER_QUERY):
        yield from _page(database, numbers[start : start + SUBMISSIONS_PER_QUERY], sharing)


def _page(database: Database, numbers: Sequence[int], sharing: Sharing) -> Iterator[StoredCluster]:
    def ask(query: str, about: Sequence[int]) -> Iterable[Row]:
        return database.execute(query.format(",".join("?" * len(about))), about) if about else ()

    found = [(rows.submission(one), rows.states(its)) for one, its in ask(_SUBMISSIONS, numbers)]
    coming: dict[int, list[int]] = {}
    for cluster, proc in ask(_UNDELIVERED, numbers):
        coming.setdefault(cluster, []).append(proc)
    newer: dict[int, dict[str, RangeSet]] = {its.cluster: {} for _, its in found if its.live}
    jobs: dict[int, list[JobRecord]] = {}
    for cluster, proc, state, blob in ask(_JOBS, list(newer)):
        if state not in newer[cluster]:
            newer[cluster][state] = RangeSet()
        newer[cluster][state].add(proc, proc + 1)
        if blob is not None:
            jobs.setdefault(cluster, []).append(_shared(rows.job(blob), sharing))
    for record, states in found:
        number, owner = record.cluster, sharing.one(record.owner)
        submission, token = sharing.submission(record.submission, owner), sharing.one(record.token)
        yield StoredCluster(
            replace(record, owner=owner, submission=submission, token=token),
            states,
            {State(state): tuple(procs.bounds) for state, procs in newer.get(number, {}).items()},
            tuple(jobs.get(number, ())),
            tuple(RangeSet.of(coming[number]).bounds) if number in coming else (),
        )


def _shared(job: JobRecord, sharing: Sharing) -> JobRecord:
    """In place, since nobody else has it yet and there may be 300,000."""
    if placed := job.placement:
        force_setattr(placed, "node", sharing.one(placed.node))
        force_setattr(placed, "incarnation", sharing.one(placed.incarnation))
        force_setattr(placed, "started_at", sharing.one(placed.started_at))
    return job
