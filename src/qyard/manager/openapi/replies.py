"""The answers that their routes build as plain dicts. The tests hold real ones against these."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from qyard.manager.files.addressing import Parcel
from qyard.model.events import LogPage
from qyard.model.pilots import Errand, Source
from qyard.model.progress import Standing
from qyard.model.states import State

Ad = dict[str, Any]
Cursor = tuple[int, int] | None


class Error(Struct):
    cause: str
    fix: str = ""
    damaged: str | UnsetType = UNSET  # The digest of a file that the pool no longer has whole.


class Empty(Struct):
    pass


class LoggedIn(Struct):
    token: str
    user: str
    expires_at: int


class LoggedOut(Struct):
    revoked: bool  # Only a login's token is.


class Identity(Struct):
    user: str
    admin: bool


class RouteTable(Struct):
    routes: dict[str, Literal["anyone", "user", "admin", "node"]]


class PoolTerms(Struct):
    sandbox: bool  # Whether jobs get one by default.
    shared: bool  # Whether all nodes see that host's files.
    calculate: list[str]


class Submitted(Struct):
    cluster: int
    count: int
    repeated: bool  # Its key was known, so nothing new was queued.
    warnings: list[str]


class Lacking(Struct):
    """Upload these, and submit again under the same key."""

    missing: list[tuple[str, int, int]]  # Digest, size and offset.
    lacks_digest: bool


class Uploaded(Struct):
    accepted: bool  # If false, submit again to learn where to go on.


class Acted(Struct):
    count: int
    started: int  # How many of those had.


class JobPage(Struct):
    jobs: list[Ad]
    next: Cursor  # The start of the following page.


class Harvested(Struct):
    jobs: list[Ad]


class SubmissionSummary(Struct):
    ClusterId: int
    Owner: str
    QDate: int
    JobBatchName: Any
    Argv: list[str]
    Counts: dict[State, int]


class SubmissionPage(Struct):
    submissions: list[SubmissionSummary]
    next: Cursor


class WorkflowNodePage(Struct):
    nodes: list[Ad]
    next: Cursor
    others: list[str]  # The ids that name no workflow or node.


class GraphText(Struct):
    dot: str | UnsetType = UNSET
    status: str | UnsetType = UNSET


class Trouble(Struct):
    id: str
    kind: Literal["stuck", "mishap", "aborted", "failed"]
    message: str
    has_job: bool = False


class WorkflowProgress(Struct):
    nodes: dict[Standing, int]
    coming: int
    troubles: list[Trouble]
    warnings: list[str]


class OutputProgress(Struct):
    coming: int
    blocked: int
    stranded: int  # They wait for another host's courier.
    notes: list[str]


class LogProgress(Struct):
    coming: int
    problem: str


class Progress(Struct):
    ids: list[str]  # With numbers in place of `last`.
    counts: dict[State, int]
    stuck: int | UnsetType = UNSET  # With until_held: held jobs that no policy will release.
    relays: int | UnsetType = UNSET
    workflows: WorkflowProgress | UnsetType = UNSET
    outputs: OutputProgress | UnsetType = UNSET
    log: LogProgress | UnsetType = UNSET


class Visited(Struct):
    id: str
    attempt: int
    node: str
    meeting: int
    relays: int


class Clause(Struct):
    side: str
    clause: str
    passes: int


class SmallestChange(Struct):
    node: str
    steps: list[str]
    id: str
    edit: dict[str, str]


class Explanation(Struct):
    id: str
    state: str
    alike: int
    reason: str
    notes: list[str]
    nodes: int | None = None  # This and the rest are about a job that waits.
    sites: int = 0
    matching: int | None = None
    clauses: list[Clause] = []
    refused_by: dict[str, int] = {}
    change: SmallestChange | None = None
    place: int | None = None
    users_ahead: list[str] = []


class Explanations(Struct):
    jobs: list[Explanation]


class NodeList(Struct):
    nodes: list[Ad]


class UserShare(Struct):
    user: str
    group: str | None
    weight: float
    usage_cpu_s: float  # Faded by half_life.
    running: int
    waiting: int


class ResourceShare(Struct):
    name: str
    limit: float | None
    used: float


class Shares(Struct):
    users: list[UserShare]  # In the order of their turns.
    resources: list[ResourceShare]


class Drained(Struct):
    running: int


class ListedPilot(Struct):
    name: str
    batch_id: str | None
    state: Literal["submitting", "queued", "starting", "running", "leaving", "ended", "failed"]
    since: int
    jobs: int
    message: str
    log: str | None


class ListedSource(Struct):
    id: str
    name: str
    system: str
    cpus: int
    memory: int | None
    gpus: int
    ssh: str
    options: list[str]
    time: float
    max: int
    queued: int
    running: int
    submitted: int
    failures: int
    retry_in: float | None
    error: str | None
    unreachable: str | None
    cancel_error: str | None
    removed: bool
    courier: str | None
    pilots: list[ListedPilot]
    source: Source


class PilotList(Struct):
    sources: list[ListedSource]
    addresses: list[str]


class ShortOutputs(Struct):
    outputs: list[bytes | None]  # None for a job of which only /v1/output can tell.


class ParcelPage(Struct):
    outputs: list[Parcel]
    next: Cursor


class ParcelsDue(Struct):
    parcels: list[Parcel]
    busy: bool


class ParcelsCounted(Struct):
    coming: int
    blocked: int
    jobs: list[str]


class Signed(Struct):
    busy: bool


class PagesDue(Struct):
    pages: list[LogPage]


class PagesBegun(Struct):
    sizes: list[dict[int, int] | None]


class SourcesGiven(Struct):
    tended: list[str]
    new: list[Source]
    declined: list[str]


class ErrandGiven(Struct):
    errand: Errand | None
    is_over: bool
