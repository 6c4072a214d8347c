"""Evaluating an expression against ads, and matching ads with each other."""

import math
import time
from collections.abc import Iterable
from typing import Any

from qyard.classad.ad import Ad, Expr, Stored, parse_expr
from qyard.classad.limits import MAX_NESTING, LimitExceeded
from qyard.classad.scalars import ERROR, UNDEFINED
from qyard.classad.scope import Items, Run, Scope, Value

_EMPTY = Ad()


def evaluate(
    expr: str | Expr, my: Ad | None = None, target: Ad | None = None, *, now: float | None = None
) -> Any:
    """Gives a bool, int, float, str, list or Ad, or UNDEFINED or ERROR.

    `now` is the time that the expression sees, in seconds since the epoch; None reads the clock.
    """
    parsed = parse_expr(expr) if isinstance(expr, str) else expr
    return _run(parsed, _EMPTY if my is None else my, target, now)


def holds(expr: Expr, my: Ad, *, now: float | None = None) -> bool:
    """Whether a constraint is true, or a number other than zero, in one ad."""
    return is_true(_run(expr, my, None, now))


def accepts(my: Ad, target: Ad, *, now: float | None = None) -> bool:
    """Whether my Requirements hold against the target. An ad without any accepts nothing."""
    return is_true(_run(my._values.get("requirements", UNDEFINED), my, target, now))


def rank(my: Ad, target: Ad, *, now: float | None = None) -> float:
    """How much I prefer the target: my Rank, or 0.0 if that is not a number."""
    return as_rank(_run(my._values.get("rank", UNDEFINED), my, target, now))


def as_rank(value: object) -> float:
    return float(value) if isinstance(value, int | float) and not math.isnan(value) else 0.0


def match(jobs: Iterable[Ad], nodes: Iterable[Ad]) -> list[list[int]]:
    """For each job, the indexes of the nodes that match both ways, the job's best Rank first."""
    candidates, now = list(nodes), time.time()
    matches = []
    for job in jobs:
        ranked = [
            (-rank(job, node, now=now), index)
            for index, node in enumerate(candidates)
            if accepts(job, node, now=now) and accepts(node, job, now=now)
        ]
        matches.append([index for _, index in sorted(ranked)])
    return matches


def is_true(value: object) -> bool:
    return isinstance(value, int | float) and value != 0


def _run(stored: Stored, my: Ad, target: Ad | None, now: float | None) -> object:
    if isinstance(stored, int) or stored is UNDEFINED:
        return stored
    run = Run(now)
    scope = Scope(run, my, None)
    if target is not None:
        # In HTCondor the two ads stand side by side in a third, so `.name` finds nothing.
        scope.parent = Scope(run, _EMPTY, None)
        scope.other = Scope(run, target, scope.parent)
        scope.other.other = scope
    try:
        return _export(scope.value_of(stored), 0)
    except (LimitExceeded, RecursionError):  # The latter if the caller was deep in the stack.
        return ERROR
    finally:
        # Without cycles, all this is freed at once and not by the garbage collector.
        scope.other = None
        run.nested.clear()
        run.active.clear()


def _export(value: Value, depth: int) -> object:
    if isinstance(value, Items):
        if depth > MAX_NESTING:
            raise LimitExceeded
        return [_export(item, depth + 1) for item in value.each(value.home)]
    return value.ad if isinstance(value, Scope) else value
