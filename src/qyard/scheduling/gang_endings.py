"""One outcome for a parallel job, out of the results of its members.

They are heard in any order, and the end of one member often brings about that of the others. So
the outcome is settled only when all are in, by the result that can least be a mere consequence.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from qyard.model.attempts import Result
from qyard.model.gangs import waits_for_all
from qyard.model.records import Gang
from qyard.model.spec import JobSpec
from qyard.model.states import NEVER_STARTED, Outcome

_FAULTS = (Outcome.OUT_OF_MEMORY, Outcome.CANNOT_START, Outcome.INPUT_FAILED)
_COMPLETE = (Outcome.EXITED, Outcome.SIGNALLED, Outcome.OUTPUT_FAILED, Outcome.CHECKPOINTED)


def ends_the_rest(job: JobSpec, rank: int, result: Result) -> bool:
    return result.outcome not in _COMPLETE or (rank == 0 and not waits_for_all(job))


def outcome_of(job: JobSpec, gang: Gang, results: Sequence[Result]) -> Result:
    """It has the first member's serial and parcel, and the usage of all."""
    first = results[0]
    if any(result.outcome in NEVER_STARTED for result in results) and not _failed(gang, results):
        return Result(first.serial, Outcome.RETURNED)  # They never met, so nothing has run.
    rank = _decider(job, gang, results)
    decisive, message = results[rank], results[rank].message
    if message and results[1:] and decisive.outcome not in (*_COMPLETE, Outcome.TIMED_OUT):
        message = f"member {rank}, on {gang.members[rank].node}: {message}"
    return replace(
        first,
        outcome=decisive.outcome,
        code=decisive.code,
        message=message,
        cut_off=decisive.cut_off,
        # Without word of one member's start, the job's own record says whether it began.
        started_at=first.started_at * all(result.started_at for result in results),
        wall_ms=max(result.wall_ms for result in results),
        user_ms=sum(result.user_ms for result in results),
        system_ms=sum(result.system_ms for result in results),
        peak_kib=max(result.peak_kib for result in results),  # Requests are those of one member.
    )


def _failed(gang: Gang, results: Sequence[Result]) -> bool:
    """Whether a member's failure is why the others, who were waiting for it, were given back."""
    if gang.ended_by is None:
        return False
    cause = results[gang.ended_by]
    return cause.outcome in _FAULTS or (cause.outcome is Outcome.LOST and cause.started_at > 0)


def _decider(job: JobSpec, gang: Gang, results: Sequence[Result]) -> int:
    first = results[0]
    causes: list[Outcome] = [*_FAULTS]
    has_finished = first.succeeded or first.outcome is Outcome.CHECKPOINTED
    if waits_for_all(job) or not has_finished:
        causes.append(Outcome.TIMED_OUT)
        causes += [Outcome.STOPPED] * (gang.ended_by is None)
        causes += (Outcome.EVICTED, Outcome.LOST)
    for cause in causes:
        if ranks := [rank for rank, result in enumerate(results) if result.outcome is cause]:
            # A node that has vanished gave no date. Those that noticed it did.
            return min(ranks, key=lambda r: (bool(results[r].started_at), r != gang.ended_by))
    return 0
