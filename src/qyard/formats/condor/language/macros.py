"""Macros: defined in order, and expanded only when a queue statement needs them."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from qyard.formats.condor.language import functions
from qyard.formats.condor.language.holes import (
    HOLE,
    NeedsValuesError,
    hole,
    variables_in,
    without_holes,
)
from qyard.formats.condor.language.references import NAME, Reference, parse
from qyard.formats.condor.language.statements import Assignment
from qyard.formats.decoding import BLANKS
from qyard.model import limits
from qyard.model.errors import InputError, suggestion
from qyard.model.text import MEMBER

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
    "JobListId": f"$({CLUSTER})",
    "IsLinux": "1",
    "IsWindows": "0",
    "Request_CPUs": "$(RequestCpus)",
    "Request_Memory": "$(RequestMemory)",
}
_PLATFORM = ("arch", "opsys", "opsysandver", "opsysver", "opsysmajorver")
_TIMES = {"year": "%Y", "month": "%m", "day": "%d", "submit_time": "%s"}
_DIRECTORIES = ("initialdir", "initial_dir", "iwd", "job_iwd")
_MENTION = re.compile(r"\$\w*\( *([A-Za-z0-9_.]+)(?=(?:, *([A-Za-z0-9_.]+))?)")
_LOOK_UP_COST = 16  # In characters, so that the budget also bounds the work on empty macros.


class Macros:
    def __init__(
        self, file: str, cwd: str, environ: Mapping[str, str], warnings: dict[str, str]
    ) -> None:
        self.cwd = cwd
        self.definitions: dict[str, Assignment] = {}
        self.mentioned: set[str] = set()
        self._built_in = {name.lower(): text for name, text in _BUILT_IN.items()}
        self._literals = {"dollar": "$", "submit_file": file}
        now = time.localtime()
        self._literals |= {name: time.strftime(form, now) for name, form in _TIMES.items()}
        self._environ, self._warnings = environ, warnings
        self._parsed: dict[str, list[str | Reference]] = {}
        self._budget = limits.MAX_BODY_BYTES

    def define(self, assignment: Assignment) -> None:
        """A macro's reference to itself means its value so far; all others wait."""
        key, text = assignment.key, assignment.text
        self.mentioned.update(name.lower() for pair in _MENTION.findall(text) for name in pair)
        if assignment.joint and (old := self.definitions.get(key)) and old.text:
            text = f"$({key}){assignment.joint}{text}"
        if f"({key}" in text.lower():
            try:
                text = self._with_old_value(key, text, 0)
            except InputError as error:
                raise error.at(assignment.where) from None
        self.definitions[key] = assignment._replace(text=text)

    def expand(self, text: str, values: Mapping[str, str], where: str) -> str:
        """`values` are the queue statement's variables, which hide macros of the same name."""
        try:
            return self._expand(text, _Scope(self, text, values, where))
        except InputError as error:
            raise error.at(error.where or where) from None

    def expand_now(self, text: str, where: str, *, quietly: bool = False) -> str:
        """For a line that is read once, and not for each job."""
        if "$" not in text:
            return text
        numbers = {key: hole(key[1:]) for key in (CLUSTER, PROC, STEP, ROW)}
        with contextlib.suppress(NeedsValuesError):
            scope = _Scope(self, text, numbers, where, is_for_jobs=False, is_quiet=quietly)
            return without_holes(self._expand(text, scope))
        self._warnings.setdefault("this line is read once, so a job's numbers are 0 here", where)
        return self.expand(text, dict.fromkeys(numbers, "0"), where)

    def peek(self, text: str, variables: Collection[str]) -> str:
        """With holes for what differs from job to job. Faults are left for `expand` to find."""
        values = {key: hole(f"={key}") for key in (*variables, CLUSTER, PROC, STEP, ROW)}
        try:
            return self._expand(text, _Scope(self, text, values, "", is_quiet=True)).strip(BLANKS)
        except (InputError, NeedsValuesError):
            return hole("=")

    def is_defined(self, key: str) -> bool:
        self.mentioned.add(key)
        if key in self.definitions:
            return bool(self.definitions[key].text)
        return bool(self._built_in.get(key) or self._predefined(key))

    def spend(self, characters: int) -> None:
        self._budget -= characters
        if self._budget < 0:
            cause = f"the file expands to more than {limits.MAX_BODY_BYTES >> 20} MiB"
            raise InputError(cause, fix="split it, or move long values into files")

    def _with_old_value(self, key: str, text: str, depth: int) -> str:
        _check_depth(depth)
        old = self.definitions[key].text if key in self.definitions else self._built_in.get(key)
        pieces = []
        for piece in parse(text):
            if isinstance(piece, str):
                pieces.append(piece)
                continue
            body = self._with_old_value(key, piece.body, depth + 1)
            name, _, default = body.partition(":")
            if not piece.function and name.lower() == key:
                pieces.append(old or default)
            else:
                is_own = piece.function.startswith("F") and body.lower() == key
                pieces.append(f"${piece.function}({(old or '') if is_own else body})")
        return self._joined(pieces)

    def _expand(self, text: str, scope: "_Scope") -> str:
        if "$" not in text:
            return text
        _check_depth(len(scope.open))
        if (parsed := self._parsed.get(text)) is None:
            parsed = self._parsed[text] = parse(text)
        return self._joined([p if isinstance(p, str) else self._resolve(p, scope) for p in parsed])

    def _joined(self, pieces: list[str]) -> str:
        size = sum(map(len, pieces))
        if size > limits.MAX_JOB_BYTES:
            cause = f"the value expands to more than {limits.MAX_JOB_BYTES >> 20} MiB"
            raise InputError(cause, fix="look for macros that repeat one another")
        self.spend(size + _LOOK_UP_COST * len(pieces))
        return "".join(pieces)

    def _resolve(self, reference: Reference, scope: "_Scope") -> str:
        if reference.function not in ("", "ENV", "$"):
            scope.open.append("")  # A call takes as much of the stack as a macro.
            result = functions.call(*reference, scope)
            scope.open.pop()
            return result
        if reference.function == "$":  # It is left for the match.
            return f"$$({self._nested(reference.body, scope)})"
        written, colon, default = reference.body.partition(":")
        name = self._nested(written, scope)
        if not NAME.fullmatch("0".join(name.split(HOLE)[::2])):
            # Shell code such as $(date +%s) is not a macro.
            return f"${reference.function}({name}{colon}{self._nested(default, scope)})"
        without_holes(name)
        value = self._environ.get(name) if reference.function else self._value(name, scope)
        if reference.function and value is not None:
            return value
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
            return self._predefined(key)
        if key in scope.open:
            circle = " -> ".join([*filter(None, scope.open[scope.open.index(key) :]), key])
            raise InputError(f"macros refer to each other: {circle}", fix="give one a plain value")
        scope.open.append(key)
        draws = scope.draws
        try:
            value = self._expand(text, scope)
        except InputError as error:
            raise error.at(error.where or (definition.where if definition else "")) from None
        scope.open.pop()
        if scope.draws == draws:
            scope.known[key] = value
        return value

    def _predefined(self, key: str) -> str | None:
        if key in _PLATFORM and key not in self._literals:
            from qyard.host.identity import describe_platform

            facts = {name.lower(): str(value) for name, value in describe_platform().items()}
            self._literals |= {name: facts.get(name, "") for name in _PLATFORM}
        if key == "node" and (universe := self.definitions.get("universe")):
            return hole(MEMBER) if universe.text.lower() == "parallel" else None
        return self._literals.get(key)

    def _undefined(self, function: str, name: str, scope: "_Scope") -> str:
        if function:
            if scope.where:
                message = f"$ENV({name}) is not set, and gives UNDEFINED"
                self._warnings.setdefault(message, scope.where)
            return "UNDEFINED"
        if scope.is_quiet:
            return ""
        message = f"$({name}) is not defined, and gives nothing"
        if len(self._warnings) < 100:  # Suggestions are slow, and only the first are shown.
            known = [*_BUILT_IN, *list(self.definitions)[:200], *scope.values]
            hint = suggestion(name, [word for word in known if not word.startswith(".")])
            message += f"; {hint}" * bool(hint)
            self.spend(_LOOK_UP_COST * len(known))
        self._warnings.setdefault(message, scope.where)
        return ""


