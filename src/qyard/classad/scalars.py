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

Scalar = bool | int | float | str | Special


def wrap(number: int) -> int:
    return ((number - INT_MIN) & ((1 << 64) - 1)) + INT_MIN


def narrow(position: int) -> int:
    """HTCondor keeps only 32 bits of a position in a list or a string."""
    return ((position + (1 << 31)) & ((1 << 32) - 1)) - (1 << 31)


def truncate(number: float) -> int:
    """A C cast on x86-64, where all that does not fit, NaN too, becomes the smallest integer."""
    return int(number) if INT_MIN <= number <= INT_MAX else INT_MIN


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
