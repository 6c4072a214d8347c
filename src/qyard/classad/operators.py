"""The operators on values, with HTCondor's rules for undefined, error and overflow."""

import math
import operator
from collections.abc import Callable
from typing import Any, Final

from qyard.classad.limits import CHARS_PER_STEP
from qyard.classad.scalars import (
    ERROR,
    INT_MAX,
    INT_MIN,
    UNDEFINED,
    AbsTime,
    RelTime,
    Special,
    fold,
    narrow,
    to_bytes,
    truncate_narrow,
    wrap,
)
from qyard.classad.scope import EMPTY, Items, Scope, Value, as_item

Binary = Callable[[Value, Value], Value]
# Tuples, because `int | float` would be built anew on each call.
_NUMBERS: Final = (int, float)
_TIMES: Final = (AbsTime, RelTime)


def truth(value: Value) -> bool | Special:
    if value is True or value is False or value is UNDEFINED:
        return value
    return value != 0 if isinstance(value, _NUMBERS) else ERROR


def _mismatch(left: Value, right: Value) -> Special:
    """The result for operands that an operator cannot use. Error outranks undefined."""
    if left is ERROR or right is ERROR:
        return ERROR
    return UNDEFINED if left is UNDEFINED or right is UNDEFINED else ERROR


def _comparison(test: Callable[[Any, Any], bool]) -> Binary:
    def compare(left: Value, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int):
            return test(left, right)
        if isinstance(left, str) and isinstance(right, str):
            if left.isascii() and right.isascii():
                return test(left.lower(), right.lower())
            return test(to_bytes(left).lower(), to_bytes(right).lower())
        if isinstance(left, _NUMBERS) and isinstance(right, _NUMBERS):
            return test(float(left), float(right))
        if isinstance(left, _TIMES) and isinstance(right, _TIMES) and type(left) is type(right):
            return test(left.seconds, right.seconds)
        return _mismatch(left, right)

    return compare


def identical(left: Value, right: Value) -> Value:
    if type(left) is not type(right):
        return False
    if isinstance(left, RelTime) and isinstance(right, RelTime):
        return left.seconds == right.seconds
    return ERROR if isinstance(left, (Items, Scope)) else left == right


def _not_identical(left: Value, right: Value) -> Value:
    same = identical(left, right)
    return ERROR if same is ERROR else not same


def _arithmetic(
    on_integers: Callable[[int, int], int | Special],
    on_reals: Callable[[float, float], float | Special],
    on_times: Binary,
) -> Binary:
    def calculate(left: Value, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int):
            whole = on_integers(left, right)
            return whole if isinstance(whole, Special) else wrap(whole)
        if isinstance(left, _NUMBERS) and isinstance(right, _NUMBERS):
            real = on_reals(float(left), float(right))
            return ERROR if real == math.inf else real  # HTCondor lets -inf and NaN through.
        return on_times(left, right)

    return calculate


def _add_times(left: Value, right: Value) -> Value:
    match left, right:
        case (AbsTime() as moment, RelTime() as span) | (RelTime() as span, AbsTime() as moment):
            return AbsTime(moment.seconds + truncate_narrow(span.seconds), moment.offset)
        case RelTime() as first, RelTime() as second:
            return RelTime(first.seconds + second.seconds)
    return _mismatch(left, right)


def _subtract_times(left: Value, right: Value) -> Value:
    if isinstance(left, AbsTime) and isinstance(right, RelTime):
        return AbsTime(left.seconds - truncate_narrow(right.seconds), left.offset)
    if isinstance(left, _TIMES) and isinstance(right, _TIMES) and type(left) is type(right):
        return RelTime(float(left.seconds - right.seconds))
    return _mismatch(left, right)


def _multiply_time(left: Value, right: Value) -> Value:
    span, factor = (left, right) if isinstance(left, RelTime) else (right, left)
    if isinstance(span, RelTime) and (type(factor) is int or type(factor) is float):
        return RelTime(span.seconds * factor)
    return _mismatch(left, right)


def _divide_time(left: Value, right: Value) -> Value:
    if isinstance(left, RelTime) and (type(right) is int or type(right) is float):
        return RelTime(_divide_reals(left.seconds, right))
    return _mismatch(left, right)


def quotient(left: int, right: int) -> int:
    """Division that rounds towards zero."""
    size = abs(left) // abs(right)
    return size if (left < 0) == (right < 0) else -size


def _divide_integers(left: int, right: int) -> int | Special:
    return min(quotient(left, right), INT_MAX) if right else ERROR


def _remainder(left: int, right: int) -> int | Special:
    return left - right * quotient(left, right) if right else ERROR


def _divide_reals(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _bitwise(on_integers: Callable[[int, int], int]) -> Binary:
    def calculate(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrap(on_integers(left, right))
        return _mismatch(left, right)

    return calculate


# Shift counts outside 0 to 63 give what HTCondor gives on x86-64.
def _shift_right(number: int, count: int) -> int:
    return number >> (count & 63 if number >= 0 else max(0, min(count, 64)))


def _shift_right_unsigned(number: int, count: int) -> int:
    if number >= 0:
        return number >> (count & 63)
    return ((number >> 1) & INT_MAX) >> ((count - 1) & 63)


BINARY: dict[str, Binary] = {
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "=?=": identical,
    "=!=": _not_identical,
    "+": _arithmetic(operator.add, operator.add, _add_times),
    "-": _arithmetic(operator.sub, operator.sub, _subtract_times),
    "*": _arithmetic(operator.mul, operator.mul, _multiply_time),
    "/": _arithmetic(_divide_integers, _divide_reals, _divide_time),
    "%": _arithmetic(_remainder, lambda _left, _right: ERROR, _mismatch),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda number, count: number << (count & 63)),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_right_unsigned),
}


def _not(value: Value) -> Value:
    answer = truth(value)
    return answer if isinstance(answer, Special) else not answer


def _negate(value: Value) -> Value:
    if type(value) is int:
        return value if value == INT_MIN else -value
    if isinstance(value, RelTime):
        return RelTime(-value.seconds)
    return -value if type(value) is float else _unusable(value)


def _unusable(value: Value) -> Special:
    return UNDEFINED if value is UNDEFINED else ERROR


UNARY: dict[str, Callable[[Value], Value]] = {
    "!": _not,
    "-": _negate,
    "+": lambda value: value if type(value) in (int, float, RelTime) else _unusable(value),
    "~": lambda value: ~value if type(value) is int else _unusable(value),
}


def subscript(container: Value, index: Value) -> Value:
    if isinstance(container, Scope) and isinstance(index, str):
        return container.read(fold(index))
    if isinstance(container, Items) and type(index) is int:
        at = narrow(index)
        if 0 <= at < len(container.items):
            return container.home.value_of(container.items[at])
    return _mismatch(container, index)


def _copied(value: Value) -> Value:
    """HTCondor copies the ads and lists that it selects, and they lose their surroundings."""
    if isinstance(value, Items):
        return Items(value.items, Scope(value.home.run, EMPTY, None))
    return value.detached() if isinstance(value, Scope) else value


def select(caller: Scope, container: Value, key: str) -> Value:
    if isinstance(container, Scope):
        return container.select(key)
    if isinstance(container, Items):
        items = container.each(caller, 12 + len(key) // CHARS_PER_STEP)
        return Items(tuple([as_item(_copied(select(caller, item, key))) for item in items]), caller)
    return _unusable(container)
