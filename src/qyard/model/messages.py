"""What `qm` and `qd` say to each other within a session.

Any message may be lost, repeated, delayed or reordered. They are arrays led by a tag: a reader
ignores tags and trailing fields that it does not know, so add both at the end only. `foreign.py`
reads them.
"""

from typing import Annotated

from msgspec import Meta, Struct

from qyard.model.attempts import Attempt, Result, Template, Use
from qyard.model.bounds import (
    HeldSerials,
    Natural,
    Requests,
    Resources,
    Serials,
    Span,
    StreamNumber,
)
from qyard.model.spec import Callback, JobSpec
from qyard.model.states import State

NAME_TAKEN = "that name belongs to another node"  # A refusal that a node can act on.

MAX_NODE_AD_CHARS = 1 << 20

_Readings = Annotated[str, Meta(max_length=16 << 10)]
_Text = Annotated[str, Meta(max_length=1_000)]
_Names = Annotated[tuple[_Text, ...], Meta(max_length=100)]


class _Message(Struct, frozen=True, array_like=True): ...


class SiteTerms(Struct, frozen=True, array_like=True):
    """What a site's profile has beyond a node's."""

    epoch: int = 0  # It rises when its nodes or its policy change, and so its answers may.
    pools: tuple[str, ...] = ()  # The marks of itself and of all sites below it.
    reads: tuple[str, ...] = ()  # What it and its nodes may read of a job.
    max_running: Natural | None = None
    max_running_per_user: Natural | None = None
    max_cpus_per_user: Natural | None = None


class Profile(Struct, frozen=True, array_like=True):
    """How a node describes itself."""

    ad: Annotated[str, Meta(max_length=MAX_NODE_AD_CHARS)]
    resources: Resources
    accepting: bool = True
    offline: str = ""  # Why it can take no jobs for now.
    is_shared: bool = False  # Its jobs run as their owners, so what starts one must be signed.
    # The digest of the pool's cgroup file as the node has it. None: it does not use that file.
    site_file: str | None = None
    site: SiteTerms | None = None
    is_pilot: bool = False


class Holdings(Struct, frozen=True, array_like=True):
    """Every attempt that a node has accepted and whose result is not yet acknowledged."""

    incarnation: _Text
    serials: HeldSerials
    started: HeldSerials


class Pause(Struct, frozen=True, array_like=True):
    """How a running attempt stands that has ever been suspended, or asked to be."""

    serial: Natural
    turn: Natural  # The last `Suspend` that was obeyed, or 0.
    suspended: bool  # By that, or by the node's own policy.


class Heartbeat(_Message, frozen=True, tag=1):
    sent_ms: Natural
    version: Natural  # Of the node's profile.
    profile: Profile | None = None  # Until the manager shows that it has this version.
    holdings: Holdings | None = None  # Until the session's first answer.
    readings: _Readings = ""  # An ad of what changes all the time. It needs no version.
    pauses: tuple[Pause, ...] = ()  # All of them. The heartbeat that was sent last is right.


class Renewal(_Message, frozen=True, tag=2):
    sent_ms: Natural  # Of the heartbeat that this answers.
    version: Natural
    lease_ms: Span | None  # None: the lease has no end.
    interval_ms: Annotated[int, Meta(ge=1, le=1 << 44)]
    sites: _Names = ()  # If the pool is a site: the names of those above it, and its own.
    guests_ms: tuple[Natural, ...] = ()  # What is left of the `GuestLeases`, counted as the lease.


class Offer(_Message, frozen=True, tag=3):
    shape: int
    ad: str
    requests: Requests
    waiting: Natural
    displacing: bool = False  # Room would be made for it, so its lack is no reason to decline.
    version: Natural | None = None  # Of the node's profile, on which the requests may depend.
    sketch: JobSpec | None = None  # For a site: what it needs to size the job for its own nodes.


class Volunteer(_Message, frozen=True, tag=4):
    shape: int
    version: Natural
    count: Natural  # How many of them it would run at once.
    rank: float = 0  # From a site: the job's Rank of the best of its nodes.


class Decline(_Message, frozen=True, tag=5):
    shape: int
    version: Natural
    retry_ms: Span | None  # None: not until the node's profile changes.
    reason: str = ""  # From a site, as is the next.
    wants_detail: bool = False  # It read something that the shape withholds.


