"""From `qs edit`'s ATTR=EXPR to changes."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from qyard.classad import evaluate, unparse
from qyard.model.changes import Changes, merge
from qyard.model.errors import InputError
from qyard.model.job_ad import RESERVED
from qyard.model.resources import GPUS, gpu_request
from qyard.model.units import KIB, MIB, parse_seconds, parse_size
from qyard.model.validation import check_attribute_name, checked_expression

_SIZE_UNITS = {"memory": MIB, "disk": KIB}
# By attribute: the field of `Changes`, and the kind of constant that it takes.
_SETTINGS: dict[str, tuple[str, type, str]] = {
    "jobprio": ("priority", int, "a whole number"),
    "maxretries": ("retries", int, "a whole number"),
    "jobmaxretries": ("retries", int, "a whole number"),
    "jobbatchname": ("name", str, "text in double quotes"),
    "preemptible": ("preemptible", bool, "true or false"),
    "exclusive": ("exclusive", bool, "true or false"),
}
_FIXED = RESERVED | {"environment", "getenv", "jobmaterializelimit", "jobmaterializemaxidle"}
_FIXED |= {"jobuniverse", "minhosts", "maxhosts"}


def with_attributes(changes: Changes | None, attributes: Mapping[str, str]) -> Changes:
    changes = changes or Changes()
    for name, text in attributes.items():
        changes = merge(changes, _change(name, text))
    return changes


def _change(name: str, text: str) -> Changes:
    name = re.sub(r"(?i)^(\+|MY\.)", "", name)  # As submit files write it.
    check_attribute_name(name)
    key = name.lower()
    if key in _FIXED:
        raise InputError(f"{name} cannot be edited", fix="cancel the job, and submit it again")
    if key in ("requirements", "rank"):
        return replace(Changes(), **{key: text})
    if key in _SETTINGS:
        field, kind, words = _SETTINGS[key]
        return replace(Changes(), **{field: _constant(name, text, words, kind)})
    if key == "allowedexecuteduration":
        if text.strip().lower() == "undefined":
            return Changes(time_limit_s=0)
        if re.fullmatch(r"[\d.: a-z-]*[a-z:][\d.: a-z-]*", text.lower()):
            return Changes(time_limit_s=parse_seconds(text))
        return Changes(time_limit_s=_constant(name, text, "a time", int, float))
    if key.startswith("request") and not re.match("Request(ed|er|or)", name):
        resource = key.removeprefix("request").removeprefix("_")
        if resource in ("cpus", GPUS, *_SIZE_UNITS) or (resource and _is_number(name, text)):
            return Changes(_request(name, resource, text))
    return Changes(attrs={name: text})


def _request(name: str, resource: str, text: str) -> dict[str, int]:
    if resource == GPUS:
        return gpu_request(_constant(name, text, "a number", int, float))
    if resource in _SIZE_UNITS and re.fullmatch(r"[\d. ]+[A-Za-z]*\s*", text):
        return {resource: parse_size(text, unit=_SIZE_UNITS[resource])}
    return {resource: _constant(name, text, "a whole number", int)}


def _is_number(name: str, text: str) -> bool:
    return type(evaluate(checked_expression(text, name))) in (int, float)


def _constant(name: str, text: str, words: str, *kinds: type) -> Any:
    value = evaluate(checked_expression(text, name))
    if kinds == (int,) and type(value) is float and value % 1 == 0 and abs(value) < 1 << 53:
        return int(value)
    if type(value) not in kinds:
        found = unparse(value)[:100]
        found = f"not {found}" if found == text.strip() else f"and {text[:100]} is {found}"
        raise InputError(f"{name} must be {words}, {found}")
    return value
