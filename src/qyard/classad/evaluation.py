"""Evaluating one expression against an ad, or against the two ads of a match."""

import math
from typing import Any

from qyard.classad.ad import Ad, Expr, attribute, checked_ad, parse_expr, time_to_python
from qyard.classad.limits import MAX_NESTING, LimitExceeded
from qyard.classad.scalars import ERROR, AbsTime, RelTime
from qyard.classad.scope import EMPTY, MINE, THEIRS, Items, Run, Scope, Value


def evaluate(
    expr: str | Expr, my: Ad | None = None, target: Ad | None = None, *, now: float | None = None
) -> Any:
    """Gives a bool, int, float, str, list, Ad, datetime or timedelta, or UNDEFINED or ERROR.

    `now` is the time that the expression sees, in seconds since the epoch; None reads the clock.
    """
    parsed = parse_expr(expr) if isinstance(expr, str) else expr
    mine = EMPTY if my is None else checked_ad(my)
    theirs = None if target is None else checked_ad(target)
    value = perform(Run(now), parsed, mine, theirs)
    return ERROR if value is None else value


def holds(expr: Expr, my: Ad, *, now: float | None = None) -> bool:
    """Whether a constraint is true, or a number other than zero, in one ad."""
    return is_true(perform(Run(now), expr, my, None))


def accepts(my: Ad, target: Ad, *, now: float | None = None) -> bool:
    """Whether my Requirements hold against the target. An ad without any accepts nothing."""
    return is_true(_own("requirements", my, target, now))


def rank(my: Ad, target: Ad, *, now: float | None = None) -> float:
    """How much I prefer the target: my Rank, or 0.0 if that is not a number."""
    return as_rank(_own("rank", my, target, now))


def _own(key: str, my: Ad, target: Ad, now: float | None) -> object:
    stored = attribute(my, key)
    return perform(Run(now), key, my, target) if isinstance(stored, (Expr, RelTime)) else stored


def is_true(value: object) -> bool:
    return value is True or (isinstance(value, (int, float)) and value != 0)


def as_rank(value: object) -> float:
    return float(value) if isinstance(value, (int, float)) and not math.isnan(value) else 0.0


def perform(run: Run, what: Expr | str, my: Ad, target: Ad | None, *, watch: bool = False) -> Any:
    """The value of an expression, or of my attribute with that folded name. None beyond a limit."""
    scope = Scope(run, my, None, MINE if watch else None)
    if target is not None:
        # In HTCondor the two ads stand side by side in a third, so `.name` finds nothing.
        scope.parent = Scope(run, EMPTY, None)
        scope.other = Scope(run, target, scope.parent, THEIRS if watch else None)
        scope.other.other = scope
    try:
        value = scope.read(what) if isinstance(what, str) else scope.evaluate(what)
        return value if type(value) is bool else _export(value, 0)
    except LimitExceeded:
        return None
    except RecursionError:  # The caller was deep in the stack, and another may not be.
        run.is_random = True
        return None
    finally:
        # Without cycles, all this is freed at once and not by the garbage collector.
        scope.other = None
        run.nested.clear()
        run.active.clear()


def _export(value: Value, depth: int) -> object:
    if isinstance(value, Items):
        if depth > MAX_NESTING:
            raise LimitExceeded
        value.home.run.spend(6)
        return [_export(item, depth + 1) for item in value.each(value.home)]
    if isinstance(value, Scope):
        return value.whole()
    return time_to_python(value) if isinstance(value, (AbsTime, RelTime)) else value
