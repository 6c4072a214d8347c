"""What qe and a runner say to each other."""

from msgspec import Struct

from qyard.cgroups.kernel.gauge import Gauge
from qyard.model.attempts import Attempt, Result, Template, Use
from qyard.model.messages import Visit
from qyard.model.orders import Terms
from qyard.model.states import State


class _Frame(Struct, frozen=True, array_like=True): ...


class Prepare(_Frame, frozen=True, tag=1):
    template: Template
    terms: Terms


class Bounds(Struct, frozen=True, array_like=True):
    """How a job is contained. Its doors, ways back and freezer come as descriptors."""

    gauge: Gauge | None = None
    has_freezer: bool = False
    lifts_rlimit_as: bool = False
    polled_limit_bytes: int | None = None  # Memory that no cgroup limits, so that the runner must.
    ways_back: int = 0


class Run(_Frame, frozen=True, tag=2):
    attempt: Attempt
    bounds: Bounds
    output_dir: str
    room: bytes = b""  # On a shared node: the owner's directory for its scratch and its parcel.


class End(_Frame, frozen=True, tag=3):
    """End the job that is running, if one still is."""

    fate: State | None = None


class Freeze(_Frame, frozen=True, tag=4):
    frozen: bool


class Admitted(_Frame, frozen=True, tag=11):
    """The runner has become this user."""

    uid: int


class Rejected(_Frame, frozen=True, tag=12):
    reason: str


class Using(_Frame, frozen=True, tag=13):
    use: Use


class Packing(_Frame, frozen=True, tag=14):
    """The job's processes are gone, and its outputs may take long."""


class Ended(_Frame, frozen=True, tag=15):
    result: Result


class Stuck(_Frame, frozen=True, tag=19):
    """Some of the job's processes will not die, so the runner can take no other job."""


ToRunner = Prepare | Run | End | Freeze | Visit
FromRunner = Admitted | Rejected | Using | Stuck | Packing | Ended
