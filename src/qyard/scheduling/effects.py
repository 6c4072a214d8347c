"""What the manager asks of its shell.

The shell commits every record before it performs any later effect: durable before visible.
"""

from msgspec import Struct

from qyard.model.events import JobEvent
from qyard.model.messages import ToNode
from qyard.model.ranges import RangeSet
from qyard.model.records import Record
from qyard.scheduling.cluster import Cluster


class Send(Struct, frozen=True):
    session: int
    message: ToNode


class Admit(Struct, frozen=True):
    """Answer the handshake. With a refusal, the session never opens."""

    session: int
    refusal: str = ""


class Close(Struct, frozen=True):
    """Forget the session's keys."""

    session: int


class Log(Struct, frozen=True):
    text: str
    node: str
    event: str  # One word for what has befallen it.


class Befell(Struct, frozen=True):
    """For the jobs' event logs. The shell makes a record of it, with a number and the time."""

    cluster: Cluster
    procs: RangeSet
    event: JobEvent


Effect = Record | Befell | Send | Admit | Close | Log
