"""Macros: defined in order, and expanded only when a queue statement needs them.

Expanded text may hold holes for what is not known yet. A hole is a variable's name between two
NULs, which no input can contain, so splitting the text at NULs gives a `model.text.Text`.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from qyard.formats.condor.statements import Assignment
from qyard.model import limits
from qyard.model.errors import InputError, suggestion

HOLE = "\0"
MAX_DEPTH = 100

# A file may redefine the built-in names, so they are ordinary macros that refer to the values of
# a queue statement, under names that a file cannot assign.
CLUSTER, PROC, STEP, ROW = ".cluster", ".proc", ".step", ".row"
_BUILT_IN = {
    "Cluster": f"$({CLUSTER})",
    "ClusterId": f"$({CLUSTER})",
    "Process": f"$({PROC})",
    "ProcId": f"$({PROC})",
    "JobId": f"$({CLUSTER}).$({PROC})",
    "Step": f"$({STEP})",
    "Row": f"$({ROW})",
    "ItemIndex": f"$({ROW})",
    "Item": "",
}
_NOT_BUILT_IN = re.compile(
    "arch|opsys|opsys(and|major)?ver|is(linux|windows)|year|month|day|submit_time"
)
_OPENING = re.compile(
    r"\$(\$|ENV|INT|REAL|STRING|EVAL|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME"
    r"|F[a-z]*|)\("
)
_PARENTHESIS = re.compile(r"[()]")
_NAME = re.compile(r"[A-Za-z0-9_.]+")
_MENTION = re.compile(r"\$\w*\(([A-Za-z0-9_.]+)")
_LOOK_UP_COST = 16  # In characters, so that the budget also bounds the work on empty macros.


class NeedsValuesError(Exception):
    """A hole is in a place where the value itself decides what comes next."""

    def __init__(self, text: str) -> None:
        self.variables = frozenset(text.split(HOLE)[1::2])


class Reference(NamedTuple):
    function: str  # Empty for a plain $(name).
    body: str


def hole(variable: str) -> str:
    return f"{HOLE}{variable}{HOLE}"


def without_holes(text: str) -> str:
    if HOLE in text:
        raise NeedsValuesError(text)
    return text


class Macros:
    def __init__(self, file: str, environ: Mapping[str, str], warnings: dict[str, str]) -> None:
        self.definitions: dict[str, Assignment] = {}
        self.mentioned: set[str] = set()
        self._built_in = {name.lower(): text for name, text in _BUILT_IN.items()}
        self._literals = {"dollar": "$", "submit_file": file}
        self._environ, self._warnings = environ, warnings
        self._parsed: dict[str, list[str | Reference]] = {}
        self._budget = limits.MAX_BODY_BYTES

    def define(self, assignment: Assignment) -> None:
        """A macro's reference to itself means its value so far; all others wait."""
        key, text = assignment.key, assignment.text
        self.mentioned.update(name.lower() for name in _MENTION.findall(text))
        if f"$({key}" in text.lower():
            try:
                text = self._with_old_value(key, text, 0)
            except InputError as error:
                raise error.at(assignment.where) from None
        self.definitions[key] = assignment._replace(text=text)

    def expand(self, text: str, values: Mapping[str, str], where: str) -> str:
        """`values` are the queue statement's variables, which hide macros of the same name."""
        try:
            return self._expand(text, _Scope(values, where, {}, []))
        except InputError as error:
            raise error.at(error.where or where) from None

    def spend(self, characters: int) -> None:
        self._budget -= characters
        if self._budget < 0:
            cause = f"the file expands to more than {limits.MAX_BODY_BYTES >> 20} MiB"
            raise InputError(cause, fix="split it, or move long values into files")

    def _with_old_value(self, key: str, text: str, depth: int) -> str:
        _check_depth(depth)
        old = self.definitions[key].text if key in self.definitions else self._built_in.get(key)
        pieces = []
        for piece in _parse(text):
            if isinstance(piece, str):
                pieces.append(piece)
                continue
            body = self._with_old_value(key, piece.body, depth + 1)
            name, _, default = body.partition(":")
            own = not piece.function and name.lower() == key
            pieces.append((old or default) if own else f"${piece.function}({body})")
        return self._joined(pieces)

    def _expand(self, text: str, scope: "_Scope") -> str:
        if "$" not in text:
            return text
        _check_depth(len(scope.open))
        if (parsed := self._parsed.get(text)) is None:
            parsed = self._parsed[text] = _parse(text)
        return self._joined([p if isinstance(p, str) else self._resolve(p, scope) for p in parsed])

    def _joined(self, pieces: list[str]) -> str:
        size = sum(map(len, pieces))
        if size > limits.MAX_JOB_BYTES:
            cause = f"the value expands to more than {limits.MAX_JOB_BYTES >> 20} MiB"
            raise InputError(cause, fix="look for macros that repeat one another")
        self.spend(size + _LOOK_UP_COST * len(pieces))
        return "".join(pieces)

    def _resolve(self, reference: Reference, scope: "_Scope") -> str:
        if reference.function not in ("", "ENV"):
            fix = "work the value out beforehand, and pass it as an item or as NAME=VALUE"
            raise InputError(f"${reference.function}() is not supported", fix=fix)
        written, colon, default = reference.body.partition(":")
        name = self._nested(written, scope)
        if not _NAME.fullmatch("0".join(name.split(HOLE)[::2])):
            # Shell code such as $(date +%s) is not a macro.
            return f"${reference.function}({name}{colon}{self._nested(default, scope)})"
        without_holes(name)
        value = self._environ.get(name) if reference.function else self._value(name, scope)
        if colon:
            if value and HOLE in value and not _never_empty(value):
                raise NeedsValuesError(value)
            return value or self._nested(default, scope)
        return self._undefined(reference.function, name, scope) if value is None else value

    def _nested(self, text: str, scope: "_Scope") -> str:
        scope.open.append("")
        expanded = self._expand(text, scope)
        scope.open.pop()
        return expanded

    def _value(self, name: str, scope: "_Scope") -> str | None:
        key = name.lower()
        if key in scope.known:
            return scope.known[key]
        self.mentioned.add(key)
        definition = None if key in scope.values else self.definitions.get(key)
        text = definition.text if definition else scope.values.get(key, self._built_in.get(key))
        if text is None:
            return self._literals.get(key)
        if key in scope.open:
            circle = " -> ".join([*filter(None, scope.open[scope.open.index(key) :]), key])
            raise InputError(f"macros refer to each other: {circle}", fix="give one a plain value")
        scope.open.append(key)
        try:
            scope.known[key] = self._expand(text, scope)
        except InputError as error:
            raise error.at(error.where or (definition.where if definition else "")) from None
        scope.open.pop()
        return scope.known[key]

    def _undefined(self, function: str, name: str, scope: "_Scope") -> str:
        if function:
            self._warnings.setdefault(f"$ENV({name}) is not set, and gives UNDEFINED", scope.where)
            return "UNDEFINED"
        if _NOT_BUILT_IN.fullmatch(name.lower()):
            fix = f"pass it on the command line, as {name}=VALUE"
            raise InputError(f"the built-in macro $({name}) is not supported", fix=fix)
        message = f"$({name}) is not defined, and gives nothing"
        if len(self._warnings) < 100:  # Suggestions are slow, and only the first are shown.
            known = [*_BUILT_IN, *list(self.definitions)[:200], *scope.values]
            hint = suggestion(name, [word for word in known if not word.startswith(".")])
            message += f"; {hint}" * bool(hint)
            self.spend(_LOOK_UP_COST * len(known))
        self._warnings.setdefault(message, scope.where)
        return ""


class _Scope(NamedTuple):
    values: Mapping[str, str]
    where: str
    known: dict[str, str]  # Each macro is expanded once, so that repeats cannot multiply the work.
    open: list[str]


def _never_empty(value: str) -> bool:
    pieces = value.split(HOLE)
    return any(pieces[::2]) or any(name in ("cluster", "proc", "step") for name in pieces[1::2])


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"macros are nested more than {MAX_DEPTH} deep", fix="use fewer levels")


def _parse(text: str) -> list[str | Reference]:
    closes, opens = {}, []
    for mark in _PARENTHESIS.finditer(text):
        if mark[0] == "(":
            opens.append(mark.end())
        elif opens:
            closes[opens.pop()] = mark.start()
    pieces: list[str | Reference] = []
    done = 0
    for opening in _OPENING.finditer(text):
        if opening.start() >= done and (end := closes.get(opening.end())) is not None:
            pieces += [
                text[done : opening.start()],
                Reference(opening[1], text[opening.end() : end]),
            ]
            done = end + 1
    return [*pieces, text[done:]]
