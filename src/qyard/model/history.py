"""Why and when a job was last moved. These are arrays on disk: add fields at the end only."""

from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from qyard.model.attempts import Result
from qyard.model.states import State


class HoldCode(IntEnum):
    """HTCondor's numbers."""

    BY_OWNER = 1
    POLICY = 3
    BAD_POLICY = 5
    CANNOT_START = 6
    OUTPUT = 12
    INPUT = 13
    SUBMITTED = 15
    MISSED_START = 20
    OUT_OF_MEMORY = 34
    JOB_DURATION = 46
    EXECUTE_DURATION = 47


class Cause(Struct, frozen=True, array_like=True, gc=False):
    reason: str
    code: int = 0  # Of a hold, as is the subcode.
    subcode: int = 0
    result: Result | None = None  # What a job that need not run is said to have ended with.


HELD_BY_OWNER = Cause("held by its owner", HoldCode.BY_OWNER.value)
CANCELLED_BY_HAND = Cause("it was cancelled")
SUBMITTED_ON_HOLD = Cause("it was submitted on hold", HoldCode.SUBMITTED.value)


class History(Struct, frozen=True, array_like=True, gc=False):
    entered_at: int  # Its present state, by the manager's clock.
    hold: Cause | None = None  # The last one.
    holds: int = 0
    cause: Cause | None = None  # Of the last move, if a policy made it and it is no hold.
    suspensions: int = 0
    suspended_s: int = 0  # In the suspensions that are over.

    def as_submitted(self, *, held: bool) -> "History":
        return replace(self, hold=SUBMITTED_ON_HOLD) if held else self

    def moved(self, source: State, target: State, cause: Cause | None, date: int) -> "History":
        suspended_s = max(0, date - self.entered_at) * (source is State.SUSPENDED)
        moved = replace(
            self,
            entered_at=date,
            cause=None if target is State.HELD else cause,
            suspensions=self.suspensions + (target is State.SUSPENDED),
            suspended_s=self.suspended_s + suspended_s,
        )
        if target is State.HELD:
            return replace(moved, hold=cause or HELD_BY_OWNER, holds=self.holds + 1)
        return moved
