"""The lines of a DAG file, and the words on them."""

import re
from collections.abc import Iterator

from msgspec import Struct

from qyard.formats.decoding import BLANKS, shown, slip_in
from qyard.model.errors import InputError, suggestion
from qyard.model.workflow import Description

_NODE = "NAME SUBMIT-FILE [DIR DIRECTORY] [NOOP] [DONE]"
# What follows each keyword. DAGMan takes - and _ in a keyword alike.
FORMS = {
    **dict.fromkeys(("JOB", "NODE", "FINAL", "SERVICE", "PROVISIONER"), _NODE),
    "SUBDAG": "EXTERNAL NAME DAG-FILE [DIR DIRECTORY] [NOOP] [DONE]",
    "SPLICE": "NAME DAG-FILE [DIR DIRECTORY]",
    "INCLUDE": "DAG-FILE",
    "SUBMIT-DESCRIPTION": "NAME {",
    "PARENT": "NODE... CHILD NODE...",
    "SCRIPT": "[DEFER CODE SECONDS] [DEBUG FILE STDOUT|STDERR|ALL] PRE|POST|HOLD NODE COMMAND...",
    "VARS": 'NODE [PREPEND|APPEND] NAME="VALUE"...',
    "RETRY": "NODE COUNT [UNLESS-EXIT CODE]",
    "ABORT-DAG-ON": "NODE CODE [RETURN CODE]",
    "PRE_SKIP": "NODE CODE",
    "PRIORITY": "NODE NUMBER",
    "CATEGORY": "NODE CATEGORY",
    "MAXJOBS": "CATEGORY COUNT",
    "DONE": "NODE",
    "CONNECT": "SPLICE SPLICE",
    "PIN_IN": "NODE NUMBER",
    "PIN_OUT": "NODE NUMBER",
    "CONFIG": "FILE",
    "DOT": "FILE [UPDATE|DONT-UPDATE] [OVERWRITE|DONT-OVERWRITE] [INCLUDE FILE]",
    "SET_JOB_ATTR": "NAME = VALUE",
    "ENV": "SET NAME=VALUE;... or ENV GET NAME...",
    "REJECT": "",
    "NODE_STATUS_FILE": "FILE [SECONDS] [ALWAYS-UPDATE]",
    "JOBSTATE_LOG": "FILE",
    "SAVE_POINT_FILE": "NODE [FILE]",
}
ROLES = {
    "JOB": "job",
    "NODE": "job",
    "SUBDAG": "subdag",
    "FINAL": "final",
    "SERVICE": "service",
    "PROVISIONER": "provisioner",
}
MAX_NUMBER = (1 << 31) - 1

_KEYWORDS = {keyword.replace("-", "_"): keyword for keyword in FORMS}
_UNSUPPORTED = {
    "WEAK": "give the parent a POST script that succeeds, and write PARENT alone",
    "TOLERANCE": "let a POST script decide whether the node has succeeded",
    **dict.fromkeys(("DATA", "DAP"), "DAGMan has dropped it too; move the data in a JOB"),
}
_DESCRIBED = {*ROLES, "SUBMIT-DESCRIPTION"} - {"SUBDAG"}
_HEAD = re.compile(r"([^ \t]+)[ \t]*(.*)", re.DOTALL)
_OPENING = re.compile(r"[^ \t]+[ \t]+(\{|@=[^ \t]*)[ \t]*(.*)")
_WORD = re.compile(r""""([^"]*)"(?![^ \t])|'([^']*)'(?![^ \t])|([^ \t]+)""")

_Lines = Iterator[tuple[int, str]]


