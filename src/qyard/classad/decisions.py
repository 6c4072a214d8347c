"""Results filed under the attributes that were read to get them.

Evaluation is deterministic, so the values that it has read so far decide which attribute it reads
next. The results of one expression therefore form a tree: a fork names an attribute, and has a
branch for each value that the attribute was seen to have.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from qyard.classad.ad import Ad, Expr, Stored, attribute, entries
from qyard.classad.scope import Read

_T = TypeVar("_T")
_SMALL_LIST = 16
_FORK_BYTES = 320
_BRANCH_BYTES = 100
_EXPR_BYTES_PER_CHAR = 60  # Its tree and its closures.


class _Same:
    """Stands for a value too large to compare. It keeps the value's id from being reused."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def token(value: Stored | None) -> Hashable:
    """Equal only for values that no expression can tell apart, unlike 1, 1.0 and True."""
    kind = type(value)
    if kind is str or kind is int or value is None:
        return value
    if kind is bool:
        return b"true" if value else b"false"
    if isinstance(value, float):
        return float, value.hex()
    if isinstance(value, tuple):
        is_small = len(value) <= _SMALL_LIST and tuple not in map(type, value)
        return (tuple, *map(token, value)) if is_small else _Same(value)
    return _Same(value) if kind is Ad else value


def size_bytes(value: object, most: int) -> int:
    """About how much memory keeping the value takes. It stops counting beyond `most`."""
    total, todo = 0, [value]
    while todo and total <= most:
        item = todo.pop()
        if isinstance(item, str):
            total += len(item) if item.isascii() else 4 * len(item)
        elif isinstance(item, Expr):
            total += _EXPR_BYTES_PER_CHAR * len(str(item))
        elif isinstance(item, tuple | Ad):
            total += _BRANCH_BYTES * len(item)
            if total <= most:
                todo += item if isinstance(item, tuple) else [v for _, v in entries(item)]
    return total


class _Fork:
    __slots__ = ("branches", "key", "side")

    def __init__(self, read: Read) -> None:
        self.side, self.key = read
        self.branches: dict[Hashable, Any] = {}


class Decisions(Generic[_T]):
    __slots__ = ("_top",)

    def __init__(self) -> None:
        self._top: dict[Hashable, Any] = {}  # One branch, None.

    def find(self, ads: Sequence[Ad]) -> _T | None:
        node = self._top.get(None)
        while type(node) is _Fork:
            node = node.branches.get(token(attribute(ads[node.side], node.key)))
        return node

    def add(self, ads: Sequence[Ad], reads: Iterable[Read], result: _T) -> int:
        """Files a result that `find` did not have. Returns the bytes that its branch takes."""
        branches, passed = self._top, set()
        choice: Hashable = None
        while type(fork := branches.get(choice)) is _Fork:
            passed.add((fork.side, fork.key))
            branches, choice = fork.branches, token(attribute(ads[fork.side], fork.key))
        added = _BRANCH_BYTES
        for read in reads:
            if read not in passed:
                branches[choice] = fork = _Fork(read)
                branches, choice = fork.branches, token(attribute(ads[fork.side], fork.key))
                added += _FORK_BYTES + len(fork.key)
        branches[choice] = result
        return added
