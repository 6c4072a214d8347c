"""Pilots, the *sources* that they come from, and what qm and a courier say about them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from qyard.model.batch_system import BatchSystem, Standing
from qyard.model.limits import MAX_REQUEST, MAX_TIME_S
from qyard.model.pilot_terms import DEFAULT_IDLE_S

MAX_PILOTS = 10_000  # Of one source at once.
MAX_GPUS = 1_024
MAX_NAME_CHARS = 200
MAX_PROBLEM_CHARS = 2_000

SourceId = Annotated[str, Meta(pattern=r"\A[a-z0-9]{6}\Z")]
_Amount = Annotated[int, Meta(ge=1, le=MAX_REQUEST)]
_Words = Annotated[str, Meta(max_length=MAX_PROBLEM_CHARS)]
_Timeout = Annotated[float, Meta(ge=0, le=10)]

# `doubtful`: its submit command failed, which does not prove that it was not queued.
Phase = Literal["submitting", "doubtful", "queued", "starting", "running", "ended"]


class Source(Struct, frozen=True, omit_defaults=True):
    """What `qs pilots add` was told."""

    id: SourceId
    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS)]
    kind: str
    system: BatchSystem
    cpus: _Amount = 1
    memory: _Amount | None = None  # In MiB.
    gpus: Annotated[int, Meta(ge=0, le=MAX_GPUS)] = 0
    time_s: Annotated[int, Meta(ge=1, le=MAX_TIME_S)] = 3_600
    idle_s: Annotated[int, Meta(ge=1, le=MAX_TIME_S)] = DEFAULT_IDLE_S
    most: Annotated[int, Meta(ge=1, le=MAX_PILOTS)] = 10
    ssh: str = ""
    setup: str = ""
    image: str = ""
    options: tuple[str, ...] = ()
    host: str = ""  # Where it was added, and with which environment.
    environment: dict[str, str] = {}
    is_reaping: bool = False  # Whether the `reaped` states are proof there.

    @property
    def prefix(self) -> str:
        return f"qy{self.id}"

    def mark(self, number: int) -> str:
        """A pilot's name, as a batch job and as a node. PBS shows 15 characters of it."""
        return f"{self.prefix}-{number}"


class SourceState(Struct, frozen=True, omit_defaults=True):
    id: str
    owner: str
    courier: str
    added_at: float
    numbered: int = 0
    is_removed: bool = False
    # In a row: submissions that were refused, and rounds of pilots that came to nothing.
    refusals: int = 0
    failures: int = 0
    failed_at: float = 0
    problem: str = ""
    # The ads and resources of the last few unlike pilots that have joined.
    learned: tuple[tuple[str, dict[str, int]], ...] = ()
    learned_at: float = 0


class Pilot(Struct, frozen=True, omit_defaults=True):
    mark: str
    source: str
    token: bytes  # Its id.
    created_at: float
    phase: Phase = "submitting"
    since: float = 0
    batch_id: str = ""
    dismissal: str = ""  # Why it is being cancelled.
    has_joined: bool = False
    has_worked: bool = False
    has_failed: bool = False
    outcome: str = ""
    log: str = ""  # Its end, if it has failed.
    is_swept: bool = False  # Its script has been deleted.


class PilotRecord(Struct, frozen=True, array_like=True):
    """With none of the three, the record goes."""

    key: str
    source: Source | None = None
    state: SourceState | None = None
    pilot: Pilot | None = None


class Errand(Struct, frozen=True, omit_defaults=True):
    """One visit to a batch system. Each can be done twice."""

    kind: Literal["submit", "status", "cancel", "sweep"]
    marks: tuple[str, ...]
    ids: tuple[str, ...] = ()  # For each mark, where it is known.
    token: str = ""
    kept: tuple[str, ...] = ()  # A sweep deletes all other pilots' files.


class Row(Struct, frozen=True):
    id: _Words
    mark: _Words
    standing: Standing
    words: _Words  # The system's own.


class Account(Struct, frozen=True, omit_defaults=True):
    """How an errand went."""

    errand: Errand
    problem: _Words = ""
    batch_id: _Words = ""
    rows: tuple[Row, ...] = ()
    logs: dict[str, _Words] = {}


class ErrandAsked(Struct, frozen=True, omit_defaults=True):
    source: str
    account: Account | None = None
    timeout_s: _Timeout = 0


class SourcesAsked(Struct, frozen=True, omit_defaults=True):
    known: tuple[str, ...] = ()  # Those that the courier tends.
    declined: tuple[str, ...] = ()
    timeout_s: _Timeout = 0


class Removal(Struct, frozen=True, omit_defaults=True):
    sources: tuple[str, ...] = ()
    force: bool = False
