"""JSON as people write and paste it. The standard parser keeps no lines and forgives nothing."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from qyard.cgroups.entries import Entry, Source, quoted
from qyard.model.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_KEYS = 200
MAX_TOKENS = 100_000

_TOKEN = re.compile(
    r"""(?P<blank>\s+)
    | (?P<comment>(?://|\#).*|```\w*|/\*(?s:.*?)\*/)
    | (?P<mark>[][{}:,])
    | (?P<string>"(?>(?:[^"\\\n]++|\\.)*)")
    | (?P<misquoted>'[^'"\n]*'|[\u2018\u2019][^"\u2018\u2019\n]*[\u2018\u2019]
        |["\u201c-\u201e][^"\u201c-\u201e\n]*["\u201c-\u201e])
    | (?P<word>[^][{}:,\s"\#/]+|.)""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,19})(?:\.[0-9]{1,30})?(?:[eE][-+]?[0-9]{1,3})?")
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\xad\u200b-\u200f\u2060\ufeff]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def parse(text: str, source: Source) -> Entry:
    check_size(len(text), source.name)
    parser = _Parser(_plain(_decoded(text, source), 1, source), source)
    return parser.document()


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB", where=name)


def _decoded(text: str, source: Source) -> str:
    if stray := _STRAY_BYTE.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        source.warn(line, "bytes that are not UTF-8 are read as Windows-1252")
    return _STRAY_BYTE.sub(lambda m: bytes([ord(m[0]) & 0xFF]).decode("cp1252", "replace"), text)


def _plain(text: str, first_line: int, source: Source) -> str:
    """Without the characters that web pages and word processors slip in."""
    if text.isascii():
        return text
    for pattern, instead, warning in (
        (_ODD_SPACE, " ", "no-break spaces are read as blanks"),
        (_INVISIBLE, "", "invisible characters are left out"),
    ):
        if found := pattern.search(text):
            line = first_line + text.count("\n", 0, found.start())
            source.warn(line, f"{warning}; OpenPBS's hook refuses or misreads them")
            text = pattern.sub(instead, text)
    return text


class _Parser:
    def __init__(self, text: str, source: Source) -> None:
        self._source = source
        self._tokens = self._scan(text)
        self._next = self._last = next(self._tokens)

    def document(self) -> Entry:
        if self._next.kind == "end":
            raise self._source.error(1, "the file is empty", "write {} to take every default")
        if self._next.text != "{":
            raise self._unexpected("the { that begins a JSON object")
        top = self._value((), self._next.line, 0)
        if self._next.kind != "end":
            raise self._unexpected("the end of the file", "look above for a } too many")
        return top

    def _scan(self, text: str) -> Iterator[_Token]:
        line, last_line, count = 1, 1, 0
        for found in _TOKEN.finditer(text):
            if found.lastgroup != "blank" and (count := count + 1) > MAX_TOKENS:
                cause = f"the file is past the limit of {MAX_TOKENS:,} values, marks and comments"
                raise self._source.error(line, cause, "use patterns instead of long lists")
            if found.lastgroup == "comment":
                self._forgive(line, "comments and code fences are skipped")
            elif found.lastgroup != "blank":
                yield _Token(found.lastgroup or "", found[0], last_line := line)
            line += found[0].count("\n")
        while True:
            yield _Token("end", "", last_line)

    def _forgive(self, line: int, what: str) -> None:
        self._source.warn(line, f"{what}; that is not JSON, and OpenPBS's hook refuses it")

    def _take(self) -> _Token:
        self._last, self._next = self._next, next(self._tokens)
        return self._last

    def _unexpected(self, wanted: str, fix: str = "") -> InputError:
        kind, text, line = self._next
        if text == '"':
            return self._source.error(line, "a string does not end on its line", 'add a "')
        found = "the end of the file" if kind == "end" else quoted(text.strip('"'))
        return self._source.error(line, f"expected {wanted}, and found {found}", fix)

    def _value(self, keys: tuple[str, ...], line: int, depth: int) -> Entry:
        if depth > MAX_DEPTH:
            raise self._source.error(line, f"nesting is past the limit of {MAX_DEPTH} levels")
        if self._next.text == "{":
            members: list[Entry] = []
            for _ in self._items("}"):
                if len(members) == MAX_KEYS:
                    raise self._source.error(
                        line, f"an object is past the limit of {MAX_KEYS} keys"
                    )
                members.append(self._member(keys, depth + 1))
            return Entry(tuple(members), keys, line, self._source)
        if self._next.text == "[":
            items = [self._value(keys, self._next.line, depth + 1) for _ in self._items("]")]
            return Entry(items, keys, line, self._source)
        return Entry(self._scalar(), keys, line, self._source)

    def _items(self, closer: str) -> Iterator[None]:
        """Stops at each item for the caller to take it, and takes the marks around them."""
        opener = self._take()
        unclosed = f"look for what leaves the {opener.text} of line {opener.line} open"
        while self._next.text != closer:
            if self._next.kind == "end":
                raise self._unexpected(closer, unclosed)
            yield
            if self._next.text == ",":
                comma = self._take()
                if self._next.text == closer:
                    self._forgive(comma.line, "a comma after the last item is skipped")
            elif self._next.kind in ("string", "misquoted") and self._next.line > self._last.line:
                self._forgive(self._last.line, "a comma is assumed at the end of the line")
            elif self._next.text != closer:
                raise self._unexpected(f"a comma or {closer}", f"add the comma, or {unclosed}")
        self._take()

    def _member(self, above: tuple[str, ...], depth: int) -> Entry:
        line = self._next.line
        key = self._string("a key in double quotes")
        if self._next.text != ":":
            raise self._unexpected(f"a colon after {quoted(key)}")
        self._take()
        return self._value((*above, key), line, depth)

    def _scalar(self) -> bool | int | float | str | None:
        word = self._next.text
        if _NUMBER.fullmatch(word):
            self._take()
            return int(word) if word.lstrip("-").isdigit() else float(word)
        if word.lower() in _CONSTANTS:
            value = _CONSTANTS[word.lower()]
            if word != json.dumps(value):
                self._forgive(self._next.line, f"{word} is read as {json.dumps(value)}")
            self._take()
            return value
        return self._string("a value")

    def _string(self, wanted: str) -> str:
        kind, text, line = self._next
        if kind == "misquoted":
            self._forgive(line, "single and curly quotes are read as double quotes")
        elif kind != "string":
            raise self._unexpected(wanted, "put text in double quotes" * (kind == "word"))
        try:
            content: str = json.loads(f'"{text[1:-1]}"', strict=False)
        except ValueError:
            cause = "a string has a backslash that escapes nothing"
            raise self._source.error(line, cause, "write \\\\ for a backslash") from None
        self._take()
        return _plain(content, line, self._source)  # Again, for those written as \u00a0.
