"""Ads as JSON, the way `condor_q -json` writes them."""

import math
import re
from collections.abc import Iterator, Mapping

from qyard.classad.ad import Ad, Stored, entries, from_pairs, from_python, held_expr, unparse
from qyard.classad.lexer import ParseError
from qyard.classad.limits import MAX_NESTING
from qyard.classad.scalars import UNDEFINED

_EXPR_OPEN, _EXPR_CLOSE = "/Expr(", ")/"


def read_json(text: str) -> Iterator[Ad]:
    """Objects and lists of objects, one after another. Only one object is decoded at a time."""
    import json

    decoder, gap = json.JSONDecoder(), re.compile(r"[\s\ufeff]*(.?)")
    position, allowed, in_list = 0, "[{", False
    while (found := gap.match(text, position)) and (found[1] or in_list):
        mark, position = found[1], found.start(1)
        if not mark or mark not in allowed:
            line = text.count("\n", 0, position) + 1
            wanted = " or ".join(map(repr, allowed))
            cause = f"expected {wanted} but found {repr(mark) if mark else 'the end'}"
            raise ParseError(f"invalid JSON for ads, which are objects: {cause} at line {line}")
        if mark != "{":
            position, in_list = position + 1, mark != "]"
            allowed = {"[": "{]", ",": "{", "]": "[{"}[mark]
            continue
        try:
            data, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise ParseError(f"invalid JSON: {error}") from None
        allowed = ",]" if in_list else "[{"
        yield from_json(data)


def from_json(data: Mapping[str, object]) -> Ad:
    """The reverse of `to_json`."""
    pairs = []
    for name, value in data.items():
        try:
            pairs.append((name, _decode(value, 0)))
        except ValueError as error:
            raise ParseError(f"attribute {name}: {error}") from None
    return from_pairs(pairs)


def _decode(value: object, depth: int) -> Stored:
    if depth >= MAX_NESTING:
        raise ParseError(f"the value is nested more than {MAX_NESTING} deep")
    if isinstance(value, str) and _looks_like_expr(value):
        return from_python(held_expr(value[len(_EXPR_OPEN) : -len(_EXPR_CLOSE)]))
    if isinstance(value, list | tuple):
        return tuple([_decode(item, depth + 1) for item in value])
    if isinstance(value, dict):
        return Ad({name: _decode(item, depth + 1) for name, item in value.items()})
    return from_python(value)


def to_json(ad: Ad) -> dict[str, object]:
    """JSON data as from `condor_q -json`. What JSON cannot hold is the string `/Expr(TEXT)/`."""
    return {name: _encode(value) for name, value in entries(ad)}


def _encode(value: Stored) -> object:
    if isinstance(value, str):
        is_unicode = value.isascii() or not re.search(r"[\udc80-\udcff]", value)
        if is_unicode and not _looks_like_expr(value):
            return value
    elif isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    elif isinstance(value, tuple):
        return list(map(_encode, value))
    elif isinstance(value, Ad):
        return to_json(value)
    elif value is UNDEFINED:
        return None
    return f"{_EXPR_OPEN}{unparse(value)}{_EXPR_CLOSE}"


def _looks_like_expr(text: str) -> bool:
    return text.startswith(_EXPR_OPEN) and text.endswith(_EXPR_CLOSE)
