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
    entries,
    from_pairs,
    from_python,
    held_expr,
    pack,
    unparse,
)
from qyard.classad.lexer import ParseError
from qyard.classad.limits import MAX_TOKENS
from qyard.classad.parser import Parser
from qyard.classad.printer import CANONICAL

# In the long form a backslash is itself, except before a quote that does not end the line.
_PLAIN_BACKSLASH = r'\\(?!"(?!\Z))'
_INTEGER = r"0|-?[1-9][0-9]{0,17}+"
_REAL = r"-?[0-9]++\.[0-9]++(?:[eE][-+]?[0-9]++)?"
_STRING = r'"[^"\\]*+"'
_PLAIN_LIST = "|".join(
    [rf"\{{ *+((?:{one})(?>(?:, ?(?:{one}))*)) *+\}}" for one in (_INTEGER, _REAL, _STRING)]
)
_WORDS: dict[str, Stored] = {"true": True, "false": False, "0": 0}
_MOST_LINES = 16_000
_MOST_CHARS = 1 << 21
_SEEN_SLOTS = 1 << 18

_Pair = tuple[str, Stored]


class _Lines(dict[str, _Pair]):
    """The meaning of lines that come again and again."""

    __slots__ = ("chars", "match_list", "match_real", "names", "seen")

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.chars = 0
        self.seen = bytearray(_SEEN_SLOTS)
        self.match_list = re.compile(_PLAIN_LIST).fullmatch
        self.match_real = re.compile(_REAL).fullmatch

    def __missing__(self, line: str) -> _Pair:
        spelled, _, text = line.partition(" = ")
        name, size = self.names.get(spelled), len(text)
        pair: _Pair
        if name is None and CANONICAL.name(spelled) == spelled:
            name = self.names[spelled] = spelled
        if name is None or not 0 < size < MAX_TOKENS:
            pair = _read_line(line)
        elif text.isdigit() and size < 19 and text[0] != "0" and text.isascii():
            pair = name, int(text)
        else:
            value = self._plain_value(text)
            pair = name, _read_line(line)[1] if value is None else value
        # Most new lines never come again, so one is kept only when it comes a second time.
        slot = hash(line) % _SEEN_SLOTS
        if self.seen[slot]:
            self[line] = pair
            self.chars += size
        self.seen[slot] = 1
        return pair

    def _plain_value(self, text: str) -> Stored | None:
        """The commonest literals, without the parser."""
        if text[0] == '"':
            body = text[1:-1]
            if len(text) < 2 or text[-1] != '"':
                return None
            if '"' not in body:
                return body
            return body.replace('\\"', '"') if body.count('"') == body.count('\\"') else None
        if self.match_real(text):
            return float(text)
        found = self.match_list(text)
        if found is None:
            return _WORDS.get(text)
        if found[3] is None:
            return tuple(map(int if found[1] else float, text[1:-1].split(",")))
        items = text.split('"')[1::2]
        return tuple(map(dict(zip(items, items, strict=True)).__getitem__, items))

    def trim(self) -> None:
        if len(self) > _MOST_LINES or self.chars > _MOST_CHARS:
            self.clear()
            self.names.clear()
            self.chars = 0
            self.seen = bytearray(_SEEN_SLOTS)


def read_long(chunks: Iterable[str]) -> Iterator[Ad]:
    known, number = _Lines(), 1
    for block in _blocks(chunks):
        lines = block.split("\n")
        try:
            pairs = list(map(known.__getitem__, lines))
        except ParseError:  # Comments and stray blank lines come this way too.
            yield from _read_carefully(known, lines, number)
        else:
            yield pack(tuple([pair[0] for pair in pairs]), [pair[1] for pair in pairs])
        number += len(lines) + 1
        known.trim()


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
            known.trim()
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
        line = with_plain_backslashes(line)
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


def with_plain_backslashes(text: str) -> str:
    """An expression of the long form, or of a submit file, in the usual syntax."""
    return re.sub(_PLAIN_BACKSLASH, r"\\\\", text) if "\\" in text else text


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
