"""Ads as `Name = value` lines, the way `condor_q -long` writes them.

Most lines of a real file have been seen a moment ago, so the reader looks lines up and parses only
the new ones. That is also what makes the ads share their values.
"""

import re
from collections.abc import Iterable, Iterator

from qyard.classad.ad import (
    Ad,
    Expr,
    Stored,
    assemble,
    entries,
    from_pairs,
    from_python,
    held_expr,
    unparse,
)
from qyard.classad.layout import layout_of
from qyard.classad.lexer import ParseError
from qyard.classad.limits import MAX_TOKENS
from qyard.classad.parser import Parser
from qyard.classad.printer import CANONICAL

# In the long form a backslash is itself, except before a quote that does not end the line.
_PLAIN_BACKSLASH = r'\\(?!"(?!\Z))'
_INTEGER = r"0|-?[1-9][0-9]{0,17}+"
_REAL = r"-?[0-9]++\.[0-9]++(?:[eE][-+]?[0-9]++)?"
_STRING = r'"[^"\\]*+"'
_PLAIN_VALUE = "|".join(
    [f"({one})" for one in (_INTEGER, _REAL, _STRING)]
    + [rf"\{{ *+((?:{one})(?:, ?(?:{one}))*+) *+\}}" for one in (_INTEGER, _REAL, _STRING)]
)
_LINES_PER_GENERATION = 16_000
_CHARS_PER_GENERATION = 1 << 21

_Pair = tuple[str, Stored]


class _Lines(dict[str, _Pair]):
    """The meaning of recent lines. One that goes unused for a whole generation is forgotten."""

    def __init__(self) -> None:
        self.older: dict[str, _Pair] = {}
        self.names: dict[str, str] = {}
        self.chars = 0
        self.match_plain = re.compile(_PLAIN_VALUE).fullmatch

    def __missing__(self, line: str) -> _Pair:
        self[line] = pair = self.older.pop(line, None) or self._read(line)
        self.chars += len(line)
        return pair

    def age(self) -> None:
        if len(self) > _LINES_PER_GENERATION or self.chars > _CHARS_PER_GENERATION:
            self.older.clear()
            self.older.update(self)
            self.clear()
            self.chars = 0
            if len(self.names) > _LINES_PER_GENERATION:
                self.names.clear()

    def _read(self, line: str) -> _Pair:
        spelled, _, text = line.partition(" = ")
        name = self.names.get(spelled)
        if name is None and CANONICAL.name(spelled) == spelled:
            name = self.names[spelled] = spelled
        if name is None or len(text) >= MAX_TOKENS:
            return _read_line(line)
        found = self.match_plain(text)
        match found and found.lastindex:
            case 1:
                return name, int(text)
            case 2:
                return name, float(text)
            case 3:
                return name, text[1:-1]
            case 4:
                return name, tuple(map(int, text[1:-1].split(",")))
            case 5:
                return name, tuple(map(float, text[1:-1].split(",")))
            case 6:
                items = text.split('"')[1::2]
                distinct = dict(zip(items, items, strict=True))
                return name, tuple(map(distinct.__getitem__, items))
            case _ if text in ("true", "false"):
                return name, text == "true"
        return name, _read_line(line)[1]


def read_long(chunks: Iterable[str]) -> Iterator[Ad]:
    known, number = _Lines(), 1
    for block in _blocks(chunks):
        lines = block.split("\n")
        try:
            names, values = zip(*map(known.__getitem__, lines), strict=True)
        except ParseError:  # Comments and stray blank lines come this way too.
            yield from _read_carefully(known, lines, number)
        else:
            if number == 1:  # Perhaps the only one, which can share only with other texts' ads.
                yield from_pairs(list(zip(names, values, strict=True)))
            else:
                yield assemble(layout_of(names), values)
        number += len(lines) + 1
        known.age()


def _blocks(chunks: Iterable[str]) -> Iterator[str]:
    """The text between empty lines."""
    pending: list[str] = []
    for chunk in chunks:
        pending.append(chunk)
        if "\n\n" in chunk or "\n\r\n" in chunk:
            text = "".join(pending)
            *blocks, rest = (text.replace("\r\n", "\n") if "\r" in text else text).split("\n\n")
            yield from blocks
            pending = [rest]
    text = "".join(pending)
    text = text.replace("\r\n" if "\n" in text else "\r", "\n")
    yield from text.removesuffix("\n").split("\n\n")


def _read_carefully(known: _Lines, lines: list[str], first_number: int) -> Iterator[Ad]:
    pairs: list[_Pair] = []
    for number, line in enumerate(lines, first_number):
        content = line.lstrip("\ufeff").strip()  # Files joined with cat have marks in the middle.
        if not content or content.startswith("***"):  # The stars end an ad in a history file.
            if pairs:
                yield from_pairs(pairs)
            pairs = []
            known.age()
        elif not content.startswith("#"):
            try:
                pairs.append(known[content])
            except ParseError:
                pairs.append(_read_line(line, number))  # It fails again, with the place.
    if pairs:
        yield from_pairs(pairs)


def _read_line(line: str, number: int = 1) -> _Pair:
    line = line.rstrip()
    if "\\" in line and not line.lstrip().startswith("'"):
        line = re.sub(_PLAIN_BACKSLASH, r"\\\\", line)
    name, _, value = line.partition("=")
    name = name.strip()
    if CANONICAL.name(name) == name:
        try:
            return name, from_python(held_expr(value.lstrip(" ")))
        except ParseError:
            pass  # The slow way below reports the place in the line.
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
