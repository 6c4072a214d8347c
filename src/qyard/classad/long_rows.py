"""Lines of JSON as ads in the long form, without making the ads. Fit for a terminal."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from qyard.classad.ad import entries, unparse
from qyard.classad.json_form import from_json
from qyard.classad.long_form import to_long
from qyard.classad.printer import CANONICAL

_read_raw = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
# In a line of printable ASCII without a backslash, all other values are spelt alike in both forms.
_UNLIKE = re.compile(rb'":(?=[\[{n]|"/Expr\()')
_STRINGS = re.compile(rb'\["[^"]*"(?:,"[^"]*")*\]')
_CONTROL = re.compile("[\0\x80-\x9f]")  # The printer escapes the others.


def lines_to_long(lines: bytes) -> bytes:
    """The lines must have no blanks between their tokens."""
    return b"".join([_ad(line) for line in lines.split(b"\n") if line])


def _ad(line: bytes) -> bytes:
    row: dict[str, Any] = _read_raw(line)
    template = _template(tuple(row))
    if not (template and line.isascii()) or b"\\" in line or b"\x7f" in line:
        return b"".join([_line(name, bytes(value)) for name, value in row.items()]) + b"\n"
    for found in _UNLIKE.finditer(line):
        name = line[line.rfind(b'"', 0, found.start()) + 1 : found.start()].decode()
        if type(value := row.get(name)) is msgspec.Raw:  # Or it was within another value.
            row[name] = _value(bytes(value))
    return template % tuple(row.values())


def _value(value: bytes) -> bytes:
    if _STRINGS.fullmatch(value) and b"/Expr(" not in value:
        return b'{"%b"}' % value[2:-2].replace(b'","', b'", "')
    return _line("A", value).partition(b" = ")[2][:-1]


@lru_cache(1_024)
def _template(names: tuple[str, ...]) -> bytes:
    if any(CANONICAL.name(name) != name for name in names):
        return b""
    return "".join([f"{name} = %b\n" for name in names]).encode() + b"\n"


@lru_cache(4_096)
def _line(name: str, value: bytes) -> bytes:
    text = to_long(ad := from_json({name: msgspec.json.decode(value)}))
    if _CONTROL.search(text):  # A quoted name turns escapes on.
        quoted = CANONICAL.quote(name, "'")
        text = _CONTROL.sub(_in_octal, f"{quoted} = {unparse(next(entries(ad))[1])}\n")
    return text.encode()


def _in_octal(found: re.Match[str]) -> str:
    return "".join(f"\\{byte:03o}" for byte in found[0].encode())
