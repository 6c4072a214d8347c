"""Users' files as text, however they were saved. Every reader starts here."""

import codecs
import os
import re
import sys

from qyard.model.errors import InputError

MAX_FILE_BYTES = 64 << 20
MAX_WARNINGS = 50
BLANKS = " \t\f\v"  # Not str.strip's set: a no-break space may be part of a file's name.
CURLY_QUOTE = "(?<![^ =(])[\u2018\u201c\u201e]"  # As a word processor opens a quotation.

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PACKED = {
    b"PK\x03\x04": "a spreadsheet or zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet or Office document",
    b"\x1f\x8b": "compressed",
}


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def shown(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def slip_in(value: str) -> str:
    """The fix for what most often spoils a value, if this one holds it."""
    if re.search(CURLY_QUOTE, value):
        return "replace the curly quotes with straight ones"
    return "put the comment on a line of its own" if "#" in value else ""


def listed_warnings(warnings: dict[str, str]) -> tuple[str, ...]:
    """From each message and its place."""
    lines = [f"{where}: {message}" for message, where in warnings.items()]
    if len(lines) > MAX_WARNINGS:
        where = list(warnings.values())[MAX_WARNINGS]
        lines[MAX_WARNINGS:] = [f"{where}: and {len(lines) - MAX_WARNINGS:,} more warnings"]
    return tuple(lines)


def read_text(path: str, *, cwd: str = "") -> str:
    return decode(read_bytes(path, cwd=cwd), display_name(path))


def read_bytes(path: str, *, cwd: str = "") -> bytes:
    name = display_name(path)
    try:
        if path != "-":
            with open(os.path.join(cwd, path), "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        else:
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if sys.stdin else b""
    except OSError as error:
        fix = "check the name, and the directory that you are in"
        raise InputError(f"cannot read {name[:500]}: {error.strerror}", fix=fix) from None
    except ValueError:
        raise InputError(f"{shown(path)} cannot name a file") from None
    if len(data) > MAX_FILE_BYTES:
        cause = f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise InputError(cause, fix="split it into several submissions", where=name)
    return data


def decode(data: bytes, name: str, *, spreadsheet: bool = False, script: bool = False) -> str:
    """Text whose lines end in LF, with no NUL and no byte-order mark.

    Bytes that are not UTF-8 may be a real file's name, so they stay, as surrogate escapes.
    A `spreadsheet` holds characters instead, and there they mean a Windows code page.
    In a `script`, a carriage return within a line is meant.
    """
    refuse_packed(data, name)
    if encoding := wide_encoding(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            cause = f"the file begins as {encoding.upper()} but does not go on as such"
            raise InputError(cause, fix="save it as UTF-8", where=f"{name}:{line}") from None
    else:
        text = data.decode("utf-8", "surrogateescape")
    # Files joined with cat have marks in the middle; converting twice gives CR CR LF.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    text = text.removesuffix("\r") if script and "\n" in text else text.replace("\r", "\n")
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
    if (place := text.find("\0")) >= 0:
        fix = "give a text file, with newlines between its lines"
        raise InputError("the line holds a NUL byte", fix=fix, where=_line_at(name, text, place))
    return _from_code_page(text, name) if spreadsheet and not text.isascii() else text


def refuse_packed(data: bytes, name: str) -> None:
    for magic, kind in _PACKED.items():
        if data.startswith(magic):
            fix = "unpack it, or save it as plain text or CSV"
            raise InputError(f"the file is {kind}, not text", fix=fix, where=f"{name}:1")


def wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    for high, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        # The newline tells it from the output of find -print0.
        if head[high::2].count(0) > len(head) * 0.4 and b"\n" in head[1 - high :: 2]:
            return encoding
    return None


def _from_code_page(text: str, name: str) -> str:
    stray = re.search("[\udc80-\udcff]", text)
    if not stray:
        return text
    # Western text has its accents a few at a time; other scripts fill whole words.
    doubt = re.search(
        "[\udc80-\udcff]{4}|[\udc81\udc8d\udc8f\udc90\udc9d]|[^\0-\x7f\udc80-\udcff]", text
    )
    if doubt:
        cause = "the text is neither UTF-8 nor Western European (Windows-1252)"
        where = _line_at(name, text, stray.start())
        raise InputError(cause, fix='save it as "CSV UTF-8"', where=where)
    return text.encode("utf-8", "surrogateescape").decode("cp1252")


def _line_at(name: str, text: str, place: int) -> str:
    line = text.count("\n", 0, place) + 1
    return f"{name}:{line}"
