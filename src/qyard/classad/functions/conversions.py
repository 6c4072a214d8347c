"""Tests of a value's type, and conversions between types."""

import math
import re

from qyard.classad.ad import Stored, to_tree
from qyard.classad.functions.calling import Function
from qyard.classad.operators import truth
from qyard.classad.printer import CONDOR
from qyard.classad.scalars import ERROR, UNDEFINED, Special, fold, truncate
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
    if not isinstance(value, str) or not (found := _NUMBER.match(value)):
        return UNDEFINED if value is UNDEFINED else ERROR
    try:
        return float.fromhex(found["hex"]) if found["hex"] else float(found["decimal"])
    except OverflowError:
        return -math.inf if found["hex"].startswith("-") else math.inf


def as_string(scope: Scope, value: Value) -> str | Special:
    return value if isinstance(value, str | Special) else _show(scope, value)


def _show(scope: Scope, value: Stored | Value) -> str:
    if isinstance(value, Items):
        scope.run.spend(1)
        return CONDOR.braces([_show(scope, item) for item in value.items])
    text = CONDOR.show(to_tree(value.ad if isinstance(value, Scope) else value))
    scope.run.spend(len(text))  # Printing costs far more per character than copying does.
    return text


def _int(_scope: Scope, value: Value) -> Value:
    if isinstance(value, int):
        return int(value)
    real = as_real(value)
    return real if isinstance(real, Special) else truncate(real)


def _bool(_scope: Scope, value: Value) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(fold(value), UNDEFINED)
    return truth(value)


def _is(kind: type) -> Function:
    return Function(lambda _scope, value: type(value) is kind, 1, 1)


FUNCTIONS = {
    "isUndefined": Function(lambda _scope, value: value is UNDEFINED, 1, 1),
    "isError": Function(lambda _scope, value: value is ERROR, 1, 1),
    "isBoolean": _is(bool),
    "isInteger": _is(int),
    "isReal": _is(float),
    "isString": _is(str),
    "isList": _is(Items),
    "isClassAd": _is(Scope),
    # Nothing makes a value of the two time types.
    "isAbsTime": Function(lambda _scope, _value: False, 1, 1),
    "isRelTime": Function(lambda _scope, _value: False, 1, 1),
    "int": Function(_int, 1, 1),
    "real": Function(lambda _scope, value: as_real(value), 1, 1),
    "string": Function(as_string, 1, 1),
    "bool": Function(_bool, 1, 1),
}
