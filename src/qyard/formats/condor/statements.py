"""Splits a submit file into assignments and queue statements. No macro is expanded here."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from qyard.formats.decoding import BLANKS, shown
from qyard.model.errors import InputError, suggestion

_ASSIGNMENT = re.compile(r"(\+?[A-Za-z0-9_][A-Za-z0-9_.]*)[ \t]*=(.*)", re.DOTALL)
_QUEUE = re.compile(r"queue(?:[ \t]+(.*))?", re.IGNORECASE)
_LIST_OPENS = re.compile(
    r"((?:.*?[ \t,])??(?:in|from|matching)(?:[ \t]+(?:files|dirs|any))?)[ \t]*\((.*)", re.IGNORECASE
)
_DIRECTIVES = ("if", "elif", "else", "endif", "include", "use", "error", "warning")


class Assignment(NamedTuple):
    key: str  # In lower case, with "my." for "+".
    name: str  # As it was written.
    text: str
    where: str


class QueueStatement(NamedTuple):
    text: str  # What follows the word, up to any list in parentheses.
    lines: list[str] | None  # The lines of that list.
    where: str


def parse_assignment(line: str, where: str) -> Assignment | None:
    match = _ASSIGNMENT.fullmatch(line)
    if not match:
        return None
    return Assignment(match[1].lower().replace("+", "my."), match[1], match[2].strip(BLANKS), where)


def statements(text: str, name: str) -> Iterator[Assignment | QueueStatement]:
    lines = _logical_lines(text)
    for number, line in lines:
        where = f"{name}:{number}"
        assignment = parse_assignment(line, where)
        if assignment and assignment.key == "queue":
            raise InputError("queue takes no =", fix=f"write queue {assignment.text}", where=where)
        if assignment:
            yield assignment
        elif queue := _QUEUE.fullmatch(line):
            yield _queue_statement(queue[1] or "", lines, where)
        else:
            raise _not_a_statement(line).at(where)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines with their continuations joined, without comments and blank lines."""
    pieces: list[str] = []
    first = 0
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = raw.strip(BLANKS)
        if line.startswith("#"):
            # Inside a continued line, a comment's own backslash decides whether the line goes on.
            if not pieces or line.endswith("\\"):
                continue
            line = ""
        first = first if pieces else number
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(pieces).strip(BLANKS):
                yield first, whole
            pieces = []


def _queue_statement(text: str, lines: Iterator[tuple[int, str]], where: str) -> QueueStatement:
    opened = _LIST_OPENS.fullmatch(text)
    if not opened:
        return QueueStatement(text, None, where)
    head, rest = opened[1], opened[2].strip(BLANKS)
    if rest.endswith(")"):
        if head.lower().endswith("from"):
            return QueueStatement(head, [rest[:-1]], where)
        return QueueStatement(f"{head} {rest[:-1]}", None, where)  # A macro may be a whole list.
    listed = [rest]
    for _, line in lines:
        if line == ")":
            return QueueStatement(head, listed, where)
        listed.append(line)
    raise InputError("the list is never closed", fix="end it with ) on its own line", where=where)


def _not_a_statement(line: str) -> InputError:
    word = re.split(r"[ \t:]", line, maxsplit=1)[0].lower()
    if word in _DIRECTIVES:
        fix = "write out the lines that apply, or pass what differs as NAME=VALUE"
        return InputError(f"{word} statements are not supported", fix=fix)
    if re.match(r"[\w.+]+[ \t]*@=", line):
        return InputError("@= values are not supported", fix="continue lines with \\")
    fix = suggestion(word, ["queue"]) or "write NAME = VALUE, or begin a comment with #"
    if not line.partition("=")[0].isascii():
        fix = "type the line again: it holds a character that is not ASCII"
    return InputError(f"{shown(line)} is neither NAME = VALUE nor a queue statement", fix=fix)
