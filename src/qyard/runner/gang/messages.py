"""What the members of a gang say to each other. All of it passes through the first."""

from msgspec import Struct


class _Frame(Struct, frozen=True, array_like=True): ...


class Seat(Struct, frozen=True, array_like=True):
    """What the others know of a member."""

    machine: str  # Its host name, which several nodes may share.
    cpus: int
    address: str = ""


class Here(_Frame, frozen=True, tag=1):
    rank: int
    seat: Seat


class Go(_Frame, frozen=True, tag=2):
    seats: tuple[Seat, ...]
    port: int  # One that was free at the first member, for the job's own use.


class Finished(_Frame, frozen=True, tag=3):
    """The member's own command has ended."""


class Trouble(_Frame, frozen=True, tag=4):
    """The member is being ended."""


class Over(_Frame, frozen=True, tag=5):
    """From the first member, the end of the job. From another, that it has left in order."""


class Command(_Frame, frozen=True, tag=6):
    argv: list[bytes]
    cwd: bytes
    changes: dict[bytes, bytes | None]  # What the caller has done to its member's environment.
    places: list[bytes]  # That member's own directories.


class Data(_Frame, frozen=True, tag=7):
    stream: int
    data: bytes  # Nothing is its end.


class Taken(_Frame, frozen=True, tag=8):
    stream: int
    size: int  # 0: nobody reads it any more.


class Signal(_Frame, frozen=True, tag=9):
    number: int


class Exit(_Frame, frozen=True, tag=10):
    status: int


class HangUp(_Frame, frozen=True, tag=11): ...


OfCall = Command | Data | Taken | Signal | Exit | HangUp


class Routed(_Frame, frozen=True, tag=12):
    to: int
    sender: int
    call: int  # The caller's number for it, negated on the way back.
    message: OfCall


Message = Here | Go | Finished | Trouble | Over | Routed
