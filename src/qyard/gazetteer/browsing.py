"""Entries as a user asks for them: stamped, chosen and cut down to some columns."""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct

from qyard.classad import Expr, Memo, is_true, rows
from qyard.classad.rows import Row
from qyard.classad.scope import WHOLE_AD
from qyard.gazetteer.entries import SITE, STAMPS, SUMMARY, Entry
from qyard.gazetteer.holdings import OWN, Holdings
from qyard.gazetteer.section import Section

SILENT_FOR = "SilentFor"  # Seconds for which the site itself has not heard from a node.
MEMO_BYTES = 4 << 20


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
    """Of those kinds, or of all; in order, from that key on."""
    if kinds == (SITE,):
        return [SUMMARY] * (first == SUMMARY and SUMMARY in section.entries)
    keys, found = section.sorted_keys(), list[str]()
    for low, high in _spans(keys, kinds):
        start = max(low, bisect_left(keys, first))
        found += keys[start : min(high, start + most - len(found))]
    return found


def _spans(keys: list[str], kinds: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    if not kinds:
        yield 0, len(keys)
    for prefix in sorted({SUMMARY if kind == SITE else kind for kind in kinds}):
        low, high = (f"{prefix} ", f"{prefix}!") if prefix else (SUMMARY, "\0")
        yield bisect_left(keys, low), bisect_left(keys, high)


def stamps_of(path: str, section: Section, viewpoint: Viewpoint, now_ms: int) -> Row:
    age_ms = max(0, now_ms - section.vouched_ms)
    return {
        "Site": viewpoint.name if path == OWN else path,
        "Depth": 0 if path == OWN else path.count("/") + 1,
        "Age": round(age_ms / 1000, 1),
        "Silent": age_ms > viewpoint.silent_after_ms,
    }


class Sieve:
    def __init__(self, condition: Expr | None, columns: tuple[str, ...], wall_s: float) -> None:
        self._condition, self._columns, self._wall_s = condition, columns, wall_s
        self._memo = Memo(MEMO_BYTES)
        self._reads_stamps = bool(condition and not STAMPS.isdisjoint(condition.references))
        self._spellings: dict[int, tuple[tuple[str, ...], list[tuple[str, str]]]] = {}

    def row(self, entry: Entry, stamps: Row) -> Row | None:
        """None if the entry does not meet the condition."""
        if self._condition and not self._holds(self._condition, entry, stamps):
            return None
        row = rows.to_row(entry.ad, entry.odd)
        row.update(_aged(stamps, row[SILENT_FOR]) if SILENT_FOR in row else stamps)
        if not self._columns:
            return row
        return {column: row.get(name) for column, name in self._spelt(entry, stamps)}

    def _holds(self, condition: Expr, entry: Entry, stamps: Row) -> bool:
        ad = entry.ad
        trace = None
        if not self._reads_stamps:
            trace = self._memo.trace(condition, ad, None, now=self._wall_s)
        if trace is None or WHOLE_AD in trace.mine or not STAMPS.isdisjoint(trace.mine):
            if SILENT_FOR in rows.names_of(ad):
                stamps = _aged(stamps, ad[SILENT_FOR])
            trace = self._memo.trace(condition, ad.overlay(stamps), None, now=self._wall_s)
        if trace.hit_limit:
            raise TooCostlyError
        return is_true(trace.value)

    def _spelt(self, entry: Entry, stamps: Row) -> list[tuple[str, str]]:
        """Each column, with the spelling that this entry has for it."""
        names = rows.names_of(entry.ad)
        if (known := self._spellings.get(id(names))) is None:
            by_lower = {name.lower(): name for name in (*names, *stamps)}
            pairs = [(column, by_lower.get(column.lower(), column)) for column in self._columns]
            known = self._spellings[id(names)] = names, pairs  # Kept, so that the id stays its own.
        return known[1]


def _aged(stamps: Row, silent_s: object) -> Row:
    if type(silent_s) is not int or silent_s <= 0:
        return stamps
    return stamps | {"Age": round(stamps["Age"] + silent_s, 1), "Silent": True}
