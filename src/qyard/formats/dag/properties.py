"""The statements that say something of one node, or of ALL_NODES."""

import re
from collections.abc import Callable
from typing import Any, Literal

from qyard.formats.dag.statements import Statement
from qyard.formats.decoding import shown
from qyard.model.limits import MAX_TIME_S
from qyard.model.workflow import Hook, Variable

Fields = dict[str, Any]  # Of a `Node`.
Said = tuple[str, Fields]  # With the node's name.

_STREAMS: dict[str, Literal["stdout", "stderr", "all"]] = {
    "STDOUT": "stdout",
    "STDERR": "stderr",
    "ALL": "all",
}
_VARS_HEAD = re.compile(r"([^ \t]+)(?:[ \t]+(?i:(PREPEND|APPEND))(?=[ \t]+[^= \t]))?[ \t]+")
_PAIR = re.compile(
    r"""(\+?[^ \t="'+]+)[ \t]*=[ \t]*"""
    r"""(?:"([^"\\]*(?:\\.[^"\\]*)*)"|'([^'\\]*(?:\\.[^'\\]*)*)'|([^ \t"'=][^ \t"']*)(?![^ \t]))"""
    r"[ \t]*"
)
_VARIABLE_NAME = re.compile(r"\+?[A-Za-z0-9_][A-Za-z0-9_.]*")
_ESCAPE = re.compile(r"""\\(["\\])""")
_ESCAPE_IN_SINGLE_QUOTES = re.compile(r"""\\(['"\\])""")


def is_variable_name(name: str) -> bool:
    return bool(_VARIABLE_NAME.fullmatch(name)) and not name.endswith(".")


def read_variables(statement: Statement, appends: bool) -> tuple[str, dict[str, Variable]]:
    """The node, and its variables by their names in lower case."""
    text = statement.text
    if not (head := _VARS_HEAD.match(text)):
        raise statement.malformed("the VARS line is incomplete")
    appends = head[2].upper() == "APPEND" if head[2] else appends
    variables, place = {}, head.end()
    while place < len(text):
        if not (pair := _PAIR.match(text, place)):
            raise statement.malformed(f'{shown(text[place:])} is not NAME="VALUE"')
        name, double, single, bare = pair.groups("")
        if not is_variable_name(name):
            raise statement.malformed(f"{shown(name)} cannot name a variable")
        if bare.startswith(("\u2018", "\u201c", "\u201e")):
            raise statement.malformed(f"the value of {name} is in curly quotes")
        value = double or single or bare
        if not bare and "\\" in value:
            value = (_ESCAPE if double else _ESCAPE_IN_SINGLE_QUOTES).sub(r"\1", value)
        name = f"My.{name[1:]}" if name.startswith("+") else name
        if (key := name.lower()).startswith("queue"):
            raise statement.error(f"{name} begins with queue, as no variable may", "rename it")
        variables[key], place = Variable(name, value, appends), pair.end()
    return head[1], variables


def _script(statement: Statement) -> Said:
    # Quotes mean nothing to DAGMan here.
    words = [word for word in statement.text.replace("\t", " ").split(" ") if word]
    defer = debug = None
    at = 0
    while len(words) >= at + 3:
        kind, first, second = words[at].upper(), words[at + 1], words[at + 2]
        if kind in ("PRE", "POST", "HOLD"):
            return first, {kind.lower(): Hook(tuple(words[at + 2 :]), defer, debug)}
        if kind == "DEFER":
            defer = (statement.number(first, 1), statement.number(second, 0, MAX_TIME_S))
        elif kind == "DEBUG" and second.upper() in _STREAMS:
            debug = (first, _STREAMS[second.upper()])
        else:
            raise statement.unexpected(second if kind == "DEBUG" else words[at])
        at += 3
    raise statement.malformed("the SCRIPT line is incomplete")


def _after(statement: Statement, option: str, words: list[str]) -> str:
    if words[2].upper().replace("_", "-") != option:
        raise statement.unexpected(words[2])
    return statement.words(4)[3]


def _retry(statement: Statement) -> Said:
    words = statement.words(2, 4)
    fields = {"retries": statement.number(words[1], 0)}
    if words[2:]:
        fields["unless_exit"] = statement.number(_after(statement, "UNLESS-EXIT", words))
    return words[0], fields


def _abort(statement: Statement) -> Said:
    words = statement.words(2, 4)
    returned = statement.number(_after(statement, "RETURN", words), 0, 255) if words[2:] else None
    return words[0], {"abort_on": statement.number(words[1]), "abort_return": returned}


def _pre_skip(statement: Statement) -> Said:
    name, code = statement.words(2, 2)
    return name, {"pre_skip": statement.number(code, 0, 255)}


def _priority(statement: Statement) -> Said:
    name, priority = statement.words(2, 2)
    return name, {"priority": statement.number(priority)}


def _category(statement: Statement) -> Said:
    name, category = statement.words(2, 2)
    return name, {"category": category}


_SPECIAL = ("final", "service", "provisioner")
# By keyword: its reader, and the roles that it does not go with.
PROPERTIES: dict[str, tuple[Callable[[Statement], Said], tuple[str, ...]]] = {
    "SCRIPT": (_script, ()),
    "PRE_SKIP": (_pre_skip, ()),
    "ABORT-DAG-ON": (_abort, ("final",)),
    "RETRY": (_retry, _SPECIAL),
    "PRIORITY": (_priority, _SPECIAL),
    "CATEGORY": (_category, _SPECIAL),
}
