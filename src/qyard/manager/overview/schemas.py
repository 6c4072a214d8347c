"""What the routes of the overview take and give."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from qyard.manager.requests import LONGEST_WAIT_S
from qyard.model.progress import Standing

Span = Literal["5m", "1h", "1d", "1w"]
_Number = Annotated[int, Meta(ge=0, le=1 << 60)]
_Name = Annotated[str, Meta(max_length=1_000)]


class ChangesQuery(Struct, frozen=True):
    seen: _Name = ""  # The `version` of the answer before.
    timeout_s: Annotated[float, Meta(ge=0, le=LONGEST_WAIT_S)] = 0


class Version(Struct):
    version: str


class HistoryQuery(Struct, frozen=True):
    span: Span = "5m"


class Moment(Struct):
    """Nodes and CPUs are the pool's. Jobs are the caller's, or for an admin everybody's."""

    nodes: int
    cpus: int
    used_cpus: int
    running: int
    waiting: int
    held: int


class PoolHistory(Struct):
    """Each list has a value for each step, oldest first; null where this qm was not running."""

    now: Moment
    step_s: int
    until: float  # The date at which the last step ends. That one is still under way.
    seconds: list[float]  # How much of each step has been watched.
    cpus: list[float | None]  # Means, as are the next three.
    used_cpus: list[float | None]
    running: list[float | None]
    waiting: list[float | None]
    succeeded: list[float | None]  # Runs a second, as is the next.
    failed: list[float | None]


class SummariesQuery(Struct, frozen=True):
    id: _Name | None = None  # Only this submission.
    live: bool = False  # Only those that have not ended.
    before: _Number = 0  # The `next` of the page before.
    limit: Annotated[int, Meta(ge=1, le=100)] = 25


class Summary(Struct, frozen=True):
    cluster: int
    owner: str
    name: str
    command: str
    submitted_at: int
    counts: dict[str, int]  # Its jobs by state, or a workflow's nodes.
    state: str | None  # Of a workflow as a whole. Others have none.
    node: str | None  # The workflow's node that it was submitted for, as in 12/NAME.


class Summaries(Struct):
    submissions: list[Summary]  # Newest first.
    next: int | None


class OneId(Struct, frozen=True):
    id: _Name


class Histogram(Struct):
    edges: list[float]  # One more than there are counts.
    counts: list[int]
    median: float
    largest: float
    requested: tuple[float, float] | None  # The least and the most, if they asked at all.


class Histograms(Struct):
    ended: int  # Jobs that are done or have failed.
    sampled: int  # Those of them that were looked at and had run.
    seconds: Histogram | None
    memory_mib: Histogram | None


class PastAttempt(Struct):
    attempt: str  # For /v1/output. As text, since it does not fit a double.
    node: str
    started_at: int
    seconds: float
    memory_mib: float
    succeeded: bool
    outcome: str


class Attempts(Struct):
    attempts: list[PastAttempt]  # Those that are over, oldest first.
    is_whole: bool  # Otherwise there were earlier ones.


class OutlineQuery(Struct, frozen=True):
    id: _Name
    box: _Number | None = None  # List only the nodes of this box,
    states: tuple[Standing, ...] = ()  # only those in these states,
    start: _Number = 0  # and go on from this `next`.


class Box(Struct):
    label: str
    row: int
    counts: dict[Standing, int]
    node: str | None  # Its name, if the box is a single node.


class ListedNode(Struct):
    name: str
    state: Standing
    problem: str


class WorkflowOutline(Struct):
    boxes: list[Box]
    arrows: list[tuple[int, int]]  # Places in `boxes`, from parent to child.
    has_all_arrows: bool
    nodes: list[ListedNode]
    next: int | None


class MapQuery(Struct, frozen=True):
    first: _Name = ""  # With `last`, only the nodes of that tile.
    last: _Name = ""
    state: _Name = ""
    containing: _Name = ""  # In their names.


class Tile(Struct):
    """A node, or several that are neighbours by name."""

    first: str
    last: str
    states: dict[str, int]
    cpus: int
    used_cpus: int


class NodeMap(Struct):
    states: dict[str, int]  # Of all the pool's nodes.
    tiles: list[Tile]


class OneName(Struct, frozen=True):
    name: _Name


class NodeDetail(Struct):
    ad: dict[str, Any]
    jobs: list[str]  # The first few of the caller's that are on it.
