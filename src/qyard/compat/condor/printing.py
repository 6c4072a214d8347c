"""The forms in which all of HTCondor's listings can show ads: -af, -format, -long and -json."""

import re
import time
from collections.abc import Callable, Iterable
from functools import partial

from qyard.classad import ERROR, UNDEFINED, Ad, Expr, evaluate, from_json, unparse
from qyard.cli import tables
from qyard.client.connection import Json
from qyard.client.queue import job_id
from qyard.compat.condor.words import UP_TO_AN_OPTION, Option, Words
from qyard.model.errors import InputError
from qyard.model.validation import checked_expression

LISTING = {
    "af": Option(2, UP_TO_AN_OPTION),
    "autoformat": Option(5, UP_TO_AN_OPTION),
    "format": Option(1, 2),
    "long": Option(1),
    "json": Option(2),
    "attributes": Option(2, 1),
    "constraint": Option(1, 1),
    "limit": Option(3, 1),
    "wide": Option(1),
}
_AF_FLAGS = "jlhVr,tng"
_FIELD = re.compile(r"%%|%([-+ #0]*[0-9]{0,4}(?:\.[0-9]{1,4})?)l{0,2}([a-zA-Z])")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"'}


def print_as_asked(words: Words, ads: Iterable[Json]) -> bool:
    """False if no form was asked for, so that it is the command's own table."""
    if words.has("af", "autoformat"):
        if words.has("format"):
            raise InputError("-af together with -format is not supported")
        _print_automatically(words, ads)
    elif words.has("format"):
        fields = [_field(*one.values) for one in words.given if one.name == "format"]
        for ad in map(_readable, ads):
            print(end="".join(field(ad) for field in fields))
    elif words.has("long", "json"):
        if names := re.findall(r"[^\s,]+", ",".join(words.values("attributes")).lower()):
            ads = ({name: ad[name] for name in ad if name.lower() in names} for ad in ads)
        (tables.print_json if words.has("json") else tables.print_long)(ads)
    else:
        return False
    return True


def _readable(data: Json) -> Ad:
    """With what people's own columns often read, and a job's ad lacks."""
    if "ProcId" in data:
        data = {"Args": data.get("Arguments"), "ServerTime": int(time.time())} | data
    return from_json(data)


def _print_automatically(words: Words, ads: Iterable[Json]) -> None:
    chosen = [one for one in words.given if one.name in ("af", "autoformat")]
    flags, texts = "".join(one.flags for one in chosen), [t for one in chosen for t in one.values]
    if unknown := set(flags) - set(_AF_FLAGS):
        raise InputError(f"-af:{min(unknown)} is not supported", fix=f"use any of {_AF_FLAGS}")
    columns = [(text, checked_expression(text, "-af")) for text in texts]

    def row(data: Json) -> list[str]:
        ad = _readable(data)
        cells = [f"{t} = " * ("l" in flags) + _cell(ad, t, expr, flags) for t, expr in columns]
        return [job_id(data), *cells] if "j" in flags and "ProcId" in data else cells

    if "h" in flags and not set(flags) & set("tn,"):
        return tables.print_table([" ID"] * ("j" in flags) + texts, map(row, ads))
    gap = "," * ("," in flags) + ("\n" if "n" in flags else "\t" if "t" in flags else " ")
    if "h" in flags:
        print(gap.join(["ID"] * ("j" in flags) + texts))
    for data in ads:
        print("\n" * ("g" in flags) + gap.join(row(data)))
    return None


def _cell(ad: Ad, text: str, expression: Expr, flags: str) -> str:
    if "r" in flags:
        return unparse(ad[text] if text in ad else UNDEFINED if text.isidentifier() else expression)
    value = evaluate(expression, my=ad)
    return unparse(value) if "V" in flags else _bare(value)


def _bare(value: object) -> str:
    return tables.visible(value) if isinstance(value, str) else unparse(value)


def _field(template: str, text: str) -> Callable[[Ad], str]:
    expression = checked_expression(text, "-format")
    template = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), template)
    kinds = [match[2] for match in _FIELD.finditer(template) if match[2]]
    if kinds[1:] or set(kinds) - set("diuoxXeEfgGsvV"):
        fix = "give it one of %d, %f, %s, %v and %V"
        raise InputError(f"-format {template!r} is not supported", fix=fix)

    def show(ad: Ad) -> str:
        value = evaluate(expression, my=ad)
        if (value is UNDEFINED or value is ERROR) and not set(kinds) & set("vV"):
            return ""
        try:
            return _FIELD.sub(partial(_converted, value), template)
        except (TypeError, ValueError, OverflowError):
            return ""

    return show


def _converted(value: object, match: re.Match[str]) -> str:
    size, kind = match[1], match[2]
    if not kind:
        return "%"
    if kind in "svV":
        return f"%{size}s" % (unparse(value) if kind == "V" else _bare(value))
    return f"%{size}{kind}" % (value,)
