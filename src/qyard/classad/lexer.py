"""Text to tokens, one at a time."""

import re
from typing import NoReturn

from qyard.classad.limits import MAX_TEXT_CHARS, MAX_TOKENS
from qyard.classad.scalars import from_bytes, to_bytes

# Possessive quantifiers keep every scan linear, also on text that is cut short.
_GAP = r"(?>(?:\s++|//[^\n]*+\n|/\*.*?\*/)*)"
_TOKEN = re.compile(
    _GAP
    + r"""(?:
      (?P<word>[A-Za-z_]\w*+)
    | (?P<number>(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d*+)?)
    | (?P<string>"(?>(?:[^"\\]++|\\.)*)")
    | (?P<quoted>'(?>(?:[^'\\]++|\\.)*)')
    | (?P<mark>=[?!]=|>>>|<<|>>|[<>=!]=|&&|\|\||\?\s*+:|/(?![/*])|[-+*%<>=!~&|^?:;,.()\[\]{}])
    | (?P<end>\Z)
    | (?P<bad>/[/*]|.)
    )""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{0,2}|[4-7][0-7]?|.)", re.DOTALL)
_LETTER_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_UNFINISHED = {
    '"': "a string has no closing quote",
    "'": "a quoted name has no closing quote",
    "/*": "a comment has no closing */",
    "//": "a // comment must end with a line break",
}
KEYWORDS = frozenset({"true", "false", "undefined", "error", "is", "isnt"})


class ParseError(ValueError):
    """Text that is not ClassAd syntax, or is over a limit. The message has the cause and place."""


class Lexer:
    """The current token. Its `kind` is a mark or keyword itself, or else a class of tokens."""

    def __init__(self, source: str, start: int = 0, line: int = 1) -> None:
        self.source = source
        self.first_line = line
        self.kind = self.text = ""
        self.start = self.end = start
        self.begin_expression()
        self.advance()

    def begin_expression(self) -> None:
        """Size limits count from here, since a file may hold any number of expressions."""
        self.tokens_left = MAX_TOKENS
        self.end_limit = self.start + MAX_TEXT_CHARS

    def advance(self) -> str:
        """Moves to the next token and returns the text of the one left behind."""
        passed = self.text
        found = _TOKEN.match(self.source, self.end)
        if found is None or (kind := found.lastgroup) is None:
            self.fail("unreadable text")
        self.start, self.end = found.span(kind)
        self.text = text = found[kind]
        if kind == "mark":
            kind = "?:" if text[0] == "?" and text != "?" else text
        elif kind == "word" and text.lower() in KEYWORDS:
            kind = text.lower()
        elif kind == "bad":
            self.fail(_UNFINISHED.get(text) or f"unexpected character {text!r}")
        self.kind = kind
        self.tokens_left -= 1
        if self.tokens_left < 0:
            self.fail(f"the expression has more than {MAX_TOKENS} tokens")
        if self.end > self.end_limit:
            self.fail(f"the expression is longer than {MAX_TEXT_CHARS} characters")
        return passed

    def accept(self, kind: str) -> bool:
        if self.kind != kind:
            return False
        self.advance()
        return True

    def expect(self, kind: str) -> None:
        if not self.accept(kind):
            self.expected(f"'{kind}'")

    def take_quoted(self) -> str:
        """Reads a string or a quoted name. Neighbours of the same kind join, as in C."""
        kind, parts = self.kind, []
        while self.kind == kind:
            body = self.text[1:-1]
            if "\\" in body:
                body = from_bytes(_ESCAPE.sub(self._unescape, to_bytes(body)))
            parts.append(body)
            self.advance()
        return "".join(parts)

    def _unescape(self, escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        if code[0] not in b"01234567":
            return bytes([_LETTER_ESCAPES.get(code[0], code[0])])
        if int(code, 8) == 0:
            self.fail(r"a string cannot hold \0")
        return bytes([int(code, 8)])

    def expected(self, what: str) -> NoReturn:
        found = "the end" if self.kind == "end" else repr(self.text[:40])
        hint = " (write == to compare)" if self.kind == "=" else ""
        self.fail(f"expected {what} but found {found}{hint}")

    def fail(self, cause: str) -> NoReturn:
        line = self.first_line + self.source.count("\n", 0, self.start)
        column = self.start - self.source.rfind("\n", 0, self.start)
        raise ParseError(f"{cause} at line {line}, column {column}") from None
