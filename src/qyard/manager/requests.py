"""The bodies that the routes under /v1 take, beside a submission."""

from typing import Annotated

from msgspec import Meta, Struct

from qyard.model.changes import Changes
from qyard.model.states import Action, State

LONGEST_WAIT_S = 60

_Seconds = Annotated[float, Meta(ge=0, le=LONGEST_WAIT_S)]
_Number = Annotated[int, Meta(ge=0, le=1 << 60)]


class Query(Struct, frozen=True):
    ids: tuple[str, ...] = ()
    states: tuple[State, ...] = ()  # By default all for `ids`, and otherwise the live ones.
    where: str | None = None
    start: tuple[_Number, _Number] = (0, 0)  # The `next` of the page before.


class Wait(Struct, frozen=True):
    ids: tuple[str, ...]
    timeout_s: _Seconds = 0
    until_held: bool = False
    until_relay: bool = False  # Also return when a runner waits to be relayed to the caller.


class Harvest(Struct, frozen=True):
    cluster: _Number
    awaited: tuple[tuple[_Number, _Number], ...]  # Ranges of procs, each without its end.
    timeout_s: _Seconds = 0


class Command(Struct, frozen=True):
    action: Action
    ids: tuple[str, ...] = ()
    where: str | None = None
    changes: Changes | None = None
    attributes: dict[str, str] = {}  # Further changes, as `qs edit` takes them.


class OutputQuery(Struct, frozen=True):
    id: str
    stderr: bool = False
    attempt: _Number = 0  # 0 for the latest.
    offset: _Number = 0


class NodeQuery(Struct, frozen=True):
    where: str | None = None


class NodeName(Struct, frozen=True):
    name: str


class Drain(Struct, frozen=True):
    names: tuple[str, ...]
    drained: bool = True
    now: bool = False


class JobIds(Struct, frozen=True):
    ids: tuple[str, ...]


class Nothing(Struct, frozen=True):
    pass
