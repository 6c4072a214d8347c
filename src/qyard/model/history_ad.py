"""The attributes that tell of a job's holds and earlier runs, as its policy reads them."""

from qyard.model.history import CANCELLED_BY_HAND, HELD_BY_OWNER, History
from qyard.model.records import JobRecord
from qyard.model.states import STARTED, State


def history_attributes(state: State, job: JobRecord | None, history: History) -> dict[str, object]:
    found: dict[str, object] = {
        "EnteredCurrentStatus": _entered_at(state, job, history),
        "NumHolds": history.holds,
        "NumJobCompletions": job.completions if job else 0,
        "CumulativeSuspensionTime": history.suspended_s,
        "TotalSuspensions": history.suspensions,
    }
    if hold := history.hold or (HELD_BY_OWNER if state is State.HELD else None):
        name = "HoldReason" if state is State.HELD else "LastHoldReason"
        found |= {name: hold.reason, f"{name}Code": hold.code, f"{name}SubCode": hold.subcode}
    if state is State.CANCELLED:
        found["RemoveReason"] = (history.cause or CANCELLED_BY_HAND).reason
    if job is None:
        return found
    started_at = job.placement.started_at if job.placement and state in STARTED else 0
    if starts := job.starts + bool(started_at):
        found |= {"NumShadowStarts": starts, "JobRunCount": starts}
        found["CumulativeRemoteWallClockTime"] = job.wall_ms / 1000
    if first_at := job.first_started_at or started_at:
        found["JobStartDate"] = first_at
    return found


def _entered_at(state: State, job: JobRecord | None, history: History) -> int:
    """Starts and ends are written into the history only of a job that has one of its own."""
    if job and job.placement and state in STARTED:
        return max(history.entered_at, job.placement.started_at)
    if job and job.last and not job.history:
        return max(history.entered_at, job.last.started_at + job.last.wall_ms // 1000)
    return history.entered_at
