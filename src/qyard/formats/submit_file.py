"""Reads an HTCondor submit file into the parts of a submission."""

import dataclasses
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from qyard.formats.condor import commands
from qyard.formats.condor.catalogue import SUPPORTED
from qyard.formats.condor.expansion import Expansion
from qyard.formats.condor.language.macros import Macros
from qyard.formats.condor.language.queue import Queue, read_queue
from qyard.formats.condor.language.reading import Reader
from qyard.formats.condor.language.sources import Sources
from qyard.formats.condor.language.statements import Assignment, QueueStatement, parse_assignment
from qyard.formats.condor.meanings.settings import Context
from qyard.formats.decoding import (
    CURLY_QUOTE,
    decode,
    display_name,
    listed_warnings,
    read_bytes,
    shown,
)
from qyard.formats.kinds import is_program, kind_of
from qyard.model import limits
from qyard.model.errors import InputError
from qyard.model.spec import Part
from qyard.model.text import Text

_COMMAND_LINE, _APPENDED, _OFFERED = "command line", "-append", "the DAG"
_PATHS = ("executable", "cwd", "stdin", "stdout", "stderr", "log")
_OTHER_KINDS = {"slurm": "a #SBATCH script", "pbs": "a #PBS script", "script": "a script"}


@dataclasses.dataclass(frozen=True)
class SubmitFile:
    parts: tuple[Part, ...]
    warnings: tuple[str, ...]
    # By field, where it is set, if that is on one line only.
    places: dict[str, str] = dataclasses.field(compare=False)


def read_submit_file(
    path: str,
    assignments: Sequence[str] = (),
    *,
    cwd: str,
    environ: Mapping[str, str],
    appended: Sequence[str] = (),
    queue_line: str = "",
    data: bytes | None = None,
    node: str = "",
    offered: Sequence[str] = (),
) -> SubmitFile:
    """The jobs that condor_submit would queue if it ran in `cwd`. A `path` of "-" is stdin.

    `assignments` are NAME=VALUE lines that come before the file's own, and `appended` ones come
    before each queue statement. `queue_line` is for a file that has none. `data` is the file's
    content, if it has been read. For the `node` of a DAG those lines are its VARS, and a missing
    queue statement is taken as read. `offered` lines come first of all, and need not be used.
    """
    name, text = display_name(path), _read(path, cwd, data) + f"\n\n{queue_line}" * bool(queue_line)
    warnings: dict[str, str] = {}  # From message to place, so that each is said once.
    macros = Macros(name, os.path.abspath(cwd), environ, warnings)
    context = Context(os.path.abspath(cwd), environ, warnings)
    sources = Sources(context.cwd, environ, warnings)
    for word in offered:
        macros.define(_assignment(word, _OFFERED))
    for word in assignments:
        macros.define(_assignment(word, f"VARS {node}" if node else _COMMAND_LINE))

    queued, last_queue = _Queued(macros, context), ""
    pending: list[Assignment] = []
    queued_with: dict[str, Assignment] = {}
    places: dict[str, str] = {}
    end = f"{name}:" + str(text.rstrip().count("\n") + 1)
    statements = Reader(macros, sources, warnings).statements(text, name)
    for statement in _with_a_queue(statements, end) if node else statements:
        if isinstance(statement, Assignment):
            _define(statement, macros, warnings)
            pending.append(statement)
            if meaning := SUPPORTED.get(statement.key):
                field = meaning[1] if meaning == ("transfer", "inputs") else meaning[0]
                places[field] = "" if field in places else statement.where
            continue
        if last_queue and queue_line:
            raise InputError("the file has a queue statement, and so does -queue", where=last_queue)
        if appended:
            _append(appended, macros, f"VARS {node} APPEND" if node else _APPENDED)
        last_queue, pending = statement.where, []
        queued_with |= {key: one for key, one in macros.definitions.items() if one.text}
        macros.spend(len(macros.definitions))
        queued.add(read_queue(statement, macros, sources, warnings))

    if not last_queue:
        fix = "end the file with a line that says: queue"
        raise InputError("there is no queue statement", fix=fix, where=end)
    if not queued.parts:
        fix = "check the count, the items, and the directory that patterns are matched in"
        raise InputError("the file queues no jobs", fix=fix, where=last_queue)
    if pending:
        warnings["lines after the last queue statement have no effect"] = pending[0].where
    if len(queued.programs) > 1 and macros.mentioned & {"process", "procid"}:
        message = "a new executable does not start a new cluster, so $(Process) counts on"
        warnings[message] = list(queued.programs.values())[1]
    written = [one for one in queued_with.values() if one.where != _OFFERED]
    commands.report_unused(written, macros.mentioned, warnings)
    return SubmitFile(tuple(queued.parts), listed_warnings(warnings), {} if appended else places)


