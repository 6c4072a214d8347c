"""How far a workflow has come. These are arrays on disk: add fields at the end only."""

from enum import IntEnum, StrEnum
from typing import Literal

from msgspec import Struct

from qyard.model.changes import Changes


class Phase(IntEnum):
    """Of one try of a node. These numbers are stored: never reuse one."""

    WAITING = 0
    PRE = 1
    SUBMIT = 2
    QUEUED = 3
    POST = 4
    DONE = 5
    FAILED = 6
    HOLD = 7  # Only in the row of a HOLD script.


class Standing(StrEnum):
    """A node's state as users see it."""

    WAITING = "waiting"
    READY = "ready"
    PRE = "pre"
    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    POST = "post"
    DONE = "done"
    FAILED = "failed"
    FUTILE = "futile"
    CANCELLED = "cancelled"


OVER = (Standing.DONE, Standing.FAILED, Standing.FUTILE, Standing.CANCELLED)


class Stage(IntEnum):
    """Of the whole workflow."""

    NEW = 0
    BEGIN = 1
    NODES = 2
    FINAL = 3
    END = 4
    OVER = 5


class Ending(Struct, frozen=True, array_like=True, gc=False):
    """What became of the jobs of one try."""

    code: int  # DAGMan's $RETURN.
    count: int = 0
    removed: int = 0
    exits: tuple[tuple[int, int], ...] = ()  # Of the others, in order: a code, and how many.
    problem: str = ""


class NodeProgress(Struct, frozen=True, array_like=True, gc=False):
    """A node that has none has not begun, or was DONE when it was submitted."""

    cluster: int
    place: int  # A HOLD script runs beside its node, and has a row of its own at `~place`.
    phase: Phase = Phase.WAITING
    retry: int = 0
    ticket: int = 0  # Of its open step.
    due_s: float = 0  # The date until which its script is deferred.
    job: int = 0  # The submission of this try.
    pre_code: int = -1
    ending: Ending | None = None
    stop: Phase | None = None  # It is being stopped, and then goes there.
    problem: str = ""
    is_afresh: bool = False  # It was retried by hand, so a rescue file's count no longer holds.
    changes: Changes | None = None  # By that retry.
    held: int = 0  # For a HOLD script: how many of the jobs were last seen held.
    # Whether a SUBDAG's rescue files no longer hold, as below a retried node. None: as the whole.
    is_outdated: bool | None = None


class Course(Struct, frozen=True, array_like=True):
    """It is stored with the state of the one job that stands for the workflow."""

    stage: Stage = Stage.NEW
    tickets: int = 0  # The last that was given out.
    ticket: int = 0  # Of the open "begin" or "end".
    halt: Literal["", "abort", "cancel"] = ""
    is_provisioned: bool = False
    exit_code: int = 0
    problem: str = ""
    mishap: str = ""  # Why its DOT, status or rescue file could not be written.
    # The rest follows from the nodes, and is here for those who do not have them at hand.
    counts: dict[Standing, int] = {}  # Without SERVICE nodes.
    stuck: str = ""  # What will not go on until its owner acts.
    warnings: tuple[str, ...] = ()  # The first few from reading its nodes' files.
    halt_code: int = 0  # Its exit code after a halt, unless a FINAL node decides.

    @property
    def is_under_way(self) -> bool:
        return Stage.NEW < self.stage < Stage.OVER

    @property
    def is_unfinished(self) -> bool:
        """Of one that has ended: whether a rescue file is due, even if FINAL has forgiven."""
        cause = self.halt_code if self.halt else self.counts.get(Standing.FAILED)
        return bool(self.exit_code or cause)

    @property
    def status(self) -> int:
        """DAGMan's $DAG_STATUS."""
        if self.halt:
            return 4 if self.halt == "cancel" else 3
        return 2 * bool(self.counts.get(Standing.FAILED))
