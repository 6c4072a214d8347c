"""The lines of a submit file, and the statements that they make."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from qyard.formats.decoding import BLANKS, shown
from qyard.model.errors import InputError, suggestion

_NAME = r"[-+]?[A-Za-z0-9_][A-Za-z0-9_./]*+"
_OPERATOR = r"[ \t]*+(=|@=|(?<=[ \t])\+(?:[,;*]|\|\|?|&&?)?=)(.*)"
_ASSIGNMENT = re.compile(f"({_NAME}){_OPERATOR}", re.DOTALL)
_COMPUTED = re.compile(rf"([^\s=$]*+\$[^\s=]*+){_OPERATOR}")
_DIRECTIVE = re.compile(r"@?(include|use|error|warning)([ \t][^=:]*+)?:(.*)", re.IGNORECASE)
_QUEUE = re.compile(r"(?:queue|iterate)(?:[ \t]+(.*))?", re.IGNORECASE)
# What may stand between in, from or matching and the items.
QUALIFIER = (
    r"[ \t]*+(?:(files|dirs|any)(?![^ \t(\[])|(table)(?:\(([^()]*)\)|(?![^ \t\[]))"
    r"|\[([-+0-9: ]*)\](?![^ \t(]))"
)
_LIST_OPENS = re.compile(
    rf"(?P<head>(?>(?:.*?[ \t,])??(?P<keyword>in|from|matching)(?=[ \t(\[]))(?>(?:{QUALIFIER})*))"
    r"[ \t]*+\((?P<rest>.*)",
    re.IGNORECASE,
)

Lines = Iterator[tuple[int, str]]  # Each with its number.


class Assignment(NamedTuple):
    key: str  # In lower case, with "my." for "+".
    name: str  # As it was written.
    text: str
    where: str
    joint: str = ""  # For +=, what goes between the value so far and the text.


class Directive(NamedTuple):
    word: str
    options: str  # What stands before the colon.
    text: str
    where: str


class QueueStatement(NamedTuple):
    text: str  # What follows the word, up to any list in parentheses.
    lines: list[tuple[int, str]] | None  # The lines of that list.
    where: str


def parse_assignment(line: str, where: str) -> Assignment | None:
    match = _ASSIGNMENT.fullmatch(line)
    if not match or match[2] == "@=":
        return None
    name, operator, text = match[1], match[2], match[3].strip(BLANKS)
    if name.startswith("-"):  # It takes an attribute away.
        name, text = f"+{name[1:]}", ""
    joint = "" if operator == "=" else operator[1:-1] or " "
    joint = f" {joint} " if len(joint) > 1 else joint
    return Assignment(name.lower().replace("+", "my."), name, text, where, joint)


def read_statement(
    line: str, lines: Lines, where: str, expand: Callable[[str, str], str]
) -> Assignment | QueueStatement | Directive:
    """The statement that begins with `line`. It may take more of `lines`."""
    if directive := _DIRECTIVE.fullmatch(line):
        return Directive(directive[1].lower(), (directive[2] or "").strip(), directive[3], where)
    if computed := _COMPUTED.fullmatch(line):
        line = expand(computed[1], where) + line[computed.end(1) :]
    if (match := _ASSIGNMENT.fullmatch(line)) and match[2] == "@=":
        line = f"{match[1]} = {_text_up_to('@' + match[3].strip(BLANKS), lines)}"
    if assignment := parse_assignment(line, where):
        if assignment.key == "queue":
            raise InputError("queue takes no =", fix=f"write queue {assignment.text}")
        return assignment
    if queue := _QUEUE.fullmatch(line):
        return _queue_statement(queue[1] or "", lines, where)
    raise _not_a_statement(line)


def logical_lines(text: str) -> Lines:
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


def _text_up_to(end: str, lines: Lines) -> str:
    taken: list[str] = []
    for _, line in lines:
        if line == end:
            return "\n".join(taken)
        taken.append(line)
    raise InputError("the text is never closed", fix=f"end it with {shown(end)} on its own line")


def _queue_statement(text: str, lines: Lines, where: str) -> QueueStatement:
    opened = _LIST_OPENS.fullmatch(text)
    if not opened:
        return QueueStatement(text, None, where)
    head, rest = opened["head"], opened["rest"].strip(BLANKS)
    number = int(where.rpartition(":")[2])
    if rest.endswith(")"):
        listed_text = f"({rest}" if opened["keyword"].lower() == "from" else f",{rest[:-1]}"
        return QueueStatement(f"{head} {listed_text}", None, where)  # A macro may be a whole list.
    listed = [(number, rest)]
    for line in lines:
        if line[1].startswith(")"):
            return QueueStatement(head, listed, where)
        listed.append(line)
    raise InputError("the list is never closed", fix="end it with ) on its own line")


def _not_a_statement(line: str) -> InputError:
    word = re.split(r"[ \t:]", line, maxsplit=1)[0].lower()
    fix = suggestion(word, ["queue", "include", "elif", "else", "endif"])
    if word in ("include", "error", "warning"):
        fix = f"put a colon after {word}"
    if words := re.fullmatch(r"([a-z]{1,30}(?:[- ][a-z]{1,30}){1,4}) *=.*", line.lower()):
        fix = f"did you mean {re.sub('[- ]', '_', words[1])}?"
    if not line.partition("=")[0].isascii():
        fix = "type the line again: it holds a character that is not ASCII"
    fix = fix or "write NAME = VALUE, or begin a comment with #"
    return InputError(f"{shown(line)} is neither NAME = VALUE nor a queue statement", fix=fix)
