"""Tests of a value's type, and conversions between types."""

import math
import re

from qyard.classad import times, tree
from qyard.classad.ad import Ad, Expr, Stored, entries
from qyard.classad.functions.calling import Function
from qyard.classad.operators import truth
from qyard.classad.printer import CondorPrinter
from qyard.classad.scalars import (
    ERROR,
    UNDEFINED,
    AbsTime,
    RelTime,
    Special,
    fold,
    truncate,
    truncate_narrow,
)
from qyard.classad.scope import Items, Scope, Value

# The longest prefix that C's strtod takes.
_NUMBER = re.compile(
    r"""\s*+(?:
      (?P<hex>[-+]?0x(?:[\da-f]++\.?[\da-f]*+|\.[\da-f]++)(?:p[-+]?\d++)?)
    | (?P<decimal>[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|inf|nan))
    )""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)


def as_real(value: Value) -> float | Special:
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, AbsTime):
        return float(value.seconds)
    if isinstance(value, RelTime):
        return float(truncate_narrow(value.seconds))
    if not isinstance(value, str) or not (found := _NUMBER.match(value)):
        return UNDEFINED if value is UNDEFINED else ERROR
    try:
        return float.fromhex(found["hex"]) if found["hex"] else float(found["decimal"])
    except OverflowError:
        return -math.inf if found["hex"].startswith("-") else math.inf


def as_string(scope: Scope, value: Value) -> str | Special:
    if isinstance(value, (str, Special)):
        return value
    scope.run.spend(15)
    if isinstance(value, AbsTime):
        return times.moment_text(value)
    if isinstance(value, RelTime):
        return times.duration_text(truncate_narrow(value.seconds))
    return CondorPrinter(scope.run.spend).show(paid_tree(scope, value))


def paid_tree(scope: Scope, value: Stored | Value) -> tree.Node:
    """The value as syntax, paid for piece by piece, since it may be huge."""
    scope.run.spend(6)
    if isinstance(value, Expr):
        return value._tree
    if isinstance(value, (Scope, Ad)):
        ad = value.whole() if isinstance(value, Scope) else value
        return tree.Record(tuple([(name, paid_tree(scope, item)) for name, item in entries(ad)]))
    if isinstance(value, (Items, tuple)):
        items = value.items if isinstance(value, Items) else value
        return tree.ListOf(tuple([paid_tree(scope, item) for item in items]))
    return tree.Literal(value)


def as_integer(value: Value) -> int | Special:
    if isinstance(value, int):
        return int(value)
    real = as_real(value)
    return real if isinstance(real, Special) else truncate(real)


def _bool(_scope: Scope, value: Value) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(fold(value), UNDEFINED)
    return truncate_narrow(value.seconds) != 0 if isinstance(value, RelTime) else truth(value)


def _is(kind: type) -> Function:
    return Function(lambda _scope, value: type(value) is kind, 1, 1)


FUNCTIONS = {
    "isUndefined": Function(lambda _scope, value: value is UNDEFINED, 1, 1),
    "isError": Function(lambda _scope, value: value is ERROR, 1, 1),
    "isBoolean": _is(bool),
    "isInteger": _is(int),
    "isReal": _is(float),
    "isString": _is(str),
    "isList": Function(lambda _scope, value: isinstance(value, Items), 1, 1),
    "isClassAd": _is(Scope),
    "isAbsTime": _is(AbsTime),
    "isRelTime": _is(RelTime),
    "int": Function(lambda _scope, value: as_integer(value), 1, 1, steps=6),
    "real": Function(lambda _scope, value: as_real(value), 1, 1, steps=6),
    "string": Function(as_string, 1, 1),
    "bool": Function(_bool, 1, 1),
}
