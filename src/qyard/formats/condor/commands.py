"""The commands that are in force at a queue statement, and the lines that had no effect."""

import os
from collections.abc import Callable, Collection

from qyard.formats.condor.catalogue import (
    PRECEDENCE,
    SUGGESTED,
    SUPPORTED,
    command_behind,
    is_command,
    is_ignored,
    refusal,
)
from qyard.formats.condor.language.holes import HOLE
from qyard.formats.condor.language.macros import Macros
from qyard.formats.condor.language.statements import Assignment
from qyard.formats.condor.meanings import wishes
from qyard.formats.condor.meanings.settings import (
    ON_SUBMIT_HOST,
    WITH_IMAGE,
    Command,
    boolean,
    resource_hint,
)
from qyard.model.errors import InputError, suggestion

_ENTRY_POINT = "/.singularity.d/runscript"  # Where Apptainer keeps an image's own command.
_SYSTEM_DIRECTORIES = ("/bin/", "/sbin/", "/usr/", "/opt/", "/cvmfs/")

_COUNTS = ("machine_count", "machinecount", "node_count", "nodecount")
_ABOUT_MOVING = [
    ("transfer", detail)
    for detail in ("inputs", "outputs", "remaps", "checkpoint_exit_code", "checkpoint_files")
]

_Chosen = dict[tuple[str, str], Assignment]  # By field and detail.
_Peek = Callable[[Assignment], str]  # Its value, with holes for what differs from job to job.


def in_force(
    macros: Macros, variables: Collection[str], where: str, warnings: dict[str, str]
) -> list[Command]:
    """The supported commands at a queue statement, whose variables can be commands too."""
    definitions = macros.definitions | {
        key: Assignment(key, key, f"$({key})", where) for key in variables
    }
    macros.spend(16 * len(definitions))

    def peek(definition: Assignment) -> str:
        return macros.peek(definition.text, variables)

    chosen: _Chosen = {}
    for key, definition in definitions.items():
        if not definition.text and not key.startswith("my."):
            continue
        _check_allowed(definition, peek)
        if key in variables and is_ignored(key, is_used_as_macro=key in macros.mentioned):
            warnings.setdefault(f"ignored as a command: {key}", where)
        if (meaning := _meaning(definition)) is None:
            continue
        if rival := chosen.get(meaning):
            winner, loser = sorted((rival, definition), key=lambda one: PRECEDENCE[one.key])
            if loser.key not in macros.mentioned:
                message = f"{loser.name} is ignored, because {winner.name} is set"
                warnings.setdefault(message, loser.where)
            chosen[meaning] = winner
        else:
            chosen[meaning] = definition
    for lesser in (("growth", "increase"), ("growth", "max")):
        if lesser in chosen and (listed := chosen.get(("growth", "list"))):
            message = f"{chosen[lesser].name} is ignored, because {listed.name} is set"
            warnings.setdefault(message, chosen[lesser].where)
    if ("request", "gpus") not in chosen:
        for idle in (chosen[key] for key in wishes.ABOUT_GPUS if key in chosen):
            warnings.setdefault(f"{idle.name} has no effect without request_gpus", idle.where)
    _settle_parallel(chosen, definitions, peek)
    if (universe := chosen.get(("universe", ""))) and peek(universe).lower() in ON_SUBMIT_HOST:
        for idle in (chosen[key] for key in _ABOUT_MOVING if key in chosen):
            warnings.setdefault(f"{idle.name} is ignored: this universe runs in place", idle.where)
    if shell := chosen.pop(("shell", ""), None):
        for idle in filter(None, (chosen.pop((f, ""), None) for f in ("executable", "arguments"))):
            warnings.setdefault(f"{idle.name} is ignored, because shell is set", idle.where)
        chosen["executable", "shell"] = shell
        chosen["transfer", "program"] = _stays(shell)
    _settle_container(chosen, peek)
    if not shell:
        _settle_program(chosen, definitions, where, peek)
    return [Command(*meaning, one.name, one.text, one.where) for meaning, one in chosen.items()]


