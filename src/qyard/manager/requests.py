"""The bodies that the routes under /v1 take, beside a submission."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from qyard.model.changes import Changes
from qyard.model.limits import MAX_MEMBERS, MAX_NAME_CHARS, MAX_SHORT_OUTPUTS
from qyard.model.progress import Standing
from qyard.model.states import Action, State
from qyard.model.transfer import Digest, Entry, Size

LONGEST_WAIT_S = 60

_Seconds = Annotated[float, Meta(ge=0, le=LONGEST_WAIT_S)]
_Number = Annotated[int, Meta(ge=0, le=1 << 60)]
_Pieces = tuple[tuple[Digest, Size, Size, Size], ...]  # Digest, size, offset and length.


class Query(Struct, frozen=True):
    ids: tuple[str, ...] = ()
    states: tuple[State, ...] = ()  # By default all for `ids`, and otherwise the live ones.
    where: str | None = None
    start: tuple[_Number, _Number] = (0, 0)  # The `next` of the page before.
    fold: bool = False  # Pending jobs that are alike come as one ad, and `where` judges only that.
    by_workflow: bool = False  # Of submissions: a workflow counts its nodes, and stands for theirs.
    brief: bool = False  # Of submissions, by workflow: only what `qs jobs` prints.
    limit: _Number = 0  # Of jobs: a page looks at no more than so many.


class NodesQuery(Struct, frozen=True):
    ids: tuple[str, ...]
    states: tuple[Standing, ...] = ()
    where: str | None = None
    start: tuple[_Number, _Number] = (0, 0)


class GraphQuery(Struct, frozen=True):
    id: str
    states: bool = True  # As colours.
    form: Literal["dot", "status"] = "dot"


class Wait(Struct, frozen=True):
    ids: tuple[str, ...]
    timeout_s: _Seconds = 0
    until_held: bool = False
    until_relay: bool = False  # Also return when a runner waits to be relayed to the caller.
    retry_outputs: bool = False  # Have blocked deliveries tried again at once.


_Spans = tuple[tuple[_Number, _Number], ...]  # Ranges of procs, each without its end.


class Harvest(Struct, frozen=True):
    cluster: _Number
    awaited: _Spans
    timeout_s: _Seconds = 0
    also: tuple[tuple[_Number, _Spans], ...] = ()  # The same of further clusters.


class Command(Struct, frozen=True):
    action: Action
    ids: tuple[str, ...] = ()
    where: str | None = None
    changes: Changes | None = None
    attributes: dict[str, str] = {}  # Further changes, as `qs edit` takes them.
    requeue: bool = False  # A hold is released at once: a job that holds itself cannot do that.
    reason: Annotated[str, Meta(max_length=MAX_NAME_CHARS)] = ""  # Of a hold or a cancel.


class OutputQuery(Struct, frozen=True):
    id: str
    stderr: bool = False
    attempt: _Number = 0  # 0 for the latest.
    offset: _Number = 0
    member: Annotated[int, Meta(ge=0, lt=MAX_MEMBERS)] = 0  # Of a parallel job.


class ShortOutputs(Struct, frozen=True):
    cluster: _Number
    procs: Annotated[tuple[_Number, ...], Meta(max_length=MAX_SHORT_OUTPUTS)]
    stderr: bool = False


class NodeQuery(Struct, frozen=True):
    where: str | None = None


class NodeName(Struct, frozen=True):
    name: str
    lost: bool = False  # Of a site: its jobs need not wait out its lease.


class Drain(Struct, frozen=True):
    names: tuple[str, ...]
    drained: bool = True
    now: bool = False


class JobIds(Struct, frozen=True):
    ids: tuple[str, ...]


class Nothing(Struct, frozen=True):
    pass


class Login(Struct, frozen=True):
    user: Annotated[str, Meta(min_length=1, max_length=256)]
    password: Annotated[str, Meta(max_length=1_024)]


class Terms(Struct, frozen=True):
    host: str = ""


class Upload(Struct, frozen=True):
    key: str  # Of the submission.
    pieces: _Pieces


class Poll(Struct, frozen=True):
    timeout_s: Annotated[float, Meta(ge=0, le=10)] = 0
    only_count: bool = False


class Download(Struct, frozen=True):
    cluster: _Number
    proc: _Number
    serial: Annotated[int, Meta(ge=0)]
    pieces: _Pieces


class Receipt(Struct, frozen=True):
    cluster: _Number
    proc: _Number
    serial: Annotated[int, Meta(ge=0)]
    note: str = ""
    remaining: tuple[_Number, ...] | None = None  # None: all of it was delivered.


class Receipts(Struct, frozen=True):
    receipts: tuple[Receipt, ...]


class Beginning(Struct, frozen=True):
    cluster: _Number
    ticket: str
    sizes: dict[_Number, _Number]  # Of the files, by the first of their jobs.


class Beginnings(Struct, frozen=True):
    pages: tuple[Beginning, ...]


class PageReceipt(Struct, frozen=True):
    cluster: _Number
    ticket: str
    failed: tuple[_Number, ...] = ()  # The jobs whose events are not in their files.
    problem: str = ""
    is_unsure: bool = False  # Some of those may be, so the page has to be tried again as it is.


class PageReceipts(Struct, frozen=True):
    pages: tuple[PageReceipt, ...]


class Announcement(Struct, frozen=True):
    ids: tuple[str, ...]
    timeout_s: _Seconds = 0


class NodePack(Struct, frozen=True):
    serial: int
    pieces: _Pieces


class NodeSuspicion(Struct, frozen=True):
    serial: int
    digest: Digest


class NodeParcel(Struct, frozen=True):
    serial: int
    parcel: Entry
