"""Text that differs from job to job, and bytes that are not UTF-8.

A `Text` is a plain string, or a tuple whose odd places name variables: `("out-", "proc", ".txt")`.
Nothing is ever escaped or parsed twice, so a value stays a value whatever it contains.
The variables are `cluster`, `proc`, `step`, `item`, `stem`, and `0`, `1`, ... for a part's columns;
and the `references` of a spec. One such as `proc*10+1:4` is worked out from a number, and padded
with zeros to that width. Scripts' file names have more: see `SCRIPT_VARIABLE`.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence

from qyard.model.task_numbers import task_number

Text = str | tuple[str, ...]

NAMED_VARIABLES = ("cluster", "proc", "step", "item", "stem")
MEMBER = "member"  # The rank in a parallel job. Away from its members it is the first one's.
MATCHED = "$$("  # How the name of a variable begins that the matched node fills in.
MAX_FACTOR = 10**9  # In a variable that is derived from a number.
# `task` is the job's task number, and `digit` its item's last. A width pads with zeros.
SCRIPT_VARIABLE = r"(cluster|task|item|digit|node|starts)(?::(10|[1-9]))?"
ONLY_ON_THE_NODE = {"node": "%N", "starts": "%r"}  # And how they are shown elsewhere.
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"  # For a job that brings no PATH of its own.

_DERIVED = r"(cluster|proc|step|member)\*(-?[0-9]{1,9})([-+][0-9]{1,9}):([0-9]{1,2})"

# JSON and MessagePack carry only valid Unicode, and Linux names are any bytes. A byte that is not
# UTF-8 travels as one of the last 128 code points; those code points travel as their bytes.
_STRAY_BASE = 0x10FF00
_NEEDS_ESCAPE = "[\udc80-\udcff\U0010ff80-\U0010ffff]"
_ESCAPED = "([\U0010ff80-\U0010ffff])"


def variables(
    cluster: int, proc: int, step: int, item: str | None, cells: Sequence[str]
) -> dict[str, str]:
    """One job's values for the variables of a `Text`."""
    values = {"cluster": str(cluster), "proc": str(proc), "step": str(step)}
    if item is not None:
        values["item"] = item
    for index, cell in enumerate(cells):
        values[str(index)] = cell
    return values


def fill(text: Text, values: Mapping[str, str]) -> str:
    if isinstance(text, str):
        return text
    pieces = list(text)
    for place in range(1, len(pieces), 2):
        name = pieces[place]
        if name in values:
            pieces[place] = values[name]
        elif "*" in name and (match := re.fullmatch(_DERIVED, name)):
            number = int(values.get(match[1], 0)) * int(match[2]) + int(match[3])
            pieces[place] = str(number).zfill(int(match[4]))
        elif not name.startswith(MATCHED):
            pieces[place] = _derived(name, values)
    return "".join(pieces)


def derived(number: str, factor: int, offset: int, width: int) -> str:
    return (
        number if (factor, offset, width) == (1, 0, 0) else f"{number}*{factor}{offset:+}:{width}"
    )


def source_of(variable: str) -> str:
    """The variable itself, or the one that it is derived from."""
    match = "*" in variable and re.fullmatch(_DERIVED, variable)
    return match[1] if match else variable


def outline(text: Text) -> str:
    """For people: the text with `{}` wherever it differs from job to job."""
    return text if isinstance(text, str) else "{}".join(text[::2])


def _derived(name: str, values: Mapping[str, str]) -> str:
    if name == "stem":
        return _stem(values["item"])
    if name == MEMBER:
        return "0"
    name, _, width = name.partition(":")
    if name == "task":
        value = str(task_number(int(values["cluster"]), int(values["proc"])))
    elif name == "digit":
        value = values["item"][-1:]
    else:
        value = values[name] if name in values else ONLY_ON_THE_NODE[name]
    return value.zfill(int(width or 0))


def _stem(item: str) -> str:
    return posixpath.splitext(posixpath.basename(item.rstrip("/")))[0]


def portable(text: str) -> str:
    """Text from the operating system, in a form that can be sent and stored."""
    if text.isascii():
        return text

    def escape(match: re.Match[str]) -> str:
        raw = match[0].encode("utf-8", "surrogateescape")
        return "".join(chr(_STRAY_BASE + byte) for byte in raw)

    return re.sub(_NEEDS_ESCAPE, escape, text)


def native(text: str) -> bytes:
    """The bytes that `portable` text stands for."""
    if text.isascii():
        return text.encode()
    return b"".join(
        bytes([ord(piece) - _STRAY_BASE]) if place % 2 else piece.encode()
        for place, piece in enumerate(re.split(_ESCAPED, text))
    )
