"""Rounding, powers and chance."""

import math
from collections.abc import Callable

from qyard.classad.functions.calling import Function
from qyard.classad.functions.conversions import as_real
from qyard.classad.operators import quotient
from qyard.classad.scalars import ERROR, INT_MIN, Special, narrow, truncate, wrap
from qyard.classad.scope import Items, Scope, Value

_SMALLEST_STEP = 1e-8


def _rounding(direction: Callable[[float], int]) -> Function:
    def body(_scope: Scope, value: Value) -> Value:
        if type(value) is int:
            return value
        real = as_real(value)
        if isinstance(real, Special):
            return ERROR
        return truncate(direction(real)) if math.isfinite(real) else INT_MIN

    return Function(body, 1, 1, steps=6)


def _pow(_scope: Scope, base: Value, exponent: Value) -> Value:
    real_base, real_exponent = as_real(base), as_real(exponent)
    if isinstance(real_base, Special) or isinstance(real_exponent, Special):
        return ERROR
    power = _real_power(real_base, real_exponent)
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return truncate(power + 0.5)  # HTCondor's rounding, which is off by one below zero.
    return power


def _real_power(base: float, exponent: float) -> float:
    """C's pow, which gives infinities and NaN where Python's raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def _quantize(scope: Scope, value: Value, steps: Value) -> Value:
    real = as_real(value)
    if isinstance(real, Special):
        return ERROR
    step: Value = 0
    size = 0.0
    for step in steps.each(scope, 10) if isinstance(steps, Items) else [steps]:
        converted = as_real(step)
        if isinstance(converted, Special):
            return ERROR
        size = converted
        if isinstance(steps, Items) and size >= real:
            return step
    if abs(size) <= _SMALLEST_STEP:
        return value
    if type(value) is int and type(step) is int:
        return wrap(quotient(wrap(value + step - 1), step) * step)
    count = real / size
    return (math.copysign(math.ceil(count), count) if math.isfinite(count) else count) * size


def _random(scope: Scope, bound: Value = 1.0) -> Value:
    if type(bound) is int and narrow(bound) > 0:
        return int(scope.run.chance() * narrow(bound))
    return scope.run.chance() * bound if type(bound) is float and not bound <= 0 else ERROR


FUNCTIONS = {
    "floor": _rounding(math.floor),
    "ceiling": _rounding(math.ceil),
    "ceil": _rounding(math.ceil),
    "round": _rounding(round),
    "pow": Function(_pow, 2, 2, steps=8),
    "quantize": Function(_quantize, 2, 2, steps=10),
    "random": Function(_random, 0, 1),
}
