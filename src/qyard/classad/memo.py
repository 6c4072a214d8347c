"""Evaluation that says what it read, and is not repeated while those attributes are the same."""

from typing import Any, NamedTuple

from qyard.classad.ad import Ad, Expr, attribute
from qyard.classad.decisions import Decisions, size_bytes
from qyard.classad.evaluation import perform
from qyard.classad.limits import MAX_MEMO_BYTES, MAX_STEPS
from qyard.classad.scalars import ERROR
from qyard.classad.scope import MINE, THEIRS, WHOLE_AD, Read, Run

_TRACE_BYTES = 150
_NAME_BYTES = 150
_MISS_STEPS = 40
_MISS_STEPS_PER_READ = 10
_LARGEST_SHARE = 32  # No one result may take more than this part of the memory.

_Names = tuple[frozenset[str], frozenset[str]]


class Trace(NamedTuple):
    value: Any
    # The folded names that were looked up in each ad, found or not. "*" is the ad as a whole.
    mine: frozenset[str]
    theirs: frozenset[str]
    reads_clock: bool  # Or drew a random number: either way it may differ next time.
    steps: int  # The work of this call. A remembered result costs one for each name.
    hit_limit: bool


class Memo:
    """When its memory is full it starts again from nothing."""

    def __init__(self, max_bytes: int = MAX_MEMO_BYTES, seed: int = 0) -> None:
        from random import Random

        self._max_bytes = max_bytes
        self._draw = Random(seed).random  # Its own, so that a simulation can be replayed.
        self._forget()

    def _forget(self) -> None:
        self._bytes = 0
        self._results: dict[tuple[Expr, bool], Decisions[Trace]] = {}
        self._names: dict[tuple[Read, ...], _Names] = {}

    def trace(self, expr: Expr, my: Ad, target: Ad | None, *, now: float) -> Trace:
        ads = (my,) if target is None else (my, target)
        results = self._results.get((expr, target is None))
        if results is not None and (known := results.find(ads)) is not None:
            return known
        run = Run(now, self._draw)
        value = perform(run, expr, my, target, watch=True)
        reads = tuple(run.reads)
        mine, theirs = self._names.get(reads) or (_on(MINE, reads), _on(THEIRS, reads))
        unsteady, hit_limit = run.reads_clock or run.is_random, value is None
        value = ERROR if hit_limit else value
        # A list is not kept, since the caller may change it.
        if not (unsteady or WHOLE_AD in mine or WHOLE_AD in theirs or type(value) is list):
            self._keep(expr, ads, reads, Trace(value, mine, theirs, False, len(reads), hit_limit))
        steps = MAX_STEPS - max(run.steps_left, 0) + run.unbilled
        steps += _MISS_STEPS + _MISS_STEPS_PER_READ * len(reads)
        return Trace(value, mine, theirs, unsteady, steps, hit_limit)

    def _keep(self, expr: Expr, ads: tuple[Ad, ...], reads: tuple[Read, ...], trace: Trace) -> None:
        most = self._max_bytes // _LARGEST_SHARE
        size = _TRACE_BYTES
        for value in [trace.value, *[attribute(ads[side], key) for side, key in reads]]:
            if not isinstance(value, (int, float)) and value is not None:
                size += size_bytes(value, most - size)
        # Going over a limit costs so much that it is worth remembering even when it is large.
        if size > most and not trace.hit_limit:
            return
        if self._bytes + size > self._max_bytes:
            self._forget()
        if reads not in self._names:
            self._names[reads] = trace.mine, trace.theirs
            size += _NAME_BYTES * (len(reads) + 4)
        results = self._results.get((expr, len(ads) == 1))
        if results is None:
            results = self._results[expr, len(ads) == 1] = Decisions()
            size += size_bytes(expr, most)
        self._bytes += size + results.add(ads, reads, trace)


def _on(side: int, reads: tuple[Read, ...]) -> frozenset[str]:
    return frozenset([key for place, key in reads if place == side])
