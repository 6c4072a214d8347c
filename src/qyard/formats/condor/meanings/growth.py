"""The commands that give a job more memory after it has run out, worked out into sizes."""

import math
import re
from collections.abc import Mapping

from qyard import classad
from qyard.formats.decoding import shown
from qyard.model import limits
from qyard.model.errors import InputError
from qyard.model.units import MIB, parse_size

_SIZE = re.compile(r"\s*([0-9.]+\s*[A-DF-Za-df-z]*)\s*(?:,|\Z)")
# A job that ran out had used what it asked for, so both are known at submit.
_KNOWN = ("requestmemory", "memoryusage")

Steps = tuple[int | str, ...]  # Sizes in MiB. The last may be an expression instead.


def split_sizes(text: str) -> tuple[list[int], str]:
    """The sizes with which a list begins, and the rest of it."""
    sizes, place = list[int](), 0
    while len(sizes) <= limits.MAX_MEMORY_RETRIES and (match := _SIZE.match(text, place)):
        sizes.append(parse_size(match[1], unit=MIB))
        place = match.end()
    return sizes, text[place:].strip()


def read_steps(text: str, name: str) -> Steps:
    sizes, rest = split_sizes(text)
    if len(sizes) > limits.MAX_MEMORY_RETRIES:
        raise _too_many(name)
    if 0 in sizes or sizes != sorted(set(sizes)):
        raise InputError(f"the sizes of {name} must rise", fix="write, for example, 2G, 4G, 8G")
    if not rest:
        return tuple(sizes)
    fix = "write sizes such as 2G, 4G, or an expression such as RequestMemory * 2"
    try:
        unknown = set(classad.parse_expr(rest).references).difference(_KNOWN)
    except classad.ParseError:
        raise InputError(f"{shown(rest)} in {name} is not a size", fix=fix) from None
    if unknown:
        cause = f"{name} reads {min(unknown)}; it can read only RequestMemory and MemoryUsage"
        raise InputError(cause, fix=fix)
    return (*sizes, rest)


def retry_sizes(first: int, settings: Mapping[str, tuple[Steps, str]]) -> tuple[int, ...]:
    """From the first request, and the steps and place of "list", "max" and "increase"."""
    kind = next(kind for kind in ("list", "increase", "max") if kind in settings)
    steps, where = settings[kind]
    try:
        if kind != "increase":
            sizes = [first]
            for step in steps:
                sizes.append(_size(step, sizes[-1]))
            if sizes[1:] != sorted(set(sizes[1:])):
                raise InputError("the sizes to retry with must rise", fix="correct the last one")
            return tuple(sizes[1:])
        ceiling = _size(settings["max"][0][-1], first) if "max" in settings else None
        return _climb(first, steps, ceiling)
    except InputError as error:
        raise error.at(where) from None


def _climb(first: int, steps: Steps, ceiling: int | None) -> tuple[int, ...]:
    """Without a ceiling there is one retry."""
    name, step, sizes = "retry_request_memory_increase", steps[0], [first]
    if not first:
        raise InputError(f"{name} has no request to start from", fix="add request_memory = SIZE")
    if steps[1:]:
        raise InputError(f"{name} takes one size", fix="give a list to retry_request_memory")
    if isinstance(step, str) and not classad.parse_expr(step).references:
        step = _size(step, first)
    while not sizes[1:] or sizes[-1] < (ceiling or 0):
        size = sizes[-1] + step if isinstance(step, int) else _size(step, sizes[-1])
        if size <= sizes[-1]:
            fix = "write a size to add, or an expression such as RequestMemory * 2"
            raise InputError(f"{name} does not increase {sizes[-1]:,} MiB", fix=fix)
        if len(sizes) > limits.MAX_MEMORY_RETRIES:
            raise _too_many(name)
        sizes.append(min(size, ceiling or size))
    return tuple(sizes[1:])


def _size(step: int | str, before: int) -> int:
    value: object = step
    if isinstance(step, str):
        value = classad.evaluate(
            classad.parse_expr(step), classad.Ad(dict.fromkeys(_KNOWN, before))
        )
    if isinstance(value, int | float) and value is not True and 0 < value <= limits.MAX_REQUEST:
        return math.ceil(value)
    cause = f"{shown(str(step))} is no size for a job that had {before:,} MiB"
    raise InputError(cause, fix="check it, and that request_memory is set")


def _too_many(name: str) -> InputError:
    cause = f"{name} makes more than {limits.MAX_MEMORY_RETRIES} retries"
    return InputError(cause, fix="take larger steps")
