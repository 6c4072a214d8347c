"""Reading ads in whichever of the three forms they come: bracketed, long or JSON."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Protocol

from qyard.classad.ad import Ad, Expr, from_pairs, from_tree, interned
from qyard.classad.json_form import read_json
from qyard.classad.lexer import ParseError
from qyard.classad.long_form import read_long
from qyard.classad.parser import Parser

_CHUNK_CHARS = 1 << 16
_BRACKETED_START = r"\s*+(?:\[(?!\s*+\{)|/[/*]|\{\s*+\[)"
_WIDE_START = r"[^\0'\"]{0,3}\0[^\0]\0"
_JSON_START = r"\s*+[\[{]"


class Readable(Protocol):
    def read(self, size: int, /) -> str: ...


def parse_ad(text: str) -> Ad:
    """Reads one ad in any form. Text with no attributes gives an empty ad."""
    ads = parse_ads(text)
    first = next(ads, None)
    if next(ads, None) is not None:
        raise ParseError("the text holds more than one ad (parse_ads reads several)")
    return Ad() if first is None else first


def parse_ads(source: str | Readable) -> Iterator[Ad]:
    """Reads every ad of a text or an open text file. Its first characters tell the form."""
    chunks, start = _chunks(source), ""
    for chunk in chunks:
        start += chunk
        if chunk.strip("[{ \t\r\n\ufeff"):
            break
    start = start.lstrip("\ufeff")
    if re.match(_WIDE_START, start, re.DOTALL):
        raise ParseError('the text seems to be UTF-16: open the file with encoding="utf-16"')
    if re.match(_BRACKETED_START, start):
        yield from _read_bracketed("".join([start, *chunks]))
    elif re.match(_JSON_START, start):
        yield from read_json("".join([start, *chunks]))
    else:
        yield from read_long(chain([start], chunks))


def _chunks(source: str | Readable) -> Iterator[str]:
    """In pieces, so that a large file never needs more memory than its ads do."""
    if isinstance(source, str):
        yield from (source[at : at + _CHUNK_CHARS] for at in range(0, len(source), _CHUNK_CHARS))
        return
    if not hasattr(source, "read"):
        raise TypeError(f"ads are read from text or an open file, not a {type(source).__name__}")
    try:
        while chunk := source.read(_CHUNK_CHARS):
            if not isinstance(chunk, str):
                raise TypeError("ads are text: open the file without 'b'")
            yield chunk
    except UnicodeDecodeError as error:
        is_wide = error.object.startswith((b"\xff\xfe", b"\xfe\xff"))
        fix = 'encoding="utf-16"' if is_wide else 'its own encoding, or errors="surrogateescape"'
        raise ParseError(f"the file is not {error.encoding}: open it with {fix}") from None


def _read_bracketed(text: str) -> Iterator[Ad]:
    """Ads one after another, or in a list as `condor_q -long:new` writes them."""
    parser = Parser(text)
    while parser.kind != "end":
        if not parser.accept("{"):
            yield _read_ad(parser)
            continue
        yield _read_ad(parser)
        while parser.accept(","):
            yield _read_ad(parser)
        parser.expect("}")


def _read_ad(parser: Parser) -> Ad:
    parser.begin_expression()
    pairs = [(name, from_tree(node)) for name, node in parser.ad().attributes]
    return from_pairs([(name, interned(v) if isinstance(v, Expr) else v) for name, v in pairs])
