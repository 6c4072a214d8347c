"""What each supported command means, once its macros are expanded."""

import fnmatch
import math
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qyard import classad
from qyard.formats.condor.language.holes import HOLE, NUMBER_HOLE, hole, readable, without_holes
from qyard.formats.condor.language.words import BOOLEANS, split_arguments, split_environment
from qyard.formats.condor.meanings.growth import read_steps, split_sizes
from qyard.formats.condor.meanings.matched import read_with_references
from qyard.formats.condor.meanings.policy import read_word
from qyard.formats.condor.meanings.requests import is_formula
from qyard.formats.condor.meanings.transfers import (
    read_choice,
    split_files,
    split_inputs,
    split_remaps,
)
from qyard.formats.condor.meanings.wishes import read_wish
from qyard.formats.decoding import shown, slip_in
from qyard.model import limits
from qyard.model.errors import InputError, suggestion
from qyard.model.images import is_reference
from qyard.model.job_ad import RESERVED
from qyard.model.resources import GPUS
from qyard.model.text import MATCHED
from qyard.model.units import KIB, MIB, SUSPICIOUS_MIB, parse_size
from qyard.model.urls import check_image_url, refuse_url
from qyard.model.validation import check_attribute_name

RESOURCES = ("cpus", "memory", "disk", "gpus")
WITH_IMAGE = ("container", "docker")  # Universes.

ON_SUBMIT_HOST = {"local": "local", "12": "local", "scheduler": "scheduler", "7": "scheduler"}
_LITERAL = re.compile(r'"[^"\\\n]{0,9999}"|[1-9][0-9]{0,17}')
_SIZE_UNITS = {"memory": MIB, "disk": KIB}


@dataclass(frozen=True)
class Context:
    cwd: str
    environ: Mapping[str, str]
    warnings: dict[str, str]


class Command(NamedTuple):
    """A command that is in force at a queue statement."""

    field: str  # A key of READERS.
    detail: str  # Which request or attribute.
    name: str  # As it was written.
    text: str
    where: str


# What jobs must share to be in one part, and the texts in which they may differ.
Setting = tuple[Any, Sequence[str]]
UNSET: Setting = (None, ())


def read_setting(command: Command, text: str, context: Context) -> Setting:
    """An empty value is the same as leaving the command out, but for an attribute."""
    if not text and command.field not in ("executable", "attribute"):
        return UNSET
    reader = READERS[command.field]
    if MATCHED in text:
        return read_with_references(
            command.field, command.name, text, lambda rest: reader(command, rest, context)
        )
    return reader(command, text, context)


def whole_number(text: str, what: str, low: int, high: int, *, round_up: bool = False) -> int:
    plain = re.fullmatch(r"-?[0-9]{1,30}", text)
    value = int(text) if plain else _constant(text, what)
    if isinstance(value, float) and math.isfinite(value) and (round_up or value.is_integer()):
        value = math.ceil(value)
    if type(value) is not int or not low <= value <= high:
        cause = f"{what} must be a whole number from {low:,} to {high:,}, not {shown(text)}"
        raise InputError(cause, fix=slip_in(text) or f"write, for example, {max(low, 2)}")
    return value


def boolean(text: str, what: str) -> bool:
    value = BOOLEANS[text.lower()] if text.lower() in BOOLEANS else _constant(text, what)
    if not isinstance(value, int):
        fix = slip_in(text) or f"write {what} = true"
        raise InputError(f"{what} must be true or false, not {shown(text)}", fix=fix)
    return bool(value)


def _constant(text: str, what: str) -> object:
    try:
        expression = classad.parse_expr(classad.with_plain_backslashes(without_holes(text)))
    except classad.ParseError:
        return None
    if expression.references and not text.isidentifier():
        cause = f"{what} reads {min(expression.references)}; only constants are supported there"
        raise InputError(cause, fix="write a plain value")
    return classad.evaluate(expression)


