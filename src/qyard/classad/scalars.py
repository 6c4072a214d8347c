"""The simple values, with the C behaviour they have in HTCondor: 64-bit integers, byte strings."""

from enum import Enum
from typing import Final

INT_MIN = -(1 << 63)
INT_MAX = (1 << 63) - 1


class Special(Enum):
    UNDEFINED = "undefined"
    ERROR = "error"

    def __bool__(self) -> bool:
        # `if evaluate(...)` must not take a missing attribute for a yes.
        return False

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.value


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR


class AbsTime:
    """A moment in seconds since the epoch, seen from a zone that is `offset` seconds east."""

    __slots__ = ("offset", "seconds")

    def __init__(self, seconds: int, offset: int) -> None:
        self.seconds = seconds
        self.offset = offset

    def __eq__(self, other: object) -> bool:
        return type(other) is AbsTime and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.seconds)

    def __repr__(self) -> str:
        return f"AbsTime({self.seconds}, {self.offset})"


class RelTime:
    __slots__ = ("seconds",)

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __eq__(self, other: object) -> bool:
        return type(other) is RelTime and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"RelTime({self.seconds!r})"


Scalar = bool | int | float | str | Special | AbsTime | RelTime


def wrap(number: int) -> int:
    return ((number - INT_MIN) & ((1 << 64) - 1)) + INT_MIN


def narrow(position: int) -> int:
    """HTCondor keeps only 32 bits of a position in a list or a string."""
    return ((position + (1 << 31)) & ((1 << 32) - 1)) - (1 << 31)


def truncate(number: float) -> int:
    """A C cast on x86-64, where all that does not fit, NaN too, becomes the smallest integer."""
    return int(number) if INT_MIN <= number <= INT_MAX else INT_MIN


def truncate_narrow(number: float) -> int:
    """The same cast to 32 bits."""
    return int(number) if abs(number) < 1 << 31 else -(1 << 31)


def to_bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def fold(text: str) -> str:
    """Lower case for ASCII letters only."""
    return text.lower() if text.isascii() else from_bytes(to_bytes(text).lower())