class _Queued:
    """The jobs of the queue statements so far."""

    def __init__(self, macros: Macros, context: Context) -> None:
        self._macros, self._context = macros, context
        self.parts: list[Part] = []
        self.programs: dict[Text, str] = {}  # With the place where each was first queued.
        self._count = 0
        self._members = (
            0  # To HTCondor, all that a file of the parallel universe queues is one job.
        )

    def add(self, queue: Queue) -> None:
        where = queue.where
        _within(self._count + queue.count, limits.MAX_JOBS, "jobs", where)
        if queue.count:
            for part in Expansion(queue, self._count, self._macros, self._context).parts():
                self.parts.append(part)
                if parallel := part.job.parallel:
                    self._members = max(self._members, parallel.members)
                self.programs.setdefault(part.job.argv[0], where)
                _within(len(self.parts), limits.MAX_PARTS, "runs of unlike jobs", where)
        self._count += queue.count
        if self._members and self._count > 1:
            fix = "queue once with a machine_count, and tell the members apart by $(Node)"
            if self._members > 1:
                cause = "a parallel job of several queued parts is not supported"
                raise InputError(cause, fix=fix, where=where)
            message = f"each of these jobs starts by itself; to start them together, {fix}"
            self._context.warnings[message] = where


def _with_a_queue(
    statements: Iterable[Assignment | QueueStatement], end: str
) -> Iterator[Assignment | QueueStatement]:
    has_one = False
    for statement in statements:
        has_one |= isinstance(statement, QueueStatement)
        yield statement
    if not has_one:
        yield QueueStatement("", None, end)


def _read(path: str, cwd: str, data: bytes | None) -> str:
    name, data = display_name(path), read_bytes(path, cwd=cwd) if data is None else data
    program = "./script" if path == "-" else path if "/" in path else f"./{path}"
    fix = f"to run it as a job, write: qs submit -- {shlex.quote(program)}"
    if is_program(data):
        raise InputError("this is a program, not a submit file", fix=fix, where=f"{name}:1")
    text = decode(data, name)
    kind = kind_of(text)
    if kind == "submit":
        return text
    if kind == "dag":
        fix = "use qs submit, condor_submit_dag or pool.submit_dag; in a DAG, SUBDAG EXTERNAL"
        raise InputError("this is a DAG, not a submit file", fix=fix, where=f"{name}:1")
    if kind != "script":
        fix = f"write: qs submit {shlex.quote(path)}"
    raise InputError(f"this is {_OTHER_KINDS[kind]}, not a submit file", fix=fix, where=f"{name}:1")


def _assignment(word: str, where: str) -> Assignment:
    if "\0" in word or (assignment := parse_assignment(word, where)) is None:
        fix = "after a submit file, write only NAME=VALUE; options come before it"
        raise InputError(f"{shown(word)} is not NAME=VALUE", fix=fix, where=where)
    return assignment


def _append(lines: Sequence[str], macros: Macros, where: str) -> None:
    standing = {key for key, one in macros.definitions.items() if one.where == where}
    for assignment in (_assignment(line, where) for line in lines):
        if assignment.key not in standing:  # One that extends a value does so once.
            macros.define(assignment)


def _define(assignment: Assignment, macros: Macros, warnings: dict[str, str]) -> None:
    old = macros.definitions.get(assignment.key)
    extends = assignment.joint or f"$({assignment.key}" in assignment.text.lower()
    if old and old.where == _COMMAND_LINE and not extends and old.text != assignment.text:
        name = assignment.name
        advice = f"to give only a default, write {name} = $({name}:DEFAULT)"
        warnings[f"this replaces the command line's {name}; {advice}"] = assignment.where
    if not assignment.text.isascii() and re.search(CURLY_QUOTE, assignment.text):
        message = (
            f"the curly quotes in {assignment.name} are ordinary characters, and quote nothing"
        )
        warnings.setdefault(message, assignment.where)
    _warn_of_literal_marks(assignment, warnings)
    macros.define(assignment)


def _warn_of_literal_marks(assignment: Assignment, warnings: dict[str, str]) -> None:
    """They mean something in a shell, and here become part of a file's name or an argument."""
    field, name, text = SUPPORTED.get(assignment.key, ("",))[0], assignment.name, assignment.text
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
    if field in _PATHS and is_quoted:
        message = f"the quotes in {name} are part of the path; spaces need none"
        warnings.setdefault(message, assignment.where)
    elif field in (*_PATHS, "arguments") and not is_quoted and re.search(r"\s#\s", text):
        message = f"what follows # is part of {name}; a comment needs a line of its own"
        warnings.setdefault(message, assignment.where)


def _within(count: int, limit: int, what: str, where: str) -> None:
    if count > limit:
        cause = f"the file makes more than {limit:,} {what}"
        raise InputError(cause, fix="split it into several submissions", where=where)