def resource_hint(resource: str) -> str:
    """For a custom resource whose name is close to a usual one."""
    if resource in RESOURCES:
        return ""
    return suggestion(resource, RESOURCES).replace("mean ", "mean request_")


def _absolute(path: str, cwd: str) -> str:
    joined = posixpath.join(cwd, path)
    # ".." cannot be removed without knowing which directories are links.
    return joined if ".." in path else posixpath.normpath(joined)


def _executable(command: Command, text: str, context: Context) -> Setting:
    if not text:
        raise InputError("the executable is empty", fix="write executable = PATH")
    if command.detail == "shell":
        return None, ["/bin/sh", "-c", text]
    refuse_url(readable(text), command.name)
    if command.detail == "in place":  # transfer_executable = false: relative to initialdir.
        return None, [text if "/" in text else f"./{text}"]
    return None, [_absolute(text, context.cwd)]


def _environment(command: Command, text: str, context: Context) -> Setting:
    variables = split_environment(text)
    return tuple(map(without_holes, variables)), list(variables.values())


def _getenv(command: Command, text: str, context: Context) -> Setting:
    if without_holes(text).lower() in (*BOOLEANS, "0", "1"):
        return boolean(text, command.name), ()
    patterns = re.findall(r'[^\s,;"]+', text.lower())
    wanted = [pattern for pattern in patterns if pattern[0] != "!"] or ["*"]
    unwanted = [pattern[1:] for pattern in patterns if pattern[0] == "!"]

    def among(name: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in patterns)

    names = [name for name in context.environ if among(name, wanted) and not among(name, unwanted)]
    if not names:
        context.warnings.setdefault(f"getenv = {shown(text)} matches no variable", command.where)
    return tuple((name, context.environ[name]) for name in names), ()


def _request(command: Command, text: str, context: Context) -> Setting:
    resource = command.detail
    check_attribute_name(resource)
    if without_holes(text).lower() == "undefined":
        return UNSET
    if resource == GPUS and re.fullmatch(r"0?\.[0-9]{1,9}", text):
        return float(text), ()
    bare = re.match(r"([0-9]{1,9}(?:\.[0-9]{0,9})?)\s*(,|\Z)", text)
    if resource == "memory" and bare and 0 < float(bare[1]) < SUSPICIOUS_MIB:
        advice = "a comma begins the next size" if bare[2] else f"for gigabytes write {bare[1]}G"
        message = f"{command.name} = {readable(text)[:60]} means {math.ceil(float(bare[1]))} MiB"
        context.warnings.setdefault(f"{message}; {advice}", command.where)
    if resource == "memory" and "," in text and split_sizes(text)[0]:
        return read_steps(without_holes(text), command.name), ()  # The first, and then retries.
    if is_formula(text):
        return _expression(command, text, context)[1][0], ()
    unit = _SIZE_UNITS.get(resource)
    if unit and re.fullmatch(r"[0-9.]+\s*[A-DF-Za-df-z]*", text):
        text = str(parse_size(text, unit=unit))
    low = int(resource == "cpus")
    try:
        amount = whole_number(text, command.name, low, limits.MAX_REQUEST, round_up=bool(unit))
    except InputError as error:
        if not unit:
            raise InputError(error.cause, fix=resource_hint(resource) or error.fix) from None
        fix = slip_in(text) or "write, for example, 512M, 2G or 2 * 1024"
        raise InputError(error.cause.replace("whole number", "size"), fix=fix) from None
    return amount, ()


def _expression(command: Command, text: str, context: Context) -> Setting:
    text = classad.with_plain_backslashes(text)
    sample = NUMBER_HOLE.sub("1", text) if HOLE in text else text
    if _LITERAL.fullmatch(sample):  # The usual value for each item, and the parser is slow.
        return None, [text]
    try:
        unknown = classad.parse_expr(sample).unknown_functions
    except classad.ParseError as error:
        fix = slip_in(text) or "put text in double quotes, and compare with =="
        raise InputError(f"{command.name} is not a ClassAd expression: {error}", fix=fix) from None
    if unknown:
        cause = f"{command.name} calls {min(unknown)}(), which qyard does not have"
        raise InputError(cause, fix="check the function's spelling")
    return None, [text]


