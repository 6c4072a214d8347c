"""What the manager stores. These are arrays on disk: add fields at the end only, with a default."""

from msgspec import Struct

from qyard.model.attempts import Result
from qyard.model.changes import Changes
from qyard.model.events import JobEvent
from qyard.model.history import History
from qyard.model.pilots import PilotRecord
from qyard.model.progress import Course, NodeProgress
from qyard.model.spec import Submission
from qyard.model.states import State
from qyard.model.transfer import Entry
from qyard.model.workflow import Workflow


class NodeOf(Struct, frozen=True, array_like=True):
    """The node of a workflow that a submission was made for."""

    workflow: int
    place: int
    name: str
    depth: int  # 1, unless that workflow is a node itself.


class Origin(Struct, frozen=True, array_like=True):
    """What a guest is in the pool that it came from."""

    cluster: int  # Where it was submitted, as are the next three.
    proc: int
    step: int
    starts: int
    owner: str
    pools: str  # The marks of those that it has been through.
    shape_ad: str
    links: int = 1  # How many it has crossed.


class SubmissionRecord(Struct, frozen=True, array_like=True):
    cluster: int
    owner: str
    submitted_at: int
    submission: Submission
    token: bytes = b""  # The id of the one that it came with.
    node: NodeOf | None = None
    origin: Origin | None = None


class GraphRecord(Struct, frozen=True, array_like=True):
    cluster: int
    workflow: Workflow


class StatesRecord(Struct, frozen=True, array_like=True):
    """The states of all of a submission's jobs, as range bounds.

    It is written when a user acts and when the submission ends. In between, job records are newer.
    """

    cluster: int
    live: bool
    bounds: dict[State, tuple[int, ...]]
    edits: tuple[tuple[Changes, tuple[int, ...]], ...] = ()  # No job is in two of them.
    histories: tuple[tuple[History, tuple[int, ...]], ...] = ()
    course: Course | None = None  # Of a workflow.


class Placement(Struct, frozen=True, array_like=True, gc=False):
    serial: int
    node: str
    incarnation: str
    started_at: int = 0
    stopping: bool = False
    claim: dict[str, int] | None = None  # What it takes, if not the requests that were submitted.
    preempted: bool = False  # It is stopping, and not because its owner asked.
    turn: int = 0  # How often it was suspended or resumed by hand. Odd: it is to be suspended.
    matched: dict[str, str] | None = None  # What the node filled in.
    gang: "Gang | None" = None  # For a parallel job. The serial and node are its first member's.


class Gang(Struct, frozen=True, array_like=True, gc=False):
    """The members of a parallel job's open attempt, by rank. Their serials are consecutive."""

    secret: str
    members: tuple[Placement, ...]
    results: tuple[Result | None, ...]  # Of those that have ended, without their output.
    ended_by: int | None = None  # The one after whose end the rest were told to stop.


class JobRecord(Struct, frozen=True, array_like=True, gc=False):
    """A job that has been dispatched at least once. The others are only numbers in ranges."""

    cluster: int
    proc: int
    state: State
    placement: Placement | None = None  # The attempt that is open.
    starts: int = 0
    failures: int = 0  # Since it was submitted or retried by hand, as is `losses`.
    losses: int = 0
    last_node: str = ""
    last: Result | None = None  # Of the last attempt that started, without its output.
    checkpoint: tuple[int, Entry] | None = None  # The serial of the attempt that left it.
    completions: int = 0  # Runs that ended by themselves, since it was submitted or retried.
    first_started_at: int = 0
    wall_ms: int = 0  # Of all its runs.
    history: History | None = None  # None: the one that its submission has for it.
    matched: dict[str, str] | None = None  # What the node of its last attempt filled in.
    last_hosts: tuple[str, ...] = ()  # Of a parallel job's members in that attempt.
    cut_offs: int = 0  # The weight of the runs that ended with their pilots.


class ResultRecord(Struct, frozen=True, array_like=True, gc=False):
    cluster: int
    proc: int
    node: str
    result: Result


