"""The state of one evaluation: where names are looked up, and what work is left to spend."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from qyard.classad import limits
from qyard.classad.ad import Ad, Expr, Stored
from qyard.classad.limits import CHARS_PER_STEP, LimitExceeded
from qyard.classad.scalars import UNDEFINED, Scalar, truncate

_CALL_COST = 2  # In steps and in depth: the frames between a reference and its expression.


class Run:
    __slots__ = ("active", "depth_left", "nested", "now", "pattern_seconds_left", "steps_left")

    def __init__(self, now: float | None) -> None:
        self.now = now
        self.steps_left = limits.MAX_STEPS
        self.depth_left = limits.MAX_EVALUATION_DEPTH
        self.pattern_seconds_left = limits.MAX_PATTERN_SECONDS
        self.active: set[tuple[Scope, str]] = set()
        self.nested: dict[tuple[Scope, int], Scope] = {}

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise LimitExceeded

    def clock(self) -> int:
        if self.now is None:
            self.now = time.time()
        return truncate(self.now)


class Scope:
    """An ad in its surroundings. It is also the value of an expression that yields an ad."""

    __slots__ = ("ad", "other", "parent", "run", "values")

    def __init__(self, run: Run, ad: Ad, parent: Scope | None) -> None:
        self.run = run
        self.ad = ad
        self.values = ad._values
        self.parent = parent
        self.other: Scope | None = None  # Set only on the two ads of a match.

    def read(self, key: str) -> Value:
        """Evaluates an attribute of this very ad."""
        stored = self.values.get(key, UNDEFINED)
        if type(stored) is int or type(stored) is bool:
            return stored
        if type(stored) is not Expr:
            return self.value_of(stored)
        active, entry = self.run.active, (self, key)
        if entry in active:
            return UNDEFINED
        active.add(entry)
        value = self.evaluate(stored)
        active.remove(entry)
        return value

    def evaluate(self, expr: Expr) -> Value:
        # Paying for the whole expression here keeps all accounting out of the closures.
        run, survey = self.run, expr._survey
        depth = survey.height + _CALL_COST
        run.steps_left -= survey.steps + _CALL_COST
        run.depth_left -= depth
        if run.steps_left < 0 or run.depth_left < 0:
            raise LimitExceeded
        value = expr._code(self)
        run.depth_left += depth
        return value

    def value_of(self, item: Stored | Value) -> Value:
        if type(item) is str:
            if len(item) > CHARS_PER_STEP:
                self.run.spend(len(item) // CHARS_PER_STEP)
            return item
        if isinstance(item, Expr):
            return self.evaluate(item)
        if isinstance(item, tuple):
            return Items(item, self)
        if isinstance(item, Ad):
            # One scope for each nested ad, or a cycle through it would not be recognised.
            return self.run.nested.setdefault((self, id(item)), Scope(self.run, item, self))
        return item

    def select(self, key: str) -> Value:
        """`ad.name`: looks in this ad, then in those around it."""
        if key in self.values:
            return self.read(key)
        if key == "currenttime":
            return self.run.clock()
        if key in _OWN_NAMES:
            return self.named(key)
        scope = self.parent
        while scope is not None:
            if key in scope.values:
                return scope.read(key)
            scope = scope.parent
        return self.named(key) if key in _OTHER_NAMES else UNDEFINED

    def resolve(self, key: str) -> Value:
        """A bare name, which at the top of an ad may also come from the other ad of a match."""
        if key in self.values:
            return self.read(key)
        if self.other is not None and key in self.other.values and key not in _BUILT_IN_NAMES:
            return self.other.read(key)
        return self.select(key)

    def named(self, key: str) -> Value:
        """The ad that a scope name such as `target` stands for."""
        scope = self
        if key in _OTHER_NAMES:
            while scope.other is None and scope.parent is not None:
                scope = scope.parent
            return scope.other or UNDEFINED
        if key == "parent":
            return self.parent or UNDEFINED
        while key in ("root", "toplevel") and scope.parent is not None:
            scope = scope.parent
        return scope


_OWN_NAMES = frozenset({"my", "self", "parent", "root", "toplevel"})
_OTHER_NAMES = frozenset({"target", "other"})
_BUILT_IN_NAMES = _OWN_NAMES | _OTHER_NAMES | {"currenttime"}


class Items:
    """A list value. Its items are evaluated only when they are used."""

    __slots__ = ("home", "items")

    def __init__(self, items: tuple[Stored | Value, ...], home: Scope) -> None:
        self.items = items
        self.home = home

    def each(self, caller: Scope) -> Iterator[Value]:
        """As in HTCondor, a function evaluates items where it is called, not where they stand."""
        for item in self.items:
            caller.run.spend(1)
            yield (caller if isinstance(item, Expr) else self.home).value_of(item)


Value = Scalar | Scope | Items
Code = Callable[[Scope], Value]