def _settle_program(
    chosen: _Chosen, definitions: dict[str, Assignment], where: str, peek: _Peek
) -> None:
    if ("executable", "") not in chosen:
        unused = [one.name for key, one in definitions.items() if not is_command(key)]
        close = [name for name in unused[:200] if suggestion(name, ["executable"])]
        fix = f"did you mean executable, not {close[0]}?" if close else "add executable = PATH"
        raise InputError("no executable is set before queue", fix=fix, where=where)
    travels = chosen.get(("transfer", "program"))
    if not travels or not (text := peek(travels)) or HOLE in text:
        return
    try:
        if not boolean(text, travels.name):
            chosen["executable", "in place"] = chosen.pop(("executable", ""))
    except InputError as error:
        raise error.at(travels.where) from None


def _settle_container(chosen: _Chosen, peek: _Peek) -> None:
    """The image has a program that is not named, or whose absolute path is not the user's own."""
    if (image := chosen.get(("image", ""))) is None:
        if (universe := chosen.get(("universe", ""))) and peek(universe).lower() in WITH_IMAGE:
            cause = f"the universe {peek(universe)} needs an image"
            raise InputError(cause, fix="add container_image = IMAGE", where=universe.where)
        return
    if ("executable", "shell") in chosen:
        return
    default = Assignment("executable", "executable", _ENTRY_POINT, image.where)
    path = peek(program := chosen.setdefault(("executable", ""), default))
    is_own = not path.startswith(_SYSTEM_DIRECTORIES) and (HOLE in path or os.path.isfile(path))
    if path.startswith("/") and not is_own:
        chosen.setdefault(("transfer", "program"), _stays(program))


def _stays(program: Assignment) -> Assignment:
    return Assignment("transfer_executable", "transfer_executable", "false", program.where)


def _settle_parallel(chosen: _Chosen, definitions: dict[str, Assignment], peek: _Peek) -> None:
    if not (universe := chosen.get(("universe", ""))) or peek(universe).lower() != "parallel":
        return
    counts = (definitions[key] for key in _COUNTS if key in definitions)
    one = Assignment("machine_count", "machine_count", "1", universe.where)
    chosen["members", ""] = next((count for count in counts if peek(count)), one)


def _meaning(definition: Assignment) -> tuple[str, str] | None:
    key = definition.key
    if key in SUPPORTED:
        return SUPPORTED[key]
    if key.startswith("my."):
        return "attribute", definition.name[1 if definition.name[0] == "+" else 3 :]
    if key.startswith("request_"):
        return "request", key.removeprefix("request_")
    return None


def _check_allowed(definition: Assignment, peek: _Peek) -> None:
    if (refused := refusal(definition.key)) and peek(definition).lower() not in ("", refused[1]):
        cause = f"{definition.name} is not supported"
        raise InputError(cause, fix=refused[0], where=definition.where)


def report_unused(
    definitions: Collection[Assignment], mentioned: Collection[str], warnings: dict[str, str]
) -> None:
    """Warns of every line that had no effect, and of custom resources that look like slips."""
    is_parallel = any(
        one.key == "universe" and one.text.lower() == "parallel" for one in definitions
    )
    idle = [
        one
        for one in definitions
        if is_ignored(one.key, is_used_as_macro=one.key in mentioned)
        and not (is_parallel and one.key in _COUNTS)
    ]
    if idle:
        warnings["ignored: " + ", ".join(one.name for one in idle[:100])] = idle[0].where
    for key, name, _, where, _ in definitions:
        may_suggest = len(warnings) < 100  # It is slow, and only the first are shown.
        if key.startswith("request_") and key not in SUPPORTED:
            if may_suggest and (hint := resource_hint(resource := key.removeprefix("request_"))):
                warnings[f"{name} asks for a custom resource named {resource}; {hint}"] = where
        elif (command := command_behind(key)) is not None:
            advice = f"; use the command {command}" * bool(command)
            warnings[f"{name} is only kept as an attribute, and has no effect{advice}"] = where
        elif not is_command(key) and key not in mentioned:
            hint = suggestion(name, SUGGESTED) if may_suggest else ""
            message = f"{name} is not a command, and nothing uses it" + f"; {hint}" * bool(hint)
            warnings[message] = where