class DeliveryRecord(Struct, frozen=True, array_like=True):
    """The outputs of a job that has ended."""

    cluster: int
    proc: int
    owner: str
    courier: str
    serial: int
    parcel: Entry | None
    note: str = ""  # What was left out or renamed.
    delivered_at: int = 0
    # After a try that failed: the places in the manifest that it left, and why.
    remaining: tuple[int, ...] | None = None
    problem: str = ""
    others: tuple[tuple[int, Entry], ...] = ()  # Those of a parallel job's other members, by rank.


class EventRecord(Struct, frozen=True, array_like=True, gc=False):
    """What has befallen some jobs, and is not yet in their logs."""

    cluster: int
    number: int  # Rising within the submission.
    bounds: tuple[int, ...]  # With none, the record goes.
    event: JobEvent


class PageRecord(Struct, frozen=True, array_like=True):
    """Events that a courier is writing."""

    cluster: int
    ticket: str = ""  # With none, the record goes.
    events: tuple[tuple[EventRecord, tuple[int, ...]], ...] = ()  # And for which of their jobs.
    # How long each file was before, by the first of its jobs. None until the courier has looked.
    sizes: dict[int, int] | None = None


class NodeRecord(Struct, frozen=True, array_like=True):
    name: str
    key: bytes  # Empty once the name is free again.
    lease_ms: int | None  # The longest that the node may still be counting on.
    address: tuple[str, int] | None = None
    drained: bool = False
    is_site: bool = False
    is_pilot: bool = False


class UsageRecord(Struct, frozen=True, array_like=True):
    owner: str
    cpu_s: float  # Decayed until `at_s`.
    at_s: float


class LedgerRecord(Struct, frozen=True, array_like=True):
    """What is to be added to a user's day. The figures are the table's other columns."""

    owner: str
    day: int  # Since 1970, in UTC.
    figures: list[int]


class AppetiteRecord(Struct, frozen=True, array_like=True):
    """The same for what jobs of one name and request have needed."""

    day: int
    owner: str
    label: str
    cpus: int
    memory: int
    time_limit_s: int
    figures: list[int]


class GuestRecord(Struct, frozen=True, array_like=True):
    """An attempt that a site has from its upstream, until its result is acknowledged."""

    serial: int  # The upstream's.
    cluster: int = 0  # The submission that stands for it here. With none, the record goes.
    result: Result | None = None  # Under the serial that it had here, if it had one.


class TenureRecord(Struct, frozen=True, array_like=True):
    """When a site's lease ends."""

    boot: str  # Which start of the host `until_ms` counts from.
    until_ms: int
    until_s: float  # By the wall clock, for after another start.
    sites: tuple[str, ...]
    upstream: str = ""  # The mark of the pool that its guests are from.


class SerialRecord(Struct, frozen=True, array_like=True):
    next_serial: int


Record = (
    SubmissionRecord
    | StatesRecord
    | JobRecord
    | ResultRecord
    | DeliveryRecord
    | EventRecord
    | PageRecord
    | NodeRecord
    | UsageRecord
    | LedgerRecord
    | AppetiteRecord
    | SerialRecord
    | GuestRecord
    | TenureRecord
    | GraphRecord
    | NodeProgress
    | PilotRecord
)


class StoredCluster(Struct, frozen=True):
    """A submission as the store gives it back."""

    record: SubmissionRecord
    states: StatesRecord
    newer: dict[State, tuple[int, ...]] = {}  # Bounds of the job records, by their state.
    jobs: tuple[JobRecord, ...] = ()  # Those that are live or have an open attempt.
    undelivered: tuple[int, ...] = ()  # Bounds.


class Recovered(Struct, frozen=True):
    next_serial: int
    clusters: tuple[StoredCluster, ...] = ()
    nodes: tuple[NodeRecord, ...] = ()
    usage: tuple[UsageRecord, ...] = ()
    ended: tuple[StoredCluster, ...] = ()  # Those that live ones depend on.
