"""What `qd` and `qe` say to each other, over a socket that loses nothing while both live."""

from msgspec import Struct

from qyard.model.attempts import Attempt, Result, Template, Use
from qyard.model.messages import Signed, Visit
from qyard.model.states import State


class _Frame(Struct, frozen=True, array_like=True): ...


class Terms(_Frame, frozen=True, tag=1):
    """The node's settings, as far as they bind `qe`."""

    resources: dict[str, int]
    node: str = ""
    kill_grace_s: float = 5.0
    max_output_bytes: int = 8 << 30
    relay: tuple[tuple[str, int], ...] = ()  # The manager's addresses.
    warning_signal: int = 15
    scratch_prefix: bytes = b""  # How the paths of jobs' scratch directories begin.
    guards_gpus: bool = False  # Every job is told which GPUs it may see, even if that is none.
    domains: tuple[str, ...] = ()  # The node's FileSystemDomain, and any others that it sees.
    directory: str = ""  # The node's own.
    is_pilot: bool = False  # SIGTERM may reach all of its processes, and no other qd will come.
    has_standby: bool = False  # Of the manager.


class Lease(_Frame, frozen=True, tag=2):
    until_ms: int  # On the host's boot clock.
    guests_until_ms: tuple[int, ...] = ()  # See `GuestLeases`.


class Start(_Frame, frozen=True, tag=3):
    attempts: tuple[Attempt, ...]
    templates: tuple[Template, ...]


class Recall(_Frame, frozen=True, tag=4):
    serials: tuple[int, ...]
    even_running: bool
    fate: State | None = None


class Forget(_Frame, frozen=True, tag=5):
    serials: tuple[int, ...]


class Vacate(_Frame, frozen=True, tag=6):
    """Give back all that waits, and end what runs if `now`."""

    now: bool


class Exit(_Frame, frozen=True, tag=7): ...


class Turns(_Frame, frozen=True, tag=10):
    """The manager's `Suspend`, passed on."""

    turns: tuple[tuple[int, int], ...]


class Restrain(_Frame, frozen=True, tag=11):
    """The node's own policy suspends a job, or lets it continue."""

    serial: int
    restrained: bool


class Evict(_Frame, frozen=True, tag=12):
    serial: int
    reason: str


class Warrant(_Frame, frozen=True, tag=13):
    """On a shared node it comes before the order that it covers."""

    signed: Signed


class Fencing(_Frame, frozen=True, tag=14):
    """How to contain jobs. It is answered with a `Capacity`."""

    mark: str  # Sets this node's cgroups apart from those of others on the host.
    settings: str  # This host's `cgroups.settings.Settings` as JSON, if there is a file.
    gpus: dict[str, tuple[int | None, str]]  # By UUID: the device's minor number and PCI address.


class Capacity(_Frame, frozen=True, tag=15):
    """What the cgroups make of the node."""

    resources: dict[str, int] = {}
    attributes: dict[str, object] = {}
    offline: str = ""


class Uses(_Frame, frozen=True, tag=16):
    uses: tuple[Use, ...]


class Dismissed(_Frame, frozen=True, tag=17):
    """A pilot's qe has been told to end."""


class Suspension(Struct, frozen=True, array_like=True):
    """Who wants a running attempt suspended, and for how long it has been."""

    serial: int
    turn: int = 0
    restrained: bool = False
    earlier_ms: int = 0  # The length of the suspensions that are over.
    since_ms: int | None = None  # When the present one began.

    def total_ms(self, now_ms: int) -> int:
        return self.earlier_ms + (0 if self.since_ms is None else now_ms - self.since_ms)


class Inventory(_Frame, frozen=True, tag=8):
    """The first that a new `qd` hears. What the attempts take is by serial."""

    incarnation: str
    waiting: dict[int, dict[str, int]]
    running: dict[int, dict[str, int]]
    results: tuple[Result, ...]
    shapes: dict[str, list[int]] = {}  # The serials, by their shape's ad.
    started_ms: dict[int, int] = {}
    suspensions: tuple[Suspension, ...] = ()
    is_shared: bool = False


class Progress(_Frame, frozen=True, tag=9):
    started: tuple[int, ...]
    results: tuple[Result, ...]
    suspensions: tuple[Suspension, ...] = ()  # Those that have changed.


Order = Terms | Lease | Start | Recall | Forget | Vacate | Exit | Turns | Restrain | Evict
Notice = Inventory | Progress
# These concern the shells alone.
ToAgent = Order | Warrant | Fencing | Visit
FromAgent = Notice | Capacity | Uses | Dismissed

FOREVER_MS = 1 << 62


def claim_of(attempt: Attempt, template: Template) -> dict[str, int]:
    """What the attempt takes from its node."""
    return attempt.claim or template.job.requests
