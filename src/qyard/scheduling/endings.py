"""Where the result of an attempt takes its job."""

from msgspec.structs import replace

from qyard.model.attempts import Result
from qyard.model.changes import Changes
from qyard.model.history import Cause, HoldCode
from qyard.model.limits import MAX_EDITS
from qyard.model.pilot_terms import HEAVY_CUT_OFF, MAX_CUT_OFF_WEIGHT
from qyard.model.policy import AT_EXIT, Step, triggers
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, Placement
from qyard.model.states import NEVER_STARTED, Outcome, State
from qyard.model.units import format_seconds
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.hearings import Hearings

MAX_LOSSES = 20  # A job that takes its node down must not do so for ever.

EXITS = (Outcome.EXITED, Outcome.SIGNALLED)
_INTERRUPTIONS = (Outcome.LOST, Outcome.STOPPED, Outcome.EVICTED, Outcome.CHECKPOINTED)
# HTCondor holds a job for these. We do where the job has a PeriodicRelease to answer that.
_HOLD_CODES = {
    Outcome.CANNOT_START: HoldCode.CANNOT_START,
    Outcome.OUTPUT_FAILED: HoldCode.OUTPUT,
    Outcome.INPUT_FAILED: HoldCode.INPUT,
    Outcome.OUT_OF_MEMORY: HoldCode.OUT_OF_MEMORY,
    Outcome.TIMED_OUT: HoldCode.EXECUTE_DURATION,
}


def grow(cluster: Cluster, proc: int, placement: Placement) -> bool:
    """Edits a job that ran out of memory to ask for its next size. False if it has none."""
    had = (placement.claim or cluster.locate(proc)[0].job.requests).get("memory", 0)
    spec = cluster.spec(proc)
    if (size := next((size for size in spec.retry_memory if size > had), None)) is None:
        return False
    size = max(size, spec.requests.get("memory", 0))  # Its owner may have raised it meanwhile.
    return _request(cluster, proc, {"memory": size})


def ask_anew(hearings: Hearings, cluster: Cluster, job: JobRecord, placement: Placement) -> bool:
    """Raises the requests that read what a run has changed, such as MemoryUsage * 2."""
    submitted = cluster.locate(job.proc)[0].job
    if not submitted.formulas:
        return False
    had = (placement.claim or submitted.requests).get("memory", 0)
    fixed, asked = cluster.spec(job.proc).requests, hearings.requests(cluster, job, had)
    raised = {name: amount for name, amount in asked.items() if amount > fixed.get(name, 0)}
    return bool(raised) and _request(cluster, job.proc, raised)


def _request(cluster: Cluster, proc: int, requests: dict[str, int]) -> bool:
    edits = cluster.edited(RangeSet.span(proc, proc + 1), Changes(requests))
    if len(edits) > MAX_EDITS:
        return False
    cluster.edits = edits
    return True


def judge(
    cluster: Cluster, job: JobRecord, placement: Placement, result: Result, excused: bool
) -> tuple[JobRecord, State]:
    """The job without its attempt, and where the result alone would take it."""
    if result.outcome in NEVER_STARTED:
        return replace(job, placement=None), State.IDLE
    if result.parcel and result.parcel.role == "checkpoint":
        job = replace(job, checkpoint=(result.serial, result.parcel))
    interrupted = excused or result.outcome in _INTERRUPTIONS
    # What was merely sent to a node that vanished costs the job nothing.
    started = bool(result.started_at or placement.started_at) or not interrupted
    failures = job.failures + (not interrupted and not result.succeeded)
    gave_way = placement.stopping or result.outcome in (Outcome.EVICTED, Outcome.CHECKPOINTED)
    losses = job.losses + (interrupted and started and not gave_way)
    was_asked = placement.stopping and not placement.preempted
    was_asked |= result.outcome is Outcome.CHECKPOINTED
    if result.succeeded:
        outcome = State.DONE
    elif not interrupted:
        outcome = State.IDLE if failures <= cluster.spec(job.proc).retries else State.FAILED
    elif was_asked or (cluster.spec(job.proc).rerun and losses < MAX_LOSSES):
        outcome = State.IDLE
    else:
        outcome = State.FAILED
    last = result if result.kept == (b"", b"") else replace(result, kept=(b"", b""))
    if placement.preempted and result.outcome is Outcome.STOPPED:
        cause = job.history and job.history.cause
        where = "one of its nodes" if placement.gang else placement.node
        last = replace(last, message=cause.reason if cause else f"it was preempted on {where}")
    checkpoint = None if outcome is State.DONE else job.checkpoint
    counts = (job.starts + started, failures, losses)
    latest = (placement.node, last, checkpoint)
    totals = (
        job.completions + (result.outcome in EXITS and not excused),
        job.first_started_at or placement.started_at or result.started_at,
        job.wall_ms + result.wall_ms,
    )
    which = (job.cluster, job.proc, job.state)
    has_saved = checkpoint and checkpoint[0] == result.serial
    cut_offs = 0 if has_saved else job.cut_offs + result.cut_off * started
    whole = JobRecord(*which, None, *counts, *latest, *totals, job.history, cut_offs=cut_offs)
    return whole, outcome


def hold_for_cut_offs(job: JobRecord, result: Result) -> Cause | None:
    """A pilot's end is free of charge, so only this keeps a job from starting for ever."""
    if job.cut_offs < MAX_CUT_OFF_WEIGHT:
        return None
    cause = f"it has started {job.starts} times, and its pilots keep ending before it does"
    if result.cut_off < HEAVY_CUT_OFF:
        return Cause(f"{cause}; qs pilots logs may say why", HoldCode.POLICY.value)
    fix = "give the pilots a longer --time, and declare the job's"
    last = format_seconds(result.wall_ms / 1000)
    return Cause(f"{cause}, last after {last}; {fix}", HoldCode.POLICY.value)


def overrule(
    hearings: Hearings, cluster: Cluster, job: JobRecord, result: Result, outcome: State
) -> tuple[State, Cause | None]:
    """Where the job's policy takes it instead, and why."""
    if result.outcome in EXITS and not AT_EXIT.isdisjoint(cluster.policy):
        verdict = hearings.at_exit(cluster, job, result)
        if verdict.step in (Step.HOLD, Step.RERUN):
            return State.HELD if verdict.step is Step.HOLD else State.IDLE, verdict.cause
        if verdict.succeeded:
            return State.DONE, None
        has_retries = verdict.step is None and job.failures <= cluster.spec(job.proc).retries
        return State.IDLE if has_retries and not result.succeeded else State.FAILED, None
    if code := _HOLD_CODES.get(result.outcome):
        spec = cluster.spec(job.proc)
        is_asked = spec.holds_at_time_limit and result.outcome is Outcome.TIMED_OUT
        if is_asked or "periodicrelease" in triggers(spec.attrs):
            return State.HELD, Cause(result.message, code.value)
    return outcome, None
