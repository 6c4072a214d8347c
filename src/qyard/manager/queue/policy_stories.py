"""What `qs why` says of a job that its policy has moved, or keeps waiting."""

from qyard.model.history import HoldCode
from qyard.model.moments import format_moment
from qyard.model.records import JobRecord
from qyard.model.states import ENDED, State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Manager

_REMEDIES: dict[int, str] = {
    HoldCode.OUT_OF_MEMORY: "qs edit {id} RequestMemory=SIZE gives it more",
    HoldCode.EXECUTE_DURATION: "qs edit {id} AllowedExecuteDuration=TIME gives it longer",
    HoldCode.JOB_DURATION: "qs edit {id} AllowedJobDuration=SECONDS gives it longer",
    HoldCode.MISSED_START: "qs edit {id} DeferralWindow=SECONDS lets it start late",
    HoldCode.BAD_POLICY: "qs edit {id} ATTR=EXPR changes its policy",
}


def story(
    core: Manager, cluster: Cluster, proc: int, state: State, job: JobRecord | None
) -> list[str] | None:
    """The reason, and then notes. None if its policy has nothing to do with it."""
    history, name = cluster.history(proc, job), f"{cluster.id}.{proc}"
    if state in ENDED:
        cause = history.cause
        return [cause.reason] if cause and (cause.result or state is State.CANCELLED) else None
    if state is not cluster.state_of(proc):  # It has moved since it was looked up.
        return None
    if state is State.IDLE and proc in cluster.kept_back:
        verdict = core.policies.finding(cluster, proc).verdict
        notes = [f"it is to run again, since {history.cause.reason}"] if history.cause else []
        if verdict.starts_at:
            return [
                f"it waits until {format_moment(verdict.starts_at)}, for {verdict.waits_for}",
                *notes,
            ]
        if verdict.spacing_s:
            return [f"its next_job_start_delay puts {verdict.spacing_s}s between starts", *notes]
        return ["its policy is about to be evaluated", *notes]
    hold = history.hold
    if state is not State.HELD or not hold or hold.code in (HoldCode.BY_OWNER, HoldCode.SUBMITTED):
        return None
    told = [hold.reason, f"HoldReasonCode is {hold.code}, and HoldReasonSubCode {hold.subcode}"]
    if (at := core.policies.finding(cluster, proc).verdict.released_at) is not None:
        told.append(
            f"its PeriodicRelease will release it at {format_moment(at)}"
            if at
            else "its PeriodicRelease may release it"
        )
    if remedy := _REMEDIES.get(hold.code):
        told.append(remedy.format(id=name))
    return [*told, f"qs release {name} lets it run"]
