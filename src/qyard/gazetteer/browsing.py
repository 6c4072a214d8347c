"""Entries as a user asks for them: in order, stamped and sifted."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from qyard.classad import Ad, Expr, Memo, is_true
from qyard.classad.ad import attribute
from qyard.classad.scope import WHOLE_AD
from qyard.classad.sheets import Item
from qyard.gazetteer.entries import NODE, SITE, STAMPS, SUMMARY, kind_of
from qyard.gazetteer.holdings import OWN, Holdings
from qyard.gazetteer.section import Section

SILENT_FOR = "SilentFor"  # Seconds for which the site itself has not heard from a node.
MEMO_BYTES = 4 << 20
BYTES_AT_ONCE = 96 << 10
_SILENT_FOR_KEY, _AFTER_NODES = SILENT_FOR.lower(), f"{NODE}!"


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


def keys_of(section: Section, kinds: tuple[str, ...], first: str, most: int) -> list[str]:
    """A few of those kinds, or of all; in order, from that key on."""
    if kinds == (SITE,):
        return [SUMMARY] * (first == SUMMARY and SUMMARY in section.entries)
    keys, found = section.sorted_keys(), list[str]()
    for low, high in _spans(keys, kinds):
        start = max(low, bisect_left(keys, first))
        found += keys[start : min(high, start + most - len(found))]
    while len(found) > 1 and sum([section.entries[key].size for key in found]) > BYTES_AT_ONCE:
        del found[len(found) // 2 :]
    return found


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


def items_of(section: Section, keys: list[str], stamps: Stamps) -> list[Item]:
    held = section.entries
    if keys[0] > _AFTER_NODES or keys[-1] < NODE:
        return [(held[key].ad, held[key].odd, stamps) for key in keys]
    return [(held[key].ad, held[key].odd, _aged(held[key].ad, key, stamps)) for key in keys]


def _aged(ad: Ad, key: str, stamps: Stamps) -> Stamps:
    silent_s = attribute(ad, _SILENT_FOR_KEY)
    if type(silent_s) is not int or silent_s <= 0 or kind_of(key) != NODE:
        return stamps
    return stamps._replace(Age=round(stamps.Age + silent_s, 1), Silent=True)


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
