"""What a node is given, and what it gives back.

These travel and are stored as arrays: add fields at the end only, with a default.
"""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from qyard.model.bounds import Natural, Requests
from qyard.model.spec import Callback, JobSpec
from qyard.model.states import Outcome
from qyard.model.text import MEMBER, variables
from qyard.model.transfer import Entry

STDOUT, STDERR = 0, 1  # Places in `Result.kept`.
MAX_INLINE_OUTPUT_BYTES = 16 << 10


class Template(Struct, frozen=True, array_like=True):
    """What many attempts share. Its id holds within one session."""

    id: int
    cluster: Natural
    owner: str
    job: JobSpec
    environment: Mapping[str, str]
    umask: Annotated[int, Meta(ge=0, le=0o777)]
    callback: Callback | None
    shape_ad: str
    domain: str | None = None  # The FileSystemDomain that sees its directory. None: all do.
    links: Natural = 0  # How many a guest has crossed, from pool to site.


class Member(Struct, frozen=True, array_like=True):
    """One attempt's place in a parallel job's gang. Each member has a serial of its own."""

    gang: int  # The serial of the first member.
    rank: int
    hosts: tuple[str, ...]  # The node of each member, by rank.
    secret: str  # By which members know each other. New for each gang.


class Attempt(Struct, frozen=True, array_like=True, gc=False):
    serial: Natural  # Unique in the pool, and rising.
    template: int
    proc: Natural
    ahead: bool  # It may wait on the node for room.
    step: Natural = 0
    item: str | None = None
    cells: tuple[str, ...] = ()
    claim: Requests | None = None  # What it takes from the node, if not its job's requests.
    inputs: tuple[Entry, ...] = ()  # Beside its template's: its own, and then its checkpoint.
    starts: Natural = 0  # How often its job has started before.
    matched: dict[str, str] | None = None  # The values of its job's references.
    member: Member | None = None


class Result(Struct, frozen=True, array_like=True, gc=False):
    serial: Natural
    outcome: Outcome
    code: int = 0  # The exit code, or the signal's number.
    message: str = ""
    started_at: int = 0  # By the node's wall clock, so for display only.
    wall_ms: int = 0
    user_ms: int = 0
    system_ms: int = 0
    peak_kib: int = 0
    # Output that the pool keeps: the bytes themselves, or the size of the file that holds them.
    kept: tuple[bytes | Natural, bytes | Natural] = (b"", b"")
    parcel: Entry | None = None  # The tree of what it left: its outputs, or a checkpoint.
    cut_off: int = 0  # If its pilot ended under it: how much that weighs.

    @property
    def succeeded(self) -> bool:
        return self.code == 0 and self.outcome is Outcome.EXITED

    @property
    def has_files(self) -> bool:
        out, err = self.kept
        return isinstance(out, int) or isinstance(err, int) or self.parcel is not None


class Use(Struct, frozen=True, array_like=True, gc=False):
    """What a running attempt has used so far."""

    serial: int
    wall_ms: int
    user_ms: int
    system_ms: int
    peak_kib: int
    now_kib: int


def output_file_name(serial: int, stream: int) -> str:
    return f"{serial}.{('out', 'err')[stream]}"


def parcel_link_name(serial: int) -> str:
    """Among a node's output files: a link to the directory that holds the parcel's blobs."""
    return f"{serial}.files"


def variables_of(attempt: Attempt, template: Template) -> dict[str, str]:
    values = variables(template.cluster, attempt.proc, attempt.step, attempt.item, attempt.cells)
    if attempt.member:
        values[MEMBER] = str(attempt.member.rank)
    return values | attempt.matched if attempt.matched else values