def _attribute(command: Command, text: str, context: Context) -> Setting:
    check_attribute_name(command.detail)
    if command.detail.lower() in RESERVED:
        fix = "use the command that sets it, or choose another name"
        raise InputError(f"the attribute {command.detail} is set by the pool", fix=fix)
    return _expression(command, text or "undefined", context)


def _batch_name(command: Command, text: str, context: Context) -> Setting:
    if hole("cluster") in text:
        message = f"$(Cluster) is left out of {command.name}: a name is chosen before the number"
        context.warnings.setdefault(message, command.where)
    name = without_holes(text.replace(hole("cluster"), ""))
    if len(name) > limits.MAX_NAME_CHARS:
        cause = f"{command.name} is longer than {limits.MAX_NAME_CHARS:,} characters"
        raise InputError(cause, fix="shorten it")
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name, ()


def _universe(command: Command, text: str, context: Context) -> Setting:
    if universe := ON_SUBMIT_HOST.get(without_holes(text).lower()):
        return universe, ()
    if without_holes(text).lower() not in ("vanilla", "5", "parallel", *WITH_IMAGE):
        fix = slip_in(text) or "write universe = vanilla, if it can run as a plain process"
        raise InputError(f"the universe {shown(text)} is not supported", fix=fix)
    return UNSET


def _image(command: Command, text: str, context: Context) -> Setting:
    if not (image := text.strip('"')):
        return UNSET
    check_image_url(readable(image))
    is_bare = "docker" in command.name.lower() and not is_reference(image)
    return None, [f"docker://{image}" if is_bare else image]


def _wish(command: Command, text: str, context: Context) -> Setting:
    if command.detail == "nice":
        return boolean(text, command.name), ()
    return read_wish(command.detail, command.name, without_holes(text)), ()


def _path(command: Command, text: str, context: Context) -> Setting:
    refuse_url(readable(text), command.name)
    return None, [text]


_Reader = Callable[[Command, str, Context], Setting]


def _number(low: int, high: int) -> _Reader:
    return lambda command, text, _: (whole_number(text, command.name, low, high), ())


def _transfer(command: Command, text: str, context: Context) -> Setting:
    match command.detail:
        case "sandbox" | "output_on":
            return read_choice(command.detail, command.name, without_holes(text)), ()
        case "inputs":
            return True, split_inputs(text)
        case "outputs" | "checkpoint_files":
            return True, split_files(text)
        case "remaps":
            return True, split_remaps(text)
        case "checkpoint_exit_code":
            return whole_number(text, command.name, 0, 255), ()
    return boolean(text, command.name), ()


READERS: dict[str, _Reader] = {
    "universe": _universe,
    "executable": _executable,
    "arguments": lambda _, text, context: (None, split_arguments(text)),
    "cwd": lambda _, text, context: (None, [_absolute(text, context.cwd)]),
    "image": _image,
    "stdin": _path,
    "stdout": _path,
    "stderr": _path,
    "log": _path,
    **dict.fromkeys(("log_notes", "log_user_notes"), lambda _, text, context: (None, [text])),
    "environment": _environment,
    "getenv": _getenv,
    "request": _request,
    "requirements": _expression,
    "rank": _expression,
    "attribute": _attribute,
    "priority": _number(-(1 << 31), (1 << 31) - 1),
    "members": _number(1, limits.MAX_MEMBERS),
    "retries": _number(0, limits.MAX_RETRIES),
    "growth": lambda command, text, _: (read_steps(without_holes(text), command.name), ()),
    "hold": lambda command, text, _: (boolean(text, command.name), ()),
    "name": _batch_name,
    "transfer": _transfer,
    "policy expression": _expression,
    "policy number": _number(0, limits.MAX_TIME_S),
    "policy word": lambda command, text, _: (read_word(command.detail, without_holes(text)), ()),
    "wish": _wish,
}
