"""Ads to and from JSON in bulk. Nearly all values are the same in both, and are not looked at."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress
from operator import is_not
from typing import Annotated, Any

import msgspec

from qyard.classad.ad import Ad, Expr, Stored, _is_same, attribute, pack
from qyard.classad.json_form import _decode, _encode, from_json
from qyard.classad.lexer import ParseError
from qyard.classad.scalars import INT_MAX, INT_MIN, fold

Row = dict[str, Any]
RECENT_BYTES = 4 << 20
MOST_OWN_SHARE = 0.75  # High, since what ads share is written out once for them all.

_Plain = str | bool | Annotated[int, msgspec.Meta(ge=INT_MIN, le=INT_MAX)] | float
_read_plain = msgspec.json.Decoder(dict[str, _Plain | tuple[_Plain, ...]]).decode
_read_any = msgspec.json.Decoder(dict[str, Any]).decode


class _Recent:
    """Keeps equal strings, and lists of them, once. Other values may be equal and yet differ."""

    def __init__(self) -> None:
        self._values: dict[Stored, Stored] = {}
        self._bytes_read = 0

    def compact(self, row: Row, size: int) -> Ad:
        self._bytes_read += size
        if self._bytes_read > RECENT_BYTES:
            self._values, self._bytes_read = {}, size
        known = self._values.setdefault
        values = [
            known(value, value)
            if type(value) is str or (type(value) is tuple and {*map(type, value)} == {str})
            else value
            for value in row.values()
        ]
        return pack(tuple(row), values, MOST_OWN_SHARE)


_recent = _Recent()


def read_row(text: bytes) -> tuple[Ad, tuple[str, ...]]:
    """The ad of a JSON object, and its `odd_names`. Raises ValueError."""
    try:
        try:
            row: Row = _read_plain(text)
        except msgspec.ValidationError:
            ad = from_json(_read_any(text))
            return ad, odd_names(ad)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ParseError(f"invalid JSON: {error}") from None
    if b"/Expr(" not in text and b"\\" not in text:
        return _recent.compact(row, len(text)), ()
    odd = [name for name, value in row.items() if not _is_plain(value)]
    row.update((name, _decode(row[name], 0)) for name in odd)
    ad = _recent.compact(row, len(text))
    return ad, _shared(tuple(odd)) if len(ad) == len(row) else odd_names(ad)


def odd_names(ad: Ad) -> tuple[str, ...]:
    """Of the attributes that JSON does not hold as they are, such as expressions."""
    return _shared(tuple([name for name, value in _stored(ad).items() if not _is_plain(value)]))


def odd_names_after(ad: Ad, odd: tuple[str, ...], changed: Iterable[str]) -> tuple[str, ...]:
    is_as_before = all(name in odd or _is_plain(attribute(ad, fold(name))) for name in changed)
    return odd if is_as_before else odd_names(ad)


def to_row(ad: Ad, odd: Iterable[str]) -> Row:
    """As `to_json`, given at least the ad's `odd_names`. Lists may stay tuples."""
    row = _stored(ad)
    for name in odd:
        row[name] = as_json(row[name])
    return row


def part_of(ad: Ad, names: Iterable[str]) -> Row:
    return {name: as_json(attribute(ad, fold(name))) for name in names}


def differences(old: Ad, new: Ad) -> list[str] | None:
    """The names whose values differ. None if the names themselves do."""
    if old._layout is not new._layout:
        return None
    before, after = _stored(old), _stored(new)
    suspects = compress(before, map(is_not, before.values(), after.values()))
    return [name for name in suspects if not _is_alike(before[name], after[name])]


def names_of(ad: Ad) -> tuple[str, ...]:
    """One object for all the ads that have these names."""
    return ad._layout.names


def _stored(ad: Ad) -> Row:
    names = ad._layout.names
    row = dict(zip(names, ad._shared))  # noqa: B905, since what an overlay adds is not shared.
    if ad._places:
        row.update(zip(compress(names, ad._places), ad._own))  # noqa: B905
    return row


def as_json(value: Any) -> object:
    if value is None or type(value) in (int, bool):
        return value
    return f"/Expr({value})/" if type(value) is Expr else _encode(value)


def _is_plain(value: object) -> bool:
    if type(value) is str:
        return not value.startswith("/Expr(") and (value.isascii() or value.isprintable())
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return isinstance(value, int) or (type(value) is float and math.isfinite(value))


def _is_alike(left: Stored, right: Stored) -> bool:
    return _is_same(left, right) or (
        isinstance(left, Ad | tuple) and repr(_encode(left)) == repr(_encode(right))
    )


@lru_cache(256)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names