@dataclass
class _Scope:
    """One text's expansion. To the functions in it, this is their `Site`."""

    macros: Macros
    text: str
    values: Mapping[str, str]
    where: str
    is_for_jobs: bool = True
    is_quiet: bool = False  # About macros that are not defined.
    # Each macro is expanded once, unless it is random, so that repeats cannot multiply the work.
    known: dict[str, str] = field(default_factory=dict)
    open: list[str] = field(default_factory=list)
    draws: int = 0

    def macro(self, name: str) -> str | None:
        return self.macros._value(name, self) if NAME.fullmatch(name) else None

    def expand(self, text: str) -> str:
        return self.macros._nested(text, self)

    def spend(self, characters: int) -> None:
        self.macros.spend(characters)

    def directory(self) -> str:
        definitions = self.macros.definitions
        for key in _DIRECTORIES:
            is_own = key in self.open or (key in definitions and definitions[key].text is self.text)
            if not is_own and self.is_for_jobs and (path := self.macro(key)):
                return os.path.join(self.macros.cwd, path)
        return self.macros.cwd

    def vary(self) -> None:
        self.draws += 1
        if self.is_for_jobs:
            without_holes(self.values.get(PROC, ""))


def _never_empty(value: str) -> bool:
    pieces = value.split(HOLE)
    return any(pieces[::2]) or bool(variables_in(value) & {"cluster", "proc", "step", MEMBER})


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"macros are nested more than {MAX_DEPTH} deep", fix="use fewer levels")
