"""Size, membership and summaries of lists."""

from collections.abc import Callable, Iterator
from functools import reduce

from qyard.classad.functions.calling import Function, refusal
from qyard.classad.operators import BINARY, Binary, identical
from qyard.classad.scalars import ERROR, UNDEFINED, to_bytes
from qyard.classad.scope import Items, Scope, Value

_COMPARISONS = {
    **{operator: BINARY[operator] for operator in ("<", "<=", "==", "!=", ">=", ">")},
    "is": identical,
    "isnt": BINARY["=!="],
}


def _size(_scope: Scope, value: Value) -> Value:
    if isinstance(value, str):
        return len(to_bytes(value))
    if isinstance(value, Items):
        return len(value.items)
    return len(value.whole()) if isinstance(value, Scope) else refusal(value)


def _member(scope: Scope, wanted: Value, items: Value) -> Value:
    if wanted is UNDEFINED or items is UNDEFINED:
        return UNDEFINED
    return ERROR if wanted is ERROR else _search(scope, wanted, items, BINARY["=="])


def _identical_member(scope: Scope, wanted: Value, items: Value) -> Value:
    return UNDEFINED if items is UNDEFINED else _search(scope, wanted, items, identical)


def _search(scope: Scope, wanted: Value, items: Value, equal: Binary) -> Value:
    if not isinstance(items, Items) or isinstance(wanted, Items | Scope):
        return ERROR
    return any(answer is True for answer in _comparisons(scope, items, wanted, equal))


def _comparisons(scope: Scope, items: Items, wanted: Value, compare: Binary) -> Iterator[Value]:
    converts = compare not in (identical, BINARY["=!="])
    for item in items.each(scope):
        # Each comparison goes over a long string again, and value_of charges for that.
        yield compare(item, scope.value_of(wanted) if type(wanted) is str else wanted)
        if converts and type(item) is float and isinstance(wanted, int):
            wanted = float(wanted)  # HTCondor converts it in place.


def _quantifier(*, needs_all: bool) -> Function:
    def body(scope: Scope, operator: Value, items: Value, wanted: Value) -> Value:
        if not isinstance(operator, str) or operator not in _COMPARISONS:
            return refusal(operator)
        if not isinstance(items, Items):
            return refusal(items)
        for answer in _comparisons(scope, items, wanted, _COMPARISONS[operator]):
            if answer is not needs_all:  # The first undefined item settles it too.
                return False if answer is UNDEFINED else answer
        return needs_all

    return Function(body, 3, 3)


def _summary(combine: Callable[[list[Value]], Value], empty: Value) -> Function:
    def body(scope: Scope, items: Value) -> Value:
        if not isinstance(items, Items):
            return refusal(items)
        numbers: list[Value] = [item for item in items.each(scope, 10) if item is not UNDEFINED]
        if not all(isinstance(number, int | float) for number in numbers):
            return ERROR
        return combine(numbers) if numbers else empty

    return Function(body, 1, 1)


def _sum(numbers: list[Value]) -> Value:
    return reduce(BINARY["+"], numbers)


def _extreme(operator: str) -> Function:
    def better(best: Value, number: Value) -> Value:
        winner = number if BINARY[operator](number, best) is True else best
        if not isinstance(winner, int | float):
            return ERROR
        # Comparing converts both sides to their common type, and the result keeps that type.
        return float(winner) if float in (type(best), type(number)) else int(winner)

    return _summary(lambda numbers: reduce(better, numbers), UNDEFINED)


FUNCTIONS = {
    "size": Function(_size, 1, 1),
    "member": Function(_member, 2, 2),
    "identicalMember": Function(_identical_member, 2, 2),
    "anyCompare": _quantifier(needs_all=False),
    "allCompare": _quantifier(needs_all=True),
    "sum": _summary(_sum, 0),
    "avg": _summary(lambda numbers: BINARY["/"](_sum(numbers), float(len(numbers))), 0),
    "min": _extreme("<"),
    "max": _extreme(">"),
}
