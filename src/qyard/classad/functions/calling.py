"""How a built-in is called, and the checks of arguments and results that many of them share."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from qyard.classad.limits import MAX_STRING_CHARS, MAX_TOKENS, LimitExceeded
from qyard.classad.scalars import ERROR, UNDEFINED, Special, from_bytes, to_bytes
from qyard.classad.scope import Scope, Value

ANY_NUMBER = MAX_TOKENS


class Function(NamedTuple):
    """The body gets the caller's scope, then the arguments' values. A wrong count is ERROR."""

    body: Callable[..., Value]
    fewest: int
    most: int
    steps: int = 0  # Beyond the price of any call.
    takes_expressions: bool = False  # In place of their values.


def refusal(*arguments: Value) -> Special:
    """The usual result for arguments of the wrong type: error outranks undefined."""
    return UNDEFINED if UNDEFINED in arguments and ERROR not in arguments else ERROR


def distinct_bytes(scope: Scope, text: str) -> bytes:
    scope.run.spend(len(text) // 16)
    return bytes(set(to_bytes(text)))


def concatenate(parts: Iterable[str]) -> str:
    """Joins strings, and stops before the result would be too long."""
    kept, size = [], 0
    for part in parts:
        size += len(part)
        if size > MAX_STRING_CHARS:
            raise LimitExceeded
        kept.append(part)
    text = "".join(kept)
    # The halves of a character that substr cut in two may have met again.
    return text if text.isascii() else from_bytes(to_bytes(text))
