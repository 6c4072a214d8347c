"""Building, cutting and comparing strings. Positions count UTF-8 bytes, and case is ASCII's."""

import re
from collections.abc import Callable

from qyard.classad.functions.calling import ANY_NUMBER, Function, concatenate, distinct_bytes
from qyard.classad.functions.conversions import as_string
from qyard.classad.scalars import ERROR, UNDEFINED, Special, from_bytes, narrow, to_bytes
from qyard.classad.scope import BuiltItems, Items, Scope, Value

_DIGITS = b"0123456789"
_SPACE = b" \t\n\v\f\r"


def _strcat(scope: Scope, *values: Value) -> Value:
    parts = []
    for value in values:
        text = as_string(scope, value)
        if isinstance(text, Special):
            return text
        parts.append(text)
    return concatenate(parts)


def _join(scope: Scope, *values: Value) -> Value:
    if 1 <= len(values) <= 2 and isinstance(last := values[-1], Items):
        values = (values[0] if len(values) == 2 else "", *last.each(scope))
    texts = [as_string(scope, value) for value in values]
    if ERROR in texts:
        return ERROR
    items = [text for text in texts[1:] if isinstance(text, str)]
    if not items:
        return UNDEFINED if UNDEFINED in texts else ""
    separator = texts[0] if isinstance(texts[0], str) else ""
    parts: list[str] = []
    for item in items:
        if parts:
            parts += [separator, item]
        elif item:  # Empty strings at the front get no separator.
            parts.append(item)
    return concatenate(parts)


def _recase(change: Callable[[bytes], bytes]) -> Function:
    def body(scope: Scope, value: Value) -> Value:
        text = as_string(scope, value)
        return text if isinstance(text, Special) else from_bytes(change(to_bytes(text)))

    return Function(body, 1, 1)


def _substr(_scope: Scope, text: Value, *bounds: Value) -> Value:
    if text is UNDEFINED or UNDEFINED in bounds:
        return UNDEFINED
    numbers = [narrow(bound) for bound in bounds if type(bound) is int]
    if not isinstance(text, str) or len(numbers) != len(bounds):
        return ERROR
    rest = to_bytes(text)[numbers[0] :]
    return from_bytes(rest[: numbers[1]] if len(numbers) == 2 else rest)


def _split(scope: Scope, text: Value, separators: Value = ", \t") -> Value:
    if not isinstance(text, str) or not isinstance(separators, str):
        return ERROR
    data, marks = to_bytes(text), distinct_bytes(scope, separators)
    if not marks:
        return BuiltItems((text,) if text else (), scope)
    pieces = data.translate(bytes.maketrans(marks, marks[:1] * len(marks))).split(marks[:1])
    scope.run.spend(len(pieces))
    items, position, last_mark = [], 0, None
    for piece in pieces[:-1]:
        mark = data[position + len(piece)]
        position += len(piece) + 1
        # Only a visible separator that repeats stands for an empty item.
        if piece or mark == last_mark:
            items.append(piece)
        if mark not in _SPACE:
            last_mark = mark
    if pieces[-1]:
        items.append(pieces[-1])
    return BuiltItems(tuple(map(from_bytes, items)), scope)


def _comparing(result: Callable[[bytes, bytes], Value]) -> Function:
    def body(scope: Scope, left: Value, right: Value) -> Value:
        if left is UNDEFINED or right is UNDEFINED:
            return UNDEFINED
        first, second = as_string(scope, left), as_string(scope, right)
        if isinstance(first, Special) or isinstance(second, Special):
            return ERROR
        return result(to_bytes(first), to_bytes(second))

    return Function(body, 2, 2, steps=12)


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _version_order(left: bytes, right: bytes) -> int:
    """Runs of digits compare as numbers, and leading zeros sort first.

    Expressions can see the size of the result as well as its sign, so both are HTCondor's.
    """
    if left == right:
        return 0
    width = max(len(left), len(right))
    left, right = left.ljust(width + 1, b"\0"), right.ljust(width + 1, b"\0")
    differing_bits = (int.from_bytes(left) ^ int.from_bytes(right)).bit_length()
    at = min(width + 1 - (differing_bits + 7) // 8, width)
    by_byte = (left[at] ^ 128) - (right[at] ^ 128)  # C's char is signed.
    start = len(left[:at].rstrip(_DIGITS))
    (left_zeros, left_size), (right_zeros, right_size) = _digits(left, start), _digits(right, start)
    if not left_size or not right_size:
        return by_byte
    if left_zeros or right_zeros:
        return right_zeros - left_zeros or by_byte
    return left_size - right_size or by_byte


def _digits(text: bytes, start: int) -> tuple[int, int]:
    """How many leading zeros, and how many digits in all, the number at `start` has."""
    found = re.match(rb"\d+", text[start:])
    run = found[0] if found else b""
    return len(run[:-1]) - len(run[:-1].lstrip(b"0")), len(run)


def _version_in_range(scope: Scope, version: Value, lowest: Value, highest: Value) -> Value:
    if lowest is UNDEFINED or highest is UNDEFINED:
        return UNDEFINED
    texts = [as_string(scope, value) for value in (lowest, version, highest)]
    data = [to_bytes(text) for text in texts if isinstance(text, str)]
    if len(data) < 3:
        return ERROR
    return _version_order(data[0], data[1]) <= 0 and _version_order(data[1], data[2]) <= 0


FUNCTIONS = {
    "strcat": Function(_strcat, 0, ANY_NUMBER),
    "join": Function(_join, 0, ANY_NUMBER),
    "toUpper": _recase(bytes.upper),
    "toLower": _recase(bytes.lower),
    "substr": Function(_substr, 2, 3),
    "split": Function(_split, 1, 2),
    "strcmp": _comparing(_order),
    "stricmp": _comparing(lambda left, right: _order(left.lower(), right.lower())),
    "versioncmp": _comparing(_version_order),
    "versionLT": _comparing(lambda left, right: _version_order(left, right) < 0),
    "versionLE": _comparing(lambda left, right: _version_order(left, right) <= 0),
    "versionGT": _comparing(lambda left, right: _version_order(left, right) > 0),
    "versionGE": _comparing(lambda left, right: _version_order(left, right) >= 0),
    "versionEQ": _comparing(lambda left, right: _version_order(left, right) == 0),
    "version_in_range": Function(_version_in_range, 3, 3, steps=30),
}