class Statement(Struct, frozen=True, gc=False):
    keyword: str  # As `FORMS` spells it.
    text: str  # What follows, with a lone { in place of any description.
    path: str
    line: int
    description: Description | None = None

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    def words(self, least: int, most: int = MAX_NUMBER) -> list[str]:
        """Quotes may hold a word together."""
        text = self.text
        if text.isascii() and '"' not in text and "'" not in text:
            words = text.split()
        else:
            words = [self._unquoted(*groups) for groups in _WORD.findall(text)]
        if len(words) < least:
            raise self.malformed(f"the {self.keyword} line is incomplete")
        if len(words) > most:
            raise self.unexpected(words[most])
        return words

    def number(self, word: str, least: int = -MAX_NUMBER, most: int = MAX_NUMBER) -> int:
        digits = word[1:] if word.startswith(("-", "+")) else word
        is_number = digits.isascii() and digits.isdigit() and len(digits) < 20
        if is_number and least <= int(word) <= most:
            return int(word)
        bounds = f" from {least:,} to {most:,}" * is_number
        raise self.malformed(f"{shown(word)} is not a whole number{bounds}")

    def error(self, cause: str, fix: str = "") -> InputError:
        return InputError(cause, fix=fix, where=self.where)

    def malformed(self, cause: str) -> InputError:
        form = f"write {self.keyword} {FORMS[self.keyword]}".rstrip()
        return self.error(cause, slip(self.text) or form)

    def unexpected(self, word: str) -> InputError:
        return self.malformed(f"{shown(word)} does not belong on this {self.keyword} line")

    def _unquoted(self, double: str, single: str, bare: str) -> str:
        if bare.startswith('"'):
            raise self.malformed(f"the quotes of {shown(bare)} do not enclose a whole word")
        if not (word := double or single or bare):
            raise self.malformed("there is nothing between the quotes")
        return word


def slip(text: str) -> str:
    """The fix for what most often spoils a line, if this one holds it."""
    if re.search("[\xa0\u2000-\u200b\u202f\u3000]", text):
        return "type the line again: it holds a space that is not ASCII"
    return slip_in(text)


def read_statements(text: str, path: str) -> Iterator[Statement]:
    lines = enumerate(text.split("\n"), 1)
    for number, raw in lines:
        line = raw.strip(BLANKS)
        if not line or line.startswith(("#", "//")):
            continue
        if line.endswith("\\"):
            line = _continued(line, lines)
        if not (head := _HEAD.match(line)):
            continue
        word, rest = head.groups()
        if not (keyword := _KEYWORDS.get(word) or _KEYWORDS.get(word.upper().replace("-", "_"))):
            raise _not_a_keyword(word, line).at(f"{path}:{number}")
        statement = Statement(keyword, rest, path, number)
        if ("{" in rest or "@=" in rest) and keyword in _DESCRIBED:
            statement = _with_description(statement, lines)
        yield statement


def _continued(first: str, lines: _Lines) -> str:
    pieces = [first[:-1].rstrip(BLANKS)]
    for _, raw in lines:
        if not (line := raw.strip(BLANKS)).startswith(("#", "//")):
            pieces.append(line.removesuffix("\\").rstrip(BLANKS))
            if not line.endswith("\\"):
                break
    return " ".join(pieces).strip(BLANKS)


def _with_description(statement: Statement, lines: _Lines) -> Statement:
    if not (opening := _OPENING.fullmatch(statement.text)):
        return statement
    end = "}" if opening[1] == "{" else f"@{opening[1][2:]}"
    if end == "@":
        raise statement.error("@= has no tag", "write @=end, and close the description with @end")
    if opening[2] and not opening[2].startswith("#"):
        fix = f"begin the description on the next line; DIR, NOOP and DONE follow {end}"
        raise statement.error(f"{shown(opening[2])} follows {opening[1]}", fix)
    taken: list[str] = []
    for number, raw in lines:
        line = raw.strip(BLANKS)
        if line == end or line.startswith((f"{end} ", f"{end}\t")):
            text = f"{statement.text[: opening.start(1)]}{{{line[len(end) :]}"
            description = Description("".join(taken), statement.path, number - len(taken))
            return Statement(statement.keyword, text, statement.path, statement.line, description)
        taken.append(f"{raw}\n")
    fix = f"end it with {end} on a line of its own"
    raise statement.error("the description is never closed", fix)


def _not_a_keyword(word: str, line: str) -> InputError:
    if fix := _UNSUPPORTED.get(word.upper()):
        return InputError(f"{word.upper()} is not supported", fix=fix)
    if word.upper() == "CHILD":
        fix = "put it on the line of its PARENT, or end that line with \\"
    elif re.match(r"[^ \t=]+[ \t]*=", line):
        fix = "a submit command belongs in a node's submit file, or between { and }"
    fix = fix or slip(word) or suggestion(word, FORMS) or "begin a comment with #"
    return InputError(f"{shown(word)} is not a keyword of DAG files", fix=fix)
