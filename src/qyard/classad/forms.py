"""Ads in and out of their three forms: bracketed, long and JSON."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Protocol

from qyard.classad.ad import (
    Ad,
    Expr,
    Stored,
    entries,
    from_pairs,
    from_python,
    from_record,
    parse_expr,
    unparse,
)
from qyard.classad.lexer import ParseError
from qyard.classad.limits import MAX_NESTING
from qyard.classad.parser import Parser
from qyard.classad.printer import CANONICAL
from qyard.classad.scalars import UNDEFINED

_JSON_START = r"\s*+(?:\[\s*+)?\{"
_BRACKETED_START = r"\s*+(?:\[|/[/*])"
# In the long form a backslash is itself, except before a quote that does not end the line.
_PLAIN_BACKSLASH = r'\\(?!"(?!\Z))'
_EXPR_OPEN, _EXPR_CLOSE = "/Expr(", ")/"


class Readable(Protocol):
    def read(self) -> str: ...


def parse_ad(text: str) -> Ad:
    """Reads one ad in any form. Text with no attributes gives an empty ad."""
    ads = parse_ads(text)
    first = next(ads, Ad())
    if next(ads, None) is not None:
        raise ParseError("the text holds more than one ad (parse_ads reads several)")
    return first


def parse_ads(source: str | Readable) -> Iterator[Ad]:
    """Reads every ad of a text or an open text file. Its first characters tell the form."""
    text = (source if isinstance(source, str) else source.read()).removeprefix("\ufeff")
    if re.match(_JSON_START, text):
        return _read_json(text)
    if re.match(_BRACKETED_START, text):
        return _read_bracketed(text)
    return _read_long(text)


def _read_bracketed(text: str) -> Iterator[Ad]:
    parser = Parser(text)
    while parser.kind != "end":
        yield from_record(parser.ad())


def _read_long(text: str) -> Iterator[Ad]:
    pairs: list[tuple[str, Stored]] = []
    for number, line in enumerate(text.split("\n"), start=1):
        content = line.strip()
        if content and not content.startswith("#"):
            pairs.append(_read_line(line.rstrip(), number))
        elif pairs and not content:
            yield from_pairs(pairs)
            pairs = []
    if pairs:
        yield from_pairs(pairs)


def _read_line(line: str, number: int = 1) -> tuple[str, Stored]:
    if "\\" in line and not line.lstrip().startswith("'"):
        line = re.sub(_PLAIN_BACKSLASH, r"\\\\", line)
    name, _, value = line.partition("=")
    name = name.strip()
    if CANONICAL.name(name) == name:
        try:
            return name, from_python(parse_expr(value))  # Through the cache: ads repeat a lot.
        except ParseError:
            pass  # The slow way below reports the place in the file.
    parser = Parser(line, line=number)
    name = parser.name()
    parser.expect("=")
    return name, from_python(Expr(parser.whole_expression()))


def to_long(ad: Ad) -> str:
    """`Name = value` lines, as `condor_q -long` prints them."""
    return "".join(f"{_long_line(name, unparse(value))}\n" for name, value in entries(ad))


def _long_line(name: str, text: str) -> str:
    line = f"{CANONICAL.name(name)} = {text}"
    if "\\" not in text or line.startswith("'"):
        return line
    plain = re.sub(r"\\([\\t])", lambda found: "\t" if found[1] == "t" else "\\", line)
    try:
        if unparse(_read_line(plain)[1]) == text:
            return plain
    except ParseError:
        pass
    # The long form cannot spell this, a line break say. A quoted name turns escapes on.
    return f"'{name}' = {text}"


def _read_json(text: str) -> Iterator[Ad]:
    import json

    decoder, gap = json.JSONDecoder(), re.compile(r"\s*")
    position = 0
    while (space := gap.match(text, position)) and space.end() < len(text):
        try:
            data, position = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            raise ParseError(f"invalid JSON: {error}") from None
        for item in data if isinstance(data, list) else [data]:
            if not isinstance(item, dict):
                raise ParseError(f"an ad must be a JSON object, before character {position}")
            yield from_json(item)


def from_json(data: Mapping[str, object]) -> Ad:
    """The reverse of `to_json`."""
    pairs = []
    for name, value in data.items():
        try:
            pairs.append((name, _decode(value, 1)))
        except ValueError as error:
            raise ParseError(f"attribute {name}: {error}") from None
    try:
        return from_pairs(pairs)
    except ValueError as error:
        raise ParseError(str(error)) from None


def _decode(value: object, depth: int) -> Stored:
    if depth > MAX_NESTING:
        raise ParseError(f"the value is nested more than {MAX_NESTING} deep")
    if isinstance(value, str) and _looks_like_expr(value):
        return from_python(parse_expr(value[len(_EXPR_OPEN) : -len(_EXPR_CLOSE)]))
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
