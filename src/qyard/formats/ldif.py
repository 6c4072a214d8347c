"""LDIF, as files and ldapsearch really have it. It is read as a stream."""

import binascii
import io
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache

from qyard.formats.decoding import display_name, refuse_packed, shown, wide_encoding
from qyard.model.errors import InputError
from qyard.model.ldap_entries import IncompleteError, LdapEntry, text_of

MAX_ENTRY_CHARS = 4 << 20
MAX_FAULTS_BEFORE_AN_ENTRY = 1_000
_CHUNK_CHARS = 1 << 18
_HEADER = "# extended LDIF"
# What ldapsearch writes between and after the entries.
_REMARKS = {"version", "search", "result", "control", "pagedresults", "matcheddn", "text", "ref"}
# And to its stderr, which ends up in the same file after 2>&1.
_COMPLAINT = re.compile(r"(?:Size|Time|Administrative) limit exceeded \(\d+\)|ldap_result: .*")

Warn = Callable[[str], None]
_Line = tuple[int, str]


class _BadLineError(Exception):
    pass


def read_ldif(path: str, warn: Warn) -> Iterator[LdapEntry]:
    """A bad entry is skipped. Raises `IncompleteError` if the file says that its search failed."""
    name = display_name(path)
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            yield from parse_ldif(file, name, warn)
    except OSError as error:
        fix = "give an LDIF file, - for stdin, or ldap://HOST:PORT/BASE"
        raise InputError(f"cannot read {name[:500]}: {error.strerror}", fix=fix) from None


def parse_ldif(file: io.BufferedReader, name: str, warn: Warn) -> Iterator[LdapEntry]:
    search, faults, is_ldif = _Search(name, warn), list[str](), False
    for lines in _records(_lines(file, name)):
        try:
            entry = search.entry_of(lines)
        except _BadLineError as error:
            entry = None
            faults.append(f"{name}:{error.args[0]}: skipped an entry, since {error.args[1]}")
        is_ldif = is_ldif or entry is not None
        while is_ldif and faults:
            warn(faults.pop(0))
        if len(faults) >= MAX_FAULTS_BEFORE_AN_ENTRY:
            break
        if entry:
            yield entry
    if faults and not search.failure:
        where, _, cause = faults[0].partition(": skipped an entry, since ")
        fix = "give LDIF, as ldapsearch writes it"
        raise InputError(f"there is no good entry in it; {cause}", fix=fix, where=where)
    search.finish()


class _Search:
    """Turns records into entries, and follows what ldapsearch says of its own success."""

    def __init__(self, name: str, warn: Warn) -> None:
        self._name, self._warn = name, warn
        self._awaits_result = 0  # The line of a header that promises one.
        self.failure: _Line | None = None

    def entry_of(self, lines: list[_Line]) -> LdapEntry | None:
        number, first = lines[0]
        if first[:3].lower() != "dn:":
            self._note_remarks(lines)
            return None
        attributes: dict[str, list[str]] = {}
        for at, line in lines:
            name, colon, value = line.partition(":")
            if not (colon and _is_name(name)):
                self._note_complaint(at, line)
                raise _BadLineError(at, _fault_of(line))
            if value[:1] == "<":
                self._warn(f"{self._name}:{at}: left out {name}, whose value is a URL to fetch")
            elif name in attributes:
                attributes[name].append(_value(at, value))
            else:
                attributes[name] = [_value(at, value)]
                if name.lower() == "changetype" and _is_head(attributes):
                    if (change := attributes[name][0]).lower() != "add":
                        raise _BadLineError(at, f"it is a change of the type {shown(change)}")
                    attributes = {first[:2]: attributes.get(first[:2], [""])}
        dn = attributes.pop(first[:2], [""])[0]
        if not attributes and len(lines) == 1 and not self._awaits_result:
            raise _BadLineError(number, "nothing follows its dn")
        return LdapEntry(f"{self._name}:{number}", dn, attributes)

    def finish(self) -> None:
        if self._awaits_result and not self.failure:
            self.failure = self._awaits_result, "its result is missing, so the file is cut short"
        if self.failure:
            cause = f"these are not all the entries of the search: {self.failure[1]}"
            fix = "search again; -E pr=500/noprompt gets past a size limit"
            raise IncompleteError(cause, fix=fix, where=f"{self._name}:{self.failure[0]}")

    def _note_remarks(self, lines: list[_Line]) -> None:
        for at, line in lines:
            name, _, value = line.partition(":")
            if line == _HEADER:
                self._awaits_result = at
            elif name.lower() not in _REMARKS:
                if not self._note_complaint(at, line):
                    raise _BadLineError(at, f"it begins with {shown(line)} and not with dn:")
            elif name == "ref":
                self._warn(f"{self._name}:{at}: the referral to {shown(value.strip())} is left out")
            elif name == "result":
                self._awaits_result = 0
                if value.split()[:1] != ["0"]:
                    self.failure = at, shown(value.strip())

    def _note_complaint(self, at: int, line: str) -> bool:
        if is_complaint := bool(_COMPLAINT.fullmatch(line)):
            self.failure = at, shown(line)
        return is_complaint


