"""The macro functions, such as $INT() and $Fnx()."""

import math
import random
import re
from collections.abc import Callable
from typing import Protocol

from qyard import classad
from qyard.formats.condor.language import file_names
from qyard.formats.condor.language.holes import HOLE, has_item, hole, readable, without_holes
from qyard.formats.condor.language.references import split_body
from qyard.formats.decoding import BLANKS, shown
from qyard.model.errors import InputError
from qyard.model.text import MAX_FACTOR, derived

_SUM = re.compile(r"([-+]?[0-9]{1,18})(?: *([-+]) *([0-9]{1,18}))?")
_FORMAT = re.compile(
    r"((?>(?:[^%]++|%%)*))%([-+ #0]{0,5}+)([0-9]{0,3})(\.[0-9]{0,3})?(?:ll?|h|L)?([a-zA-Z])"
    r"((?>(?:[^%]++|%%)*))"
)
_CONVERSIONS = {"INT": "diuoxXc", "REAL": "eEfFgG", "STRING": "s"}
# One of the job's numbers, once, in a sum of products.
_LINEAR = re.compile(
    r"([-+*()0-9 \t]*)(?<![0-9])\0(cluster|proc|step|member)\0(?![0-9])([-+*()0-9 \t]*)"
)
_PARSING_COST = 64  # For each character, in the units of `Site.spend`.


class Site(Protocol):
    """The place at which a function is called."""

    def macro(self, name: str) -> str | None: ...
    def expand(self, text: str) -> str: ...
    def spend(self, characters: int) -> None: ...
    def directory(self) -> str: ...
    def vary(self) -> None:
        """Says that each job is to get a value of its own."""


def call(function: str, body: str, site: Site) -> str:
    if function.startswith("F"):
        return _file_name(function[1:].lower(), body, site)
    try:
        return _FUNCTIONS[function](split_body(body), site)
    except _UsageError as error:
        cause = f"in {shown(f'${function}({body})')}, {error}"
        raise InputError(cause, fix=f"write ${function}({_USAGES[function]})") from None


class _UsageError(Exception):
    pass


def _operand(written: str, site: Site) -> str:
    """The value of the macro of that name, or else the text itself."""
    value = site.macro(name := written.strip(BLANKS))
    return site.expand(name) if value is None else value


def _evaluated(text: str, site: Site) -> object:
    """None for what is not an expression."""
    site.spend(_PARSING_COST * (len(without_holes(text)) + 1))
    try:
        expression = classad.parse_expr(classad.with_plain_backslashes(text))
    except classad.ParseError:
        return None
    if expression.reads_clock and "random" in text.lower():
        site.vary()
    return classad.evaluate(expression)


def _number(text: str, site: Site) -> int | float:
    if plain := _SUM.fullmatch(text):  # Usual for each item, and the parser is slow.
        return int(plain[1]) + (int(plain[2] + plain[3]) if plain[2] else 0)
    value = _evaluated(text, site)
    if not isinstance(value, (int, float)) or not math.isfinite(value):
        raise _UsageError(f"{shown(text)} is not a number")
    return value


def _integer(written: str, site: Site) -> int:
    return int(_number(_operand(written, site), site))


def _format(function: str, arguments: list[str], default: str, site: Site) -> tuple[str, ...]:
    """The text before, flags, width, precision, conversion, and the text after."""
    written = ",".join(arguments[1:]) if len(arguments) > 1 else default
    match = _FORMAT.fullmatch(written := site.expand(written))
    if has_item(written) or not match:
        without_holes(written)
    if not match or match[5] not in _CONVERSIONS[function]:
        raise _UsageError(f"{shown(readable(written))} is not a format for it")
    return tuple(piece.replace("%%", "%") for piece in match.groups(""))


def _int(arguments: list[str], site: Site) -> str:
    before, flags, width, precision, conversion, after = _format("INT", arguments, "%d", site)
    text = _operand(arguments[0], site)
    is_padded = (flags == "0" or not flags + width) and not precision and conversion in "di"
    if is_padded and HOLE in text and (later := _left_to_the_pool(text, int(width or 0), site)):
        return before + later + after
    value = max(-(1 << 63), min(int(_number(text, site)), (1 << 63) - 1))
    if conversion == "c":
        if not 32 <= value < 127:
            raise _UsageError(f"{value} is not the code of a character")
        precision = ""
    if conversion in "uoxX":
        value %= 1 << 32
    flags = flags.replace("0", "") if precision else flags  # As in C.
    return before + (f"%{flags}{width}{precision}{conversion}" % value).replace("0o", "0") + after


def _left_to_the_pool(text: str, width: int, site: Site) -> str | None:
    """A hole for $INT() of the likes of $(Process) + 1, so that a large queue stays one part."""
    if not (linear := _LINEAR.fullmatch(text)):
        return None
    offset, at_one = (_evaluated(f"{linear[1]}{x}{linear[3]}", site) for x in (0, 1))
    if not (isinstance(offset, int) and isinstance(at_one, int)):
        return None
    is_small = max(abs(offset), abs(at_one - offset)) < MAX_FACTOR and width < 100
    return hole(derived(linear[2], at_one - offset, offset, width)) if is_small else None


