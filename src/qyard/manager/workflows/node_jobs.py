"""What a workflow makes of the jobs that one of its nodes has submitted."""

from collections.abc import Iterable
from itertools import groupby

from qyard.manager.catalog import Catalog
from qyard.manager.files.undelivered import Undelivered
from qyard.model.progress import Ending
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord
from qyard.model.states import STARTED, Outcome, State
from qyard.model.workflow import REMOVED
from qyard.scheduling.cluster import Cluster
from qyard.workflow.board import Activity

MAX_FAILURES_READ = 10_000
MAX_PROBLEM_CHARS = 2_000
# HTCondor's PROVISIONING_COMPLETE, as a number and as its Python bindings write it.
_PROVISIONED = ("2", '"ProvisionerState.PROVISIONING_COMPLETE"')


def activity(job: Cluster) -> Activity:
    idle = len(job.states[State.IDLE]) + len(job.states[State.WAITING])
    running = sum(len(job.states[state]) for state in STARTED)
    return Activity(idle, running, len(job.states[State.HELD]))


def has_faltered(job: Cluster) -> bool:
    return bool(job.states[State.FAILED] or job.states[State.CANCELLED])


def is_at_home(job: Cluster, undelivered: Undelivered, *, is_wanted: bool) -> bool:
    """Outputs that cannot be delivered keep back only a node whose result is still wanted."""
    if job.live:
        return False
    whole = RangeSet.span(0, job.size)
    coming, blocked = undelivered.among(job, whole)
    return not (coming or (blocked and is_wanted) or undelivered.unlogged(job, whole)[0])


def obstacle(job: Cluster, undelivered: Undelivered) -> str:
    """What only its owner can clear."""
    if held := job.states[State.HELD] - job.releasing:
        proc = held.bounds[0]
        return f"is held: {job.status(proc, State.HELD, job.jobs.get(proc))['HoldReason']}"
    if job.course and job.course.stuck:
        return f"is a workflow whose {job.course.stuck}"
    if undelivered.among(job, RangeSet.span(0, job.size))[1]:
        return "has outputs that cannot be delivered"
    return ""


def has_provisioned(job: Cluster) -> bool:
    attrs = job.spec(0).attrs.items()
    return any(name.lower() == "provisionerstate" and text in _PROVISIONED for name, text in attrs)


def plain_ending(job: Cluster) -> Ending | None:
    """None if the records of failed jobs must be read."""
    return None if job.states[State.FAILED] else _ending(job, {})


async def read_ending(job: Cluster, catalog: Catalog) -> Ending:
    failed = job.states[State.FAILED].head(MAX_FAILURES_READ)
    return _ending(job, await catalog.records(job, failed))


def _ending(job: Cluster, records: dict[int, JobRecord]) -> Ending:
    failed, removed = job.states[State.FAILED].head(MAX_FAILURES_READ), job.states[State.CANCELLED]
    codes = {proc: _code(job, records.get(proc)) for proc in failed}
    runs = [(start, 0, stop - start) for start, stop in job.states[State.DONE].spans()]
    exits = _joined(sorted(runs + [(proc, code, 1) for proc, code in codes.items()]))
    code, problem = 0, ""
    if failed:
        first = min(failed, key=lambda proc: _ended_at_ms(records.get(proc)))
        said = str(job.status(first, State.FAILED, records.get(first))["FailureMessage"])
        code, problem = codes[first], f"job {job.id}.{first}: {said[:MAX_PROBLEM_CHARS]}"
    elif removed:
        code, problem = REMOVED, f"job {job.id}.{removed.bounds[0]} was cancelled"
    return Ending(code, job.size, len(removed), exits[:MAX_FAILURES_READ], problem)


def _code(job: Cluster, record: JobRecord | None) -> int:
    """A job that the pool itself has ended counts as removed."""
    if job.course:
        return job.course.exit_code or REMOVED
    last = record.last if record else None
    if last and last.outcome is Outcome.EXITED:
        return last.code or 1  # Its own policy can call 0 a failure.
    return -last.code if last and last.outcome is Outcome.SIGNALLED else REMOVED


def _ended_at_ms(record: JobRecord | None) -> int:
    return record.last.started_at * 1000 + record.last.wall_ms if record and record.last else 0


def _joined(runs: Iterable[tuple[int, int, int]]) -> tuple[tuple[int, int], ...]:
    alike = groupby(runs, key=lambda run: run[1])
    return tuple((code, sum(run[2] for run in group)) for code, group in alike)
