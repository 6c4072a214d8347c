"""`/v1/failures`: failed jobs, grouped by cause."""

from collections import Counter
from typing import Any

from msgspec import Struct

from qyard.classad import to_json
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.pacing import Turns
from qyard.manager.requests import JobIds
from qyard.model.attempts import Result
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord
from qyard.model.states import FAILURE_CAUSES, Outcome, State
from qyard.scheduling.cluster import Cluster

MAX_EXAMINED = 100_000
MAX_GROUPS = 5
_PER_READ = 500

_Kind = tuple[str, int | None]


class FailureGroup(Struct):
    cause: str  # Their FailureCause.
    code: int | None  # Their ExitCode or ExitSignal, if that is the cause.
    count: int
    first: dict[str, Any]  # Its ad.
    stderr_bytes: int  # How much the pool keeps of the first one's.


class Failures(Struct):
    groups: list[FailureGroup]  # The largest first.
    others: int  # Jobs in smaller groups, or beyond those that were examined.


async def failures(catalog: Catalog, request: JobIds, caller: Caller) -> Failures:
    counts, firsts = Counter[_Kind](), dict[_Kind, tuple[Cluster, int, int]]()
    total, room, turns = 0, MAX_EXAMINED, Turns()
    for cluster, named in (await catalog.select(request.ids, caller)).items():
        left = cluster.states[State.FAILED] & named
        total += len(left)
        while room and (page := left.head(min(room, _PER_READ))):
            jobs = await catalog.records(cluster, page)
            for proc in page:
                result = _ending(cluster, proc, jobs.get(proc))
                counts[kind := _kind(result)] += 1
                firsts.setdefault(kind, (cluster, proc, result.serial if result else 0))
            left.remove(0, page.bounds[-1])
            room -= len(page)
            await turns.pause_if_due()
    groups = []
    for kind, count in counts.most_common(MAX_GROUPS):
        cluster, proc, serial = firsts[kind]
        whole = await catalog.result(cluster.id, proc, serial)  # A job's record has no output.
        kept = whole.kept[1] if whole else 0
        size = kept if isinstance(kept, int) else len(kept)
        ((_, ad),) = await catalog.ads(cluster, RangeSet.of([proc]))
        if "FailureMessage" in ad:  # Or it has been retried meanwhile.
            groups.append(FailureGroup(*kind, count, to_json(ad), size))
    return Failures(groups, total - sum(group.count for group in groups))


def _ending(cluster: Cluster, proc: int, job: JobRecord | None) -> Result | None:
    cause = cluster.history(proc, job).cause
    return (cause and cause.result) or (job.last if job else None)


def _kind(result: Result | None) -> _Kind:
    if result is None:
        return "dependency", None
    has_code = result.outcome in (Outcome.EXITED, Outcome.SIGNALLED)
    return FAILURE_CAUSES.get(result.outcome, "lost"), result.code if has_code else None