class Assign(_Message, frozen=True, tag=6):
    attempts: tuple[Attempt, ...]
    floor: Natural  # No attempt below this will be assigned again, so the node may forget those.
    templates: tuple[Template, ...] = ()


class Report(_Message, frozen=True, tag=7):
    """A refusal is a result, so that it too is kept until it is acknowledged."""

    committed: Serials = ()
    started: Serials = ()
    vacated: Serials = ()  # Ended; the result follows once its output is uploaded.
    results: Annotated[tuple[Result, ...], Meta(max_length=4_096)] = ()


class Ack(_Message, frozen=True, tag=8):
    serials: Serials


class Revoke(_Message, frozen=True, tag=9):
    """Give these back if they have not started, and say so if they have."""

    serials: Serials


class Stop(_Message, frozen=True, tag=10):
    serials: Serials
    fate: State | None = None  # Of their jobs, which may want a signal of its own for it.


class Goodbye(_Message, frozen=True, tag=11): ...


class Farewell(_Message, frozen=True, tag=12): ...


class OutputChunk(_Message, frozen=True, tag=13):
    serial: Natural
    stream: StreamNumber
    offset: Natural
    data: bytes
    last: bool


class OutputStored(_Message, frozen=True, tag=14):
    serial: Natural
    stream: StreamNumber
    offset: Natural  # Where the next chunk must begin.
    complete: bool


class TailRequest(_Message, frozen=True, tag=15):
    ticket: int
    serial: Natural
    stream: StreamNumber
    offset: Natural


class Tail(_Message, frozen=True, tag=16):
    ticket: int
    data: bytes


class Dial(_Message, frozen=True, tag=17):
    """The manager has something too large for a datagram: open a tunnel."""


class Attach(_Message, frozen=True, tag=18):
    """Tells the manager whose tunnel this is."""


class Suspend(_Message, frozen=True, tag=19):
    """Pairs of serial and turn. An odd turn suspends, an even one resumes, and the highest wins."""

    turns: tuple[tuple[Natural, Natural], ...]


class Ticket(_Message, frozen=True, tag=20):
    """Sealed, it tells the manager which node makes an HTTP request."""


class Signed(_Message, frozen=True, tag=21):
    """Another message, as it was sent, so that a qe of any version can check the signature."""

    session: int
    body: bytes
    signature: bytes


class SiteFile(_Message, frozen=True, tag=22):
    """The pool's cgroup configuration. It is empty if there is none."""

    text: str

    @property
    def digest(self) -> str:
        import hashlib

        return self.text and hashlib.sha256(self.text.encode()).hexdigest()[:16]


class Usage(_Message, frozen=True, tag=23):
    """It is not repeated: newer figures follow."""

    uses: tuple[Use, ...]


class Visit(_Message, frozen=True, tag=30):
    """A command to run inside an attempt, once for each callback's secret."""

    serial: Natural
    argv: tuple[str, ...]  # Empty: end those that are running.
    term: str
    callback: Callback
    meeting: int  # What it is known by at the relay.


class Inquire(_Message, frozen=True, tag=41):
    """Say again how these stand."""

    serials: Serials


class Note(_Message, frozen=True, tag=40):
    """Between a site and its upstream, either way, for whichever module listens to the topic."""

    topic: str
    body: bytes


class Piece(_Message, frozen=True, tag=24):
    """Part of a message that is too large for one datagram."""

    whole: bytes
    place: int
    count: int
    is_deflated: bool
    data: bytes


ToManager = Heartbeat | Volunteer | Decline | Report | Goodbye | Usage
ToNode = Renewal | Offer | Assign | Ack | Revoke | Stop | Suspend | Farewell | Inquire
# These concern the daemons' shells alone.
Upstream = ToManager | OutputChunk | Tail | Attach | Note
Downstream = ToNode | OutputStored | TailRequest | Dial | Signed | SiteFile | Visit | Note

MAX_TEMPLATES = 128  # That a node remembers.
# Sizes at which a message of everyday entries still fits a datagram.
SERIALS_PER_MESSAGE = 100
ATTEMPTS_PER_MESSAGE = 28
USES_PER_MESSAGE = 24
RESULTS_PER_MESSAGE = 24
