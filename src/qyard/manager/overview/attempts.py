"""The runs that a job has had."""

from functools import partial

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.overview.schemas import Attempts, OneId, PastAttempt
from qyard.manager.store import reports
from qyard.model.attempts import Result
from qyard.model.errors import InputError
from qyard.model.states import Outcome

MAX_ATTEMPTS, MAX_STRETCHES = 50, 200


async def attempts(catalog: Catalog, query: OneId, caller: Caller) -> Attempts:
    ((cluster, procs),) = (await catalog.select([query.id], caller)).items()
    if len(procs) > 1:
        raise InputError(f"{query.id} is {len(procs):,} jobs", fix=f"name one: {cluster.id}.0")
    job = (await catalog.records(cluster, procs)).get(proc := procs.bounds[0])
    if job is None or job.last is None:
        return Attempts([], True)
    found, before = [(job.last_node, job.last)], job.last.serial
    is_parallel = cluster.spec(proc).parallel is not None  # The store has only its members' ends.
    for _ in range(0 if is_parallel else MAX_STRETCHES):
        if not before or len(found) >= min(job.starts, MAX_ATTEMPTS):
            break
        stretch = partial(reports.earlier_results, cluster.id, proc, before, MAX_ATTEMPTS)
        more, before = await catalog.read_committed(stretch)
        found += more
    told = [_told(*one) for one in reversed(found[:MAX_ATTEMPTS])]
    return Attempts(told, len(told) >= job.starts)


def _told(node: str, result: Result) -> PastAttempt:
    outcome = result.message or result.outcome.name.lower().replace("_", " ")
    if result.outcome is Outcome.EXITED:
        outcome = f"exited with status {result.code}"
    elif result.outcome is Outcome.SIGNALLED:
        outcome = f"killed by signal {result.code}"
    used = (result.wall_ms / 1000, result.peak_kib / 1024)
    return PastAttempt(
        str(result.serial), node, result.started_at, *used, result.succeeded, outcome
    )