def _real(arguments: list[str], site: Site) -> str:
    before, *specification, after = _format("REAL", arguments, "%.16G", site)
    value = float(_number(_operand(arguments[0], site), site))
    text = before + ("%" + "".join(specification)) % value + after
    return text + ".0" * (len(arguments) > 1 and "." not in text)


def _string(arguments: list[str], site: Site) -> str:
    before, *specification, after = _format("STRING", arguments, "%s", site)
    value = _evaluated(text := _operand(arguments[0], site), site)
    text = _text(value) if isinstance(value, str) else text
    return before + ("%" + "".join(specification)) % text + after


def _eval(arguments: list[str], site: Site) -> str:
    value = _evaluated(text := _operand(",".join(arguments), site), site)
    if value is None:
        return text
    if isinstance(value, float) and value and math.isfinite(value):
        return f"{value:.15E}"
    return _text(value) if isinstance(value, str) else classad.unparse(value)


def _text(value: str) -> str:
    return value.partition(HOLE)[0]  # A string ends at a NUL, as in C.


def _substr(arguments: list[str], site: Site) -> str:
    if len(arguments) not in (2, 3):
        raise _UsageError("the start is missing" if len(arguments) < 2 else "there is too much")
    start, *length = (_integer(argument, site) for argument in arguments[1:])
    whole = site.expand(f"$({name})" if "$" not in (name := arguments[0].strip(BLANKS)) else name)
    rest = without_holes(whole)[start:]
    return rest[: length[0]] if length else rest


def _list(arguments: list[str], site: Site, separator: str) -> list[str] | None:
    """The arguments themselves, or the words of the macro that the only one names."""
    if len(arguments) > 1:
        return [site.expand(argument.strip(BLANKS)) for argument in arguments]
    name = arguments[0].strip(BLANKS)
    text = site.expand(name) if "$" in name else site.macro(name)
    if text is None:
        return None
    site.spend(len(text))
    words = re.split(separator, without_holes(text) if has_item(text) else text)
    return [word.strip(BLANKS + "\n") for word in words]


def _choice(arguments: list[str], site: Site) -> str:
    if len(arguments) < 2 or (choices := _list(arguments[1:], site, ",")) is None:
        raise _UsageError("there is no such list")
    if not 0 <= (index := _integer(arguments[0], site)) < len(choices):
        raise _UsageError(f"the index {index} is not from 0 to {len(choices) - 1}")
    return choices[index]


def _random_choice(arguments: list[str], site: Site) -> str:
    listed = _list(arguments, site, r"[,\s]")
    if not (choices := [*filter(None, [arguments[0].strip(BLANKS)] if listed is None else listed)]):
        raise _UsageError("the list is empty")
    site.vary()
    return random.choice(choices)


def _random_integer(arguments: list[str], site: Site) -> str:
    low, *rest = (_integer(argument, site) for argument in arguments)
    if len(rest) not in (1, 2) or rest[0] < low or (step := [*rest, 1][1]) < 1:
        raise _UsageError("there is no number to draw")
    site.vary()
    return str(random.randrange(low, rest[0] + 1, step))


def _file_name(letters: str, written: str, site: Site, suffix: str | None = None) -> str:
    text = _operand(written, site)
    directory = site.directory() if "f" in letters else ""
    if suffix or has_item(text + directory):  # A job's number holds no slash, dot or quote.
        without_holes(text + directory + (suffix or ""))
    return file_names.pick(letters, text, directory, suffix)


def _basename(arguments: list[str], site: Site) -> str:
    if len(arguments) == 1:
        return _file_name("nx", arguments[0], site)
    suffix = site.expand(arguments[-1].strip(BLANKS))
    return _file_name("nx", ",".join(arguments[:-1]), site, suffix)


_FUNCTIONS: dict[str, Callable[[list[str], Site], str]] = {
    "INT": _int,
    "REAL": _real,
    "STRING": _string,
    "EVAL": _eval,
    "SUBSTR": _substr,
    "CHOICE": _choice,
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "BASENAME": _basename,
    "DIRNAME": lambda arguments, site: _file_name("p", ",".join(arguments), site),
}
_USAGES = {
    "INT": "NAME) or $INT(NAME,%04d",
    "REAL": "NAME) or $REAL(NAME,%.2f",
    "STRING": "NAME) or $STRING(NAME,%10s",
    "SUBSTR": "NAME,START) or $SUBSTR(NAME,START,LENGTH",
    "CHOICE": "INDEX,LIST_NAME) or $CHOICE(INDEX,a,b,c",
    "RANDOM_CHOICE": "LIST_NAME) or $RANDOM_CHOICE(a,b,c",
    "RANDOM_INTEGER": "MIN,MAX) or $RANDOM_INTEGER(MIN,MAX,STEP",
}
