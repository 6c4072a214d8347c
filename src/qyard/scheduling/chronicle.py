"""The events that jobs' moves put into their logs. Each method is called after the move."""

from collections.abc import Callable

from msgspec.structs import replace

from qyard.model.attempts import Result, Use
from qyard.model.events import JobEvent, Kind
from qyard.model.history import CANCELLED_BY_HAND, HELD_BY_OWNER, Cause, History
from qyard.model.job_ad import status_attributes
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord
from qyard.model.resources import as_attributes
from qyard.model.states import ENDED, STARTED, Action, Outcome, State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.effects import Befell

MAX_REASON_CHARS = 2_000

_EXITS = (Outcome.EXITED, Outcome.SIGNALLED)


class Chronicle:
    def __init__(self, emit: Callable[[Befell], None]) -> None:
        self._emit = emit

    def submitted(self, cluster: Cluster, procs: RangeSet) -> None:
        self._tell(cluster, procs, JobEvent(Kind.SUBMIT, cluster.record.submission.host))

    def doomed(self, cluster: Cluster, procs: RangeSet) -> None:
        reason = status_attributes(State.FAILED, None, History(0))["FailureMessage"]
        self._tell(cluster, procs, JobEvent(Kind.ABORTED, str(reason)))

    def moved(self, cluster: Cluster, job: JobRecord, source: State) -> None:
        """By its node's word, while its attempt stays open."""
        if job.placement is None or job.state not in STARTED:
            return
        one = RangeSet.span(job.proc, job.proc + 1)
        if source not in STARTED:
            self._tell(cluster, one, JobEvent(Kind.EXECUTE, job.placement.node))
        if State.SUSPENDED in (source, job.state):
            kind = Kind.UNSUSPENDED if source is State.SUSPENDED else Kind.SUSPENDED
            self._tell(cluster, one, JobEvent(kind))

    def commanded(
        self,
        cluster: Cluster,
        action: Action,
        procs: RangeSet,
        started: RangeSet,
        cause: Cause | None,
    ) -> None:
        """A run is evicted when it is told to stop, since a lost node would never confirm it."""
        if action is Action.RETRY:  # So that condor_wait waits for it again.
            return self.submitted(cluster, procs)
        if action is Action.RELEASE:
            return self._tell(
                cluster,
                procs,
                JobEvent(Kind.RELEASED, cause.reason if cause else "it was released"),
            )
        if cause and cause.result:
            ended = replace(_run({}, None, cause.result), kind=Kind.TERMINATED)
            return self._tell(cluster, procs, ended)
        if action is Action.HOLD:
            cause = cause or HELD_BY_OWNER
            event = JobEvent(Kind.HELD, cause.reason, cause.code, cause.subcode)
        else:
            event = JobEvent(Kind.ABORTED, (cause or CANCELLED_BY_HAND).reason)
        for proc in started:
            if placement := cluster.jobs[proc].placement:
                unknown = Use(placement.serial, 0, 0, 0, 0, 0)
                evicted = JobEvent(Kind.EVICTED, event.text, use=unknown)
                self._tell(cluster, RangeSet.span(proc, proc + 1), evicted)
        return self._tell(cluster, procs, event)

    def finished(self, cluster: Cluster, before: JobRecord, job: JobRecord, result: Result) -> None:
        placement, one = before.placement, RangeSet.span(job.proc, job.proc + 1)
        if placement is None or before.state is State.CANCELLED:
            return
        is_running = before.state in STARTED
        was_halted = placement.stopping and not placement.preempted and not is_running
        if was_halted and job.state not in ENDED:
            return
        if not is_running and result.started_at and result.outcome is not Outcome.CANNOT_START:
            self._tell(cluster, one, JobEvent(Kind.EXECUTE, placement.node))
            is_running = True
        run = _run(cluster.spec(job.proc).requests, placement.claim, result)
        if result.peak_kib and is_running:
            self._tell(cluster, one, JobEvent(Kind.IMAGE_SIZE, use=run.use))
        if job.state in (State.DONE, State.FAILED) and result.outcome in _EXITS:
            self._tell(cluster, one, replace(run, kind=Kind.TERMINATED))
            return
        if is_running:
            self._tell(cluster, one, replace(run, text=(job.last or result).message))
        if job.state is State.HELD or job.state in ENDED:
            self._tell(cluster, one, _halt(cluster, job.proc, job))

    def _tell(self, cluster: Cluster, procs: RangeSet, event: JobEvent) -> None:
        if logged := procs & cluster.logged:
            if len(event.text) > MAX_REASON_CHARS:
                event = replace(event, text=event.text[:MAX_REASON_CHARS])
            self._emit(Befell(cluster, logged, event))


def _halt(cluster: Cluster, proc: int, job: JobRecord | None) -> JobEvent:
    """For a job that is now held, or has ended without an exit of its own."""
    ad = cluster.attributes(proc, state := cluster.state_of(proc), job)
    if state is State.HELD:
        code, subcode = ad["HoldReasonCode"], ad["HoldReasonSubCode"]
        return JobEvent(Kind.HELD, str(ad["HoldReason"]), int(str(code)), int(str(subcode)))
    reason = ad.get("RemoveReason") or ad.get("FailureMessage")
    return JobEvent(Kind.ABORTED, str(reason))


def _run(requests: dict[str, int], claim: dict[str, int] | None, result: Result) -> JobEvent:
    code = -result.code if result.outcome is Outcome.SIGNALLED else result.code
    return JobEvent(
        Kind.EVICTED,
        code=code if result.outcome in _EXITS else None,
        use=Use(0, result.wall_ms, result.user_ms, result.system_ms, result.peak_kib, 0),
        requests=as_attributes(requests),
        allocated=as_attributes(claim or requests),
        is_checkpointed=bool(result.parcel and result.parcel.role == "checkpoint"),
    )
