"""What a job's event log tells. It is stored as an array: add fields at the end, with a default."""

from enum import IntEnum

from msgspec import Struct

from qyard.model.attempts import Use


class Kind(IntEnum):
    """HTCondor's own numbers."""

    SUBMIT = 0
    EXECUTE = 1
    EVICTED = 4
    TERMINATED = 5
    IMAGE_SIZE = 6
    ABORTED = 9
    SUSPENDED = 10
    UNSUSPENDED = 11
    HELD = 12
    RELEASED = 13


FINAL = (Kind.TERMINATED, Kind.ABORTED)


class JobEvent(Struct, frozen=True, array_like=True, gc=False):
    kind: Kind
    text: str = ""  # The host, or the reason.
    code: int | None = None  # The exit code, a signal's number below zero, or the hold's code.
    subcode: int = 0
    use: Use | None = None
    requests: dict[str, float] = {}  # By their names in ads, as is `allocated`.
    allocated: dict[str, float] = {}
    is_checkpointed: bool = False
    at_s: int = 0


class LogPage(Struct, frozen=True):
    """The next events of one submission, as its courier gets them."""

    cluster: int
    ticket: str
    umask: int
    is_begun: bool  # Some of it may be in the files already.
    events: list[tuple[JobEvent, tuple[int, ...]]]  # Each with the bounds of its jobs.
    paths: list[tuple[str, list[int]]]  # Each with its jobs.
    notes: dict[int, tuple[str, str]]
    is_awaited: bool = False  # It is a node's only job, whose children wait for its log.
