"""Functions on lists that are written as one string, such as "a, b, c"."""

import operator
from collections.abc import Callable
from functools import reduce

from qyard.classad.functions.calling import Function, distinct_bytes, refusal
from qyard.classad.functions.conversions import as_real
from qyard.classad.scalars import ERROR, UNDEFINED, from_bytes, to_bytes, truncate
from qyard.classad.scope import Scope, Value

# HTCondor starts its searches from the limits of a C float, and results show it.
_FLOAT_MAX = float.fromhex("0x1.fffffep127")
_FLOAT_MIN = float.fromhex("0x1p-126")


def _pieces(scope: Scope, text: str, delimiters: str) -> list[bytes]:
    data, marks = to_bytes(text), distinct_bytes(scope, delimiters)
    if not marks:
        return [data]
    data = data.translate(bytes.maketrans(marks, marks[:1] * len(marks)))
    scope.run.spend(8 + data.count(marks[:1]))
    return data.split(marks[:1])


def tokens(scope: Scope, text: str, delimiters: str) -> list[bytes]:
    return [token for piece in _pieces(scope, text, delimiters) if (token := piece.strip())]


def _size(scope: Scope, text: Value, delimiters: Value = ", ") -> Value:
    if not isinstance(text, str) or not isinstance(delimiters, str):
        return ERROR
    return len(tokens(scope, text, delimiters))


def _summary(combine: Callable[[list[float]], float], empty: Value) -> Function:
    def body(scope: Scope, text: Value, delimiters: Value = ", ") -> Value:
        if not isinstance(text, str) or not isinstance(delimiters, str):
            return ERROR
        items = tokens(scope, text, delimiters)
        scope.run.spend(8 * len(items))
        numbers = [real for item in items if isinstance(real := as_real(from_bytes(item)), float)]
        if len(numbers) < len(items):
            return ERROR
        if not numbers:
            return empty
        has_real = any(item.strip(b"+-0123456789") for item in items)
        return combine(numbers) if has_real else truncate(combine(numbers))

    return Function(body, 1, 2, steps=10)


def _total(numbers: list[float]) -> float:
    # Python's own sum compensates for rounding from 3.12 on, and HTCondor's does not.
    return reduce(operator.add, numbers, 0.0)


def _containment(*, subset: bool, any_case: bool) -> Function:
    def body(scope: Scope, wanted: Value, text: Value, delimiters: Value = UNDEFINED) -> Value:
        if not all(isinstance(v, str) or v is UNDEFINED for v in (wanted, text, delimiters)):
            return ERROR
        if wanted is UNDEFINED and text is UNDEFINED:
            return UNDEFINED
        wanted = wanted if isinstance(wanted, str) else ""
        delimiters = delimiters if isinstance(delimiters, str) else ", \t\r\n"
        if subset and not wanted:
            return True
        needed = tokens(scope, wanted, delimiters) if subset else [to_bytes(wanted)]
        present = tokens(scope, text, delimiters) if isinstance(text, str) else []
        if any_case:
            needed, present = list(map(bytes.lower, needed)), list(map(bytes.lower, present))
        return bool(needed) and set(needed).issubset(present)

    return Function(body, 2, 3)


def _intersect(scope: Scope, left: Value, right: Value, delimiters: Value = "") -> Value:
    if not (isinstance(left, str) and isinstance(right, str) and isinstance(delimiters, str)):
        return refusal(left, right, delimiters)
    # Unlike the others, this one keeps the white space around items.
    first, second = (set(_pieces(scope, text, delimiters or ", ")) for text in (left, right))
    return any(first & second)


FUNCTIONS = {
    "stringListSize": Function(_size, 1, 2),
    "stringListSum": _summary(_total, 0.0),
    "stringListAvg": _summary(lambda numbers: _total(numbers) / len(numbers), 0.0),
    "stringListMin": _summary(lambda numbers: min(_FLOAT_MAX, *numbers), UNDEFINED),
    "stringListMax": _summary(lambda numbers: max(_FLOAT_MIN, *numbers), UNDEFINED),
    "stringListMember": _containment(subset=False, any_case=False),
    "stringListIMember": _containment(subset=False, any_case=True),
    "stringListSubsetMatch": _containment(subset=True, any_case=False),
    "stringListISubsetMatch": _containment(subset=True, any_case=True),
    "stringListsIntersect": Function(_intersect, 2, 3),
}
