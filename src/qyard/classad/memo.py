"""Evaluation that says what it read."""

from typing import Any, NamedTuple

from qyard.classad.ad import Ad, Expr
from qyard.classad.limits import MAX_STEPS, LimitExceeded
from qyard.classad.matching import _export
from qyard.classad.scalars import ERROR
from qyard.classad.scope import Run, Scope


class Trace(NamedTuple):
    value: Any
    mine: frozenset[str]
    theirs: frozenset[str]
    reads_clock: bool
    steps: int
    hit_limit: bool


class _Watched(dict[str, Any]):
    def __init__(self, ad: Ad) -> None:
        super().__init__(ad._values)
        self.read: set[str] = set()

    def __contains__(self, key: Any) -> bool:
        self.read.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


class _Run(Run):
    reads_clock = False

    def clock(self) -> int:
        self.reads_clock = True
        return super().clock()


class Memo:
    def trace(self, expr: Expr, my: Ad, target: Ad | None, *, now: float) -> Trace:
        run, mine, theirs = _Run(now), _Watched(my), _Watched(target or Ad())
        scope = Scope(run, my, None)
        scope.values = mine
        if target is not None:
            scope.parent = Scope(run, Ad(), None)
            scope.other = Scope(run, target, scope.parent)
            scope.other.other, scope.other.values = scope, theirs
        try:
            value, hit_limit = _export(scope.value_of(expr), 0), False
        except (LimitExceeded, RecursionError):
            value, hit_limit = ERROR, True
        if expr.reads_whole_ad:
            mine.read.add("*")
            theirs.read.add("*")
        steps = MAX_STEPS - run.steps_left
        read = frozenset(mine.read), frozenset(theirs.read)
        return Trace(value, *read, run.reads_clock, steps, hit_limit)
