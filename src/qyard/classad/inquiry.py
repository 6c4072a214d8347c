"""Questions to one ad whose answers may change with the clock, and when they next can."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from qyard.classad import tree
from qyard.classad.ad import Ad, Expr, attribute
from qyard.classad.evaluation import perform
from qyard.classad.scalars import fold
from qyard.classad.scope import Run

HORIZON_S = 1 << 29  # Seventeen years.
MAX_PROBES = 64  # In one expression.

_RUN_STEPS = 25
_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!=", "=?=", "=!=", "is", "isnt"})
# Under these, what rises or falls with the clock does not begin to swing.
_STEADY = frozenset({"+", "-", "/", "&&", "||", "time", "ifthenelse", "int", "real", "floor"})
_STEADY |= {"ceiling", "round", "min", "max", "isundefined", "isinteger", "isreal", "iserror"}

_Probes = tuple[tuple[Expr, ...], tuple[Expr, ...]]


class TooCostlyError(Exception):
    pass


class Inquiry:
    """All that is asked shares one allowance of steps."""

    def __init__(self, ad: Ad, max_steps: int, draw: Callable[[], float]) -> None:
        self.ad, self.max_steps, self._draw = ad, max_steps, draw
        self.steps = self.unbilled = 0
        self.reads: set[str] = set()  # Folded names.

    def value(self, name: str, now: int) -> Any:
        """Of an attribute, by its folded name."""
        value, run = self._run(name, now)
        self.reads.update(key for _, key in run.reads)
        return value

    def next_change(self, name: str, now: int, unknown: Iterable[str]) -> tuple[int | None, bool]:
        """The next second at which the attribute's truth can change, and whether that is certain.

        It can change only where a comparison does. One that reads an `unknown` attribute, which the
        value itself did not read, lies in a branch that is not taken yet.
        """
        _, run = self._run(name, now)
        if not (run.reads_clock or run.is_random):
            return None, True
        read = [key for _, key in run.reads]
        unread = set(unknown).difference(read)
        gaps: list[Expr | str] = [name]
        is_certain = not run.is_random
        for stored in (attribute(self.ad, key) for key in read):
            if isinstance(stored, Expr):
                if (probes := _probes(stored)) is None:
                    return None, False
                gaps += probes[0]
                is_certain &= not any(self._run(one, now)[1].reads_clock for one in probes[1])
        crossings = (self._crossing(gap, now, unread) for gap in gaps[1:] or gaps)
        return min(filter(None, crossings), default=None), is_certain

    def _crossing(self, gap: Expr | str, now: int, unread: set[str]) -> int | None:
        first, run = self._run(gap, now)
        if not run.reads_clock or any(key in unread for _, key in run.reads):
            return None
        low, high = now, now + HORIZON_S
        sign, last = _sign(first), self._run(gap, high)[0]
        if _sign(last) == sign:
            return None
        guesses = []
        if None not in (sign, _sign(last)) and 0 <= (share := first / (first - last)) <= 1:
            guess = now + round(HORIZON_S * share)  # Nearly all are straight lines.
            guesses = [guess + 1, guess - 1, guess]
        while high - low > 1:
            middle = guesses.pop() if guesses else (low + high) // 2
            if low < middle < high:
                is_same = _sign(self._run(gap, middle)[0]) == sign
                low, high = (middle, high) if is_same else (low, middle)
        return high

    def _run(self, what: Expr | str, now: int) -> tuple[Any, Run]:
        run = Run(now, self._draw)
        run.steps_left = allowed = self.max_steps - self.steps
        value = perform(run, what, self.ad, None, watch=True)
        self.steps += allowed - max(run.steps_left, 0) + _RUN_STEPS
        self.unbilled += run.unbilled
        if value is None:
            raise TooCostlyError
        return value, run


def _sign(value: object) -> int | None:
    return (value > 0) - (value < 0) if isinstance(value, int | float) else None


@lru_cache(256)
def _probes(expr: Expr) -> _Probes | None:
    """Each comparison as a difference, and the parts that could make the clock swing."""
    gaps: list[Expr] = []
    swings: list[Expr] = []
    for node in (node for level in tree.levels(expr._tree) for node in level):
        for is_gap, probe in _probes_of(node):
            (gaps if is_gap else swings).append(Expr(probe))
            if len(gaps) + len(swings) > MAX_PROBES:
                return None
    return tuple(gaps), tuple(swings)


def _probes_of(node: tree.Node) -> Iterator[tuple[bool, tree.Node]]:
    match node:
        case tree.Call(name) if fold(name) not in _STEADY:
            yield False, node
        case tree.Path(_, steps) if not all(isinstance(step, str) for step in steps):
            yield False, node
        case tree.Chain(first, links):
            for place, (operator, operand) in enumerate(links):
                if operator in _COMPARISONS:
                    left = tree.Chain(first, links[:place]) if place else first
                    yield True, tree.Chain(tree.Group(left), (("-", tree.Group(operand)),))
                elif operator not in _STEADY:
                    yield False, tree.Chain(first, links[: place + 1])
