"""Entries as a user asks for them: in order, stamped and sifted."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from qyard.classad import Expr, Memo, is_true
from qyard.classad.ad import attribute
from qyard.classad.scope import WHOLE_AD
from qyard.classad.sheets import Item
from qyard.gazetteer.entries import NODE, SITE, STAMPS, SUMMARY, Entry
from qyard.gazetteer.holdings import OWN, Holdings
from qyard.gazetteer.section import Section

SILENT_FOR = "SilentFor"  # Seconds for which the site itself has not heard from a node.
MEMO_BYTES = 4 << 20
BYTES_AT_ONCE = 96 << 10
_SILENT_FOR_KEY = SILENT_FOR.lower()
_size = attrgetter("size")


class TooCostlyError(Exception):
    pass


class Viewpoint(Struct, frozen=True):
    name: str  # Of this pool.
    silent_after_ms: int


def in_order(holdings: Holdings, first: str) -> list[tuple[str, Section]]:
    """From that path on. A site comes just before those beneath it."""
    start = first.split("/")
    found = [(path.split("/"), path, section) for path, section in holdings.sections()]
    found.sort(key=lambda one: one[0])
    return [(path, section) for steps, path, section in found if steps >= start]


def batch_of(
    section: Section, kinds: tuple[str, ...], first: str, most: int
) -> tuple[list[str], list[Entry]]:
    """A few keys of those kinds, or of all, with their entries; in order, from that key on."""
    if kinds == (SITE,):  # It needs no sorting.
        summary = section.entries.get(SUMMARY)
        return ([SUMMARY], [summary]) if summary and first == SUMMARY else ([], [])
    keys, held = section.in_order()
    for low, high in _spans(keys, kinds):
        if (start := max(low, bisect_left(keys, first))) < high:
            sizes = accumulate(map(_size, held[start : min(high, start + most)]))
            end = start + max(1, bisect_left([*sizes], BYTES_AT_ONCE))
            return keys[start:end], held[start:end]
    return [], []


def _spans(keys: list[str], kinds: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    if not kinds:
        yield 0, len(keys)
    for prefix in sorted({SUMMARY if kind == SITE else kind for kind in kinds}):
        low, high = (f"{prefix} ", f"{prefix}!") if prefix else (SUMMARY, "\0")
        yield bisect_left(keys, low), bisect_left(keys, high)


class Stamps(NamedTuple):
    """What the listing pool says of an entry."""

    Site: str
    Depth: int
    Age: float
    Silent: bool


def stamps_of(path: str, section: Section, viewpoint: Viewpoint, now_ms: int) -> Stamps:
    age_ms = max(0, now_ms - section.vouched_ms)
    site, depth = (viewpoint.name, 0) if path == OWN else (path, path.count("/") + 1)
    return Stamps(site, depth, round(age_ms / 1000, 1), age_ms > viewpoint.silent_after_ms)


def items_of(keys: list[str], held: list[Entry], stamps: Stamps) -> list[Item]:
    items: list[Item] = [(entry.ad, entry.odd, stamps) for entry in held]
    for at in range(bisect_left(keys, f"{NODE} "), bisect_left(keys, f"{NODE}!")):
        if type(silent_s := attribute(held[at].ad, _SILENT_FOR_KEY)) is int and silent_s > 0:
            aged = stamps._replace(Age=round(stamps.Age + silent_s, 1), Silent=True)
            items[at] = held[at].ad, held[at].odd, aged
    return items


class Sieve:
    def __init__(self, condition: Expr, wall_s: float) -> None:
        self._condition, self._wall_s, self._memo = condition, wall_s, Memo(MEMO_BYTES)
        self._reads_stamps = not STAMPS.isdisjoint(condition.references)

    def holds(self, item: Item) -> bool:
        (ad, _, stamps), trace = item, None
        if not self._reads_stamps:
            trace = self._memo.trace(self._condition, ad, None, now=self._wall_s)
        if trace is None or WHOLE_AD in trace.mine or not STAMPS.isdisjoint(trace.mine):
            whole = ad.overlay(dict(zip(Stamps._fields, stamps, strict=True)))
            trace = self._memo.trace(self._condition, whole, None, now=self._wall_s)
        if trace.hit_limit:
            raise TooCostlyError
        return is_true(trace.value)
