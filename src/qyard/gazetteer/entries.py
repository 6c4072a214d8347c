"""One entry: its key, its compact ad, and what has changed in it lately."""

import re
from collections.abc import Collection
from functools import lru_cache

import msgspec

from qyard.classad import Ad, rows
from qyard.classad.ad import attribute
from qyard.gazetteer.limits import MAX_ENTRY_BYTES, MAX_KEY_CHARS, UnfitError
from qyard.model.bulletins import Change

SITE, NODE = "site", "node"
SUMMARY = ""  # The key of a site's own entry, which so comes first.
KIND_PATTERN = r"[a-z][a-z0-9_.-]{0,63}"
# Whoever lists an entry says these of it, so no entry may.
STAMPS = frozenset({"site", "depth", "age", "silent"})

_encode = msgspec.json.Encoder().encode


class Entry(msgspec.Struct, frozen=True, gc=False):
    ad: Ad
    odd: tuple[str, ...]
    size: int  # As JSON.
    version: int
    born: int  # Since that version, only the values of `touched` have changed.
    touched: tuple[str, ...] = ()

    def as_change(self, key: str, exact: int) -> Change:
        """For a copy that was last exact at that version."""
        if self.born <= exact:
            return Change(key, self.version, _encode(rows.part_of(self.ad, self.touched)), True)
        return Change(key, self.version, _encode(rows.to_row(self.ad, self.odd)))


def key_of(kind: str, name: str, repeat: int = 0) -> str:
    return f"{kind} {name}\0{repeat}" if repeat else f"{kind} {name}"


def kind_of(key: str) -> str:
    return key.partition(" ")[0] or SITE


def check_key(key: str) -> None:
    if len(key) > MAX_KEY_CHARS:
        raise UnfitError(f"a name is longer than the limit of {MAX_KEY_CHARS} characters")
    if not key.isascii() and re.search("[\ud800-\udfff]", key):
        raise UnfitError("a name is not UTF-8")


def without_stamps(ad: Ad) -> Ad:
    if not _has_stamp(rows.names_of(ad)):
        return ad
    return Ad({name: value for name, value in ad.items() if name.lower() not in STAMPS})


def written(key: str, ad: Ad, old: Entry | None, version: int) -> Entry:
    """The site's own. If nothing has changed, it is the old one."""
    if old and (changed := rows.differences(old.ad, ad)) is not None:
        return _checked(key, _amended(old, ad, changed, version)) if changed else old
    check_key(key)
    odd = rows.odd_names(ad)
    return _checked(key, Entry(ad, odd, _size(rows.to_row(ad, odd)), version, version))


def received(change: Change, old: Entry | None) -> Entry:
    _check_size(len(change.body))
    try:
        ad, odd = rows.read_row(change.body)
    except ValueError as error:
        raise UnfitError(f"an entry cannot be read: {str(error)[:200]}") from None
    if not change.is_patch:
        size, version = len(change.body), change.version
        return _checked(change.key, Entry(ad, odd, size, version, version))
    if old is None or not set(ad).issubset(rows.names_of(old.ad)):
        raise UnfitError("a change names an attribute that is not there")
    return _checked(change.key, _amended(old, old.ad.overlay(ad), tuple(ad), change.version))


def _amended(old: Entry, ad: Ad, changed: Collection[str], version: int) -> Entry:
    growth = _size(rows.part_of(ad, changed)) - _size(rows.part_of(old.ad, changed))
    more = tuple([name for name in changed if name not in old.touched])
    odd = rows.odd_names_after(ad, old.odd, changed)
    return Entry(ad, odd, old.size + growth, version, old.born, old.touched + more)


def _size(row: rows.Row) -> int:
    try:
        return len(_encode(row))
    except UnicodeEncodeError:
        raise UnfitError("the name of an attribute is not UTF-8") from None


def _checked(key: str, entry: Entry) -> Entry:
    _check_size(entry.size)
    ad, kind = entry.ad, kind_of(key)
    is_named = type(attribute(ad, "name")) is str and attribute(ad, "kind") == kind
    if not (is_named and _is_kind(kind) and (kind == SITE) == (key == SUMMARY)):
        raise UnfitError("an entry lacks its Name or its Kind")
    if _has_stamp(rows.names_of(ad)):
        raise UnfitError("an entry gives its own Site, Depth, Age or Silent")
    return entry


def _check_size(size: int) -> None:
    if size > MAX_ENTRY_BYTES:
        raise UnfitError(f"an entry is larger than the limit of {MAX_ENTRY_BYTES:,} bytes")


@lru_cache(64)
def _is_kind(kind: str) -> bool:
    return bool(re.fullmatch(KIND_PATTERN, kind))


@lru_cache(64)
def _has_stamp(names: tuple[str, ...]) -> bool:
    return not STAMPS.isdisjoint(map(str.lower, names))