def _is_head(attributes: dict[str, list[str]]) -> bool:
    """Further on, changeType is an attribute like any other, as in a server's change log."""
    return {*map(str.lower, attributes)} <= {"dn", "control", "changetype"}


@lru_cache(4_096)
def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.;-]{0,199}", text))


def _fault_of(line: str) -> str:
    if line == "\n":
        return f"it is longer than the limit of {MAX_ENTRY_CHARS:,} characters"
    return f"{shown(line)} is not NAME: VALUE"


def _value(at: int, text: str) -> str:
    if text[:1] == ":":
        try:
            return text_of(binascii.a2b_base64(text[1:].strip(), strict_mode=True))
        except ValueError:
            raise _BadLineError(at, f"{shown(text[1:].strip())} is not base64") from None
    text = text.strip(" \t")
    # Only now, since a fold can fall within a character.
    return text if text.isascii() else text_of(text.encode(errors="surrogateescape"))


def _records(physical: Iterator[str]) -> Iterator[list[_Line]]:
    """Unfolded, and without comments. In place of what passes the limit stands a newline."""
    record: list[_Line] = []
    folds: list[str] = []
    size, in_comment = 0, False
    for number, line in enumerate(physical, 1):
        mark = line[:1]
        if mark in (" ", "\t") and (record or in_comment):
            if not in_comment and (size := size + len(line)) <= MAX_ENTRY_CHARS:
                folds.append(line[1:])
            continue
        if folds:
            record[-1], folds = (record[-1][0], "".join([record[-1][1], *folds])), []
        if mark in (" ", "\t", "\ufeff", "\x1a"):
            mark = (line := line.lstrip(" \t\ufeff\x1a"))[:1]
        in_comment = mark == "#"
        # Files that were joined may lack the empty line.
        if record and (not mark or (mark in "dD" and line[:3].lower() == "dn:")):
            yield _within_limit(record, size)
            record, size = [], 0
        if mark and (not in_comment or (line.rstrip() == _HEADER and not record)):
            size += len(line)
            if size <= MAX_ENTRY_CHARS or not record:
                record.append((number, _HEADER if in_comment else line))
    if folds:
        record[-1] = record[-1][0], "".join([record[-1][1], *folds])
    if record:
        yield _within_limit(record, size)


def _within_limit(record: list[_Line], size: int) -> list[_Line]:
    first = record[0][0]
    return record if size <= MAX_ENTRY_CHARS else [(first, "dn:"), (first, "\n")]


def _lines(file: io.BufferedReader, name: str) -> Iterator[str]:
    refuse_packed(head := file.peek(4_096), name)
    encoding = wide_encoding(head)
    errors = "replace" if encoding else "surrogateescape"
    text, rest = io.TextIOWrapper(file, encoding or "utf-8", errors, newline=""), ""
    while chunk := text.read(_CHUNK_CHARS):
        whole = rest + chunk
        held = whole[-2:].count("\r") * whole.endswith("\r")  # The next may begin with its LF.
        *lines, rest = _with_newlines(whole[: len(whole) - held]).split("\n")
        yield from lines
        rest = rest[: MAX_ENTRY_CHARS + 1] + whole[len(whole) - held :]
        if len(rest) > MAX_ENTRY_CHARS and "\0" in chunk:  # Such as /dev/zero, which has no end.
            raise InputError("it is binary, not text", fix="give LDIF", where=name)
    yield from _with_newlines(rest).split("\n")


def _with_newlines(text: str) -> str:
    return re.sub(r"\r\r?\n|\r", "\n", text) if "\r" in text else text
