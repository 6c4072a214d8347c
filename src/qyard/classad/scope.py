"""The state of one evaluation: where names are looked up, and what work is left to spend."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from qyard.classad.ad import Ad, Expr, Stored, attribute
from qyard.classad.limits import (
    CHARS_PER_STEP,
    MAX_EVALUATION_DEPTH,
    MAX_NODES,
    MAX_STEPS,
    LimitExceeded,
)
from qyard.classad.scalars import UNDEFINED, RelTime, Scalar, truncate, truncate_narrow

EMPTY = Ad()
MINE, THEIRS = 0, 1
WHOLE_AD = "*"
Read = tuple[int, str]  # A side, and the folded name that was looked up there.

_CALL_DEPTH = 2  # The frames between a reference and its expression.
_CALL_STEPS = 4
_CALL_NODES = 4
_COMPILING_STEPS = 15  # For each node.


class Run:
    __slots__ = (
        "active",
        "depth_left",
        "draw",
        "is_random",
        "nested",
        "nodes_left",
        "now",
        "pattern_seconds",
        "reads",
        "reads_clock",
        "steps_left",
        "unbilled",
        "used",
    )

    def __init__(self, now: float | None, draw: Callable[[], float] | None = None) -> None:
        self.now = now
        self.draw = draw
        self.reads_clock = self.is_random = False
        self.reads: dict[Read, None] = {}  # In order.
        self.steps_left = MAX_STEPS
        self.nodes_left = MAX_NODES
        self.depth_left = MAX_EVALUATION_DEPTH
        # Limits ignore what is cached, so that a result does not depend on what ran before.
        # This is the difference between the work that was done and the steps that were spent.
        self.unbilled = 0
        self.pattern_seconds = 0.0  # Not yet paid for.
        self.used: dict[object, object] = {}  # Expressions by id, and patterns.
        self.active: set[tuple[Scope, str]] = set()
        self.nested: dict[tuple[Scope, int], Scope] = {}

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise LimitExceeded

    def descend(self, levels: int) -> None:
        self.depth_left -= levels
        if self.depth_left < 0:
            raise LimitExceeded

    def admit(self, expr: Expr) -> None:
        self.used[id(expr)] = expr
        nodes = expr._survey.nodes + _CALL_NODES
        self.nodes_left -= nodes
        if self.nodes_left < 0:
            raise LimitExceeded
        if "_code" not in expr.__dict__:
            self.unbilled += nodes * _COMPILING_STEPS

    def clock(self) -> int:
        self.reads_clock = True
        if self.now is None:
            self.now = time.time()
        return truncate(self.now)

    def chance(self) -> float:
        self.is_random = True
        if self.draw is None:
            import random

            self.draw = random.random
        return self.draw()


class Scope:
    """An ad in its surroundings. It is also the value of an expression that yields an ad."""

    __slots__ = ("_ad", "other", "parent", "run", "side")

    def __init__(self, run: Run, ad: Ad, parent: Scope | None, side: int | None = None) -> None:
        self.run = run
        self._ad = ad
        self.parent = parent
        self.side = side  # Set where reads are recorded.
        self.other: Scope | None = None  # The far side of a match, where bare names fall back.

    def find(self, key: str) -> Stored | None:
        if self.side is not None:
            self.run.reads[self.side, key] = None
        return attribute(self._ad, key)

    def whole(self) -> Ad:
        if self.side is not None:
            self.run.reads[self.side, WHOLE_AD] = None
        return self._ad

    def detached(self) -> Scope:
        return Scope(self.run, self._ad, None, self.side)

    def read(self, key: str) -> Value:
        """Evaluates an attribute of this very ad."""
        stored = self.find(key)
        return UNDEFINED if stored is None else self._attribute(key, stored)

    def _attribute(self, key: str, stored: Stored) -> Value:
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
        if id(expr) not in run.used:
            run.admit(expr)
        depth = survey.height + _CALL_DEPTH
        run.steps_left -= survey.steps + _CALL_STEPS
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
            self.run.spend(6)
            # One scope for each nested ad, or a cycle through it would not be recognised.
            return self.run.nested.setdefault((self, id(item)), Scope(self.run, item, self))
        return literal_value(item)

    def locate(self, key: str) -> tuple[Scope, Stored | None]:
        """The nearest ad, from this one outwards, that has the name; or else the outermost."""
        scope = self
        while (stored := scope.find(key)) is None and key not in _LOCAL_NAMES and scope.parent:
            scope = scope.parent
            self.run.steps_left -= 1
        return scope, stored

    def select(self, key: str) -> Value:
        """`ad.name`: looks in this ad, then in those around it."""
        scope, stored = self.locate(key)
        return self._unset(key) if stored is None else scope._attribute(key, stored)

    def resolve(self, key: str) -> Value:
        """A bare name, which at the top of an ad may also come from the other ad of a match."""
        scope, stored = self.locate(key)
        if stored is None and self.other is not None and key not in BUILT_IN_NAMES:
            scope, stored = self.other, self.other.find(key)
        return self._unset(key) if stored is None else scope._attribute(key, stored)

    def _unset(self, key: str) -> Value:
        if key not in BUILT_IN_NAMES:
            return UNDEFINED
        return self.run.clock() if key == "currenttime" else self.named(key)

    def named(self, key: str) -> Value:
        """The ad that a scope name such as `target` stands for."""
        scope = self
        if key in _OTHER_NAMES:
            while scope.other is None and scope.parent is not None:
                scope = scope.parent
                self.run.steps_left -= 1
            return scope.other or UNDEFINED
        if key == "parent":
            return self.parent or UNDEFINED
        return self.root() if key in ("root", "toplevel") else self

    def root(self) -> Scope:
        scope = self
        while scope.parent is not None:
            scope = scope.parent
            self.run.steps_left -= 1
        return scope


_LOCAL_NAMES = frozenset({"my", "self", "parent", "root", "toplevel", "currenttime"})
_OTHER_NAMES = frozenset({"target", "other"})
BUILT_IN_NAMES = _LOCAL_NAMES | _OTHER_NAMES


class Items:
    """A list value. Its items are evaluated only when they are used."""

    __slots__ = ("home", "items")

    def __init__(self, items: tuple[Stored | Value, ...], home: Scope) -> None:
        self.items = items
        self.home = home

    def each(self, caller: Scope, steps: int = 6) -> Iterator[Value]:
        """As in HTCondor, a function evaluates items where it is called, not where they stand."""
        for item in self.items:
            caller.run.spend(steps)
            yield (caller if isinstance(item, Expr) else self.home).value_of(item)


class BuiltItems(Items):
    """A list that a function made. To `=?=` its type is not that of a written list."""

    __slots__ = ()


def literal_value(value: Value) -> Value:
    """In HTCondor a duration that is written out, or kept in a list, evaluates to a real."""
    return value.seconds if type(value) is RelTime else value


def as_item(value: Value) -> Value:
    """What a list that is built from values keeps of one."""
    return RelTime(float(truncate_narrow(value.seconds))) if type(value) is RelTime else value


Value = Scalar | Scope | Items
Code = Callable[[Scope], Value]
