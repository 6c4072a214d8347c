"""Attributes for which GLUE 2 has no place. They travel as qyard.NAME=JSON in its OtherInfo."""

import json
from collections.abc import Iterable
from urllib.parse import quote, unquote

from qyard.classad import from_json, to_json
from qyard.grid.glue.values import Row

_PREFIX = "qyard."
_TEXTS = ("Kind", "Name", "Site")


def packed(row: Row) -> list[str]:
    """All is ASCII, and no two are alike to LDAP, since their names differ."""
    return [
        f"{_PREFIX}{quote(name, errors='replace')}={json.dumps(value, separators=(',', ':'))}"
        for name, value in row.items()
    ]


def as_text(value: object) -> str:
    """From its JSON form. Empty for what is no string."""
    if isinstance(value, str) and value.startswith("/Expr("):
        value = from_json({"value": value})["value"]
    return value if isinstance(value, str) else ""


def unpacked(other_info: Iterable[str]) -> Row:
    """In the JSON form of an ad. What only looks like ours is passed over."""
    found: Row = {}
    for text in other_info:
        if text.startswith(_PREFIX):
            name, _, value = text.removeprefix(_PREFIX).partition("=")
            try:
                data = {unquote(name): json.loads(value)}
                is_plain = value.isdigit() and len(value) < 19
                found |= data if is_plain else to_json(from_json(data))
            except (ValueError, RecursionError):
                continue
    return {name: value for name, value in found.items() if _could_be_ours(name, value)}


def _could_be_ours(name: str, value: object) -> bool:
    if name.capitalize() in _TEXTS:
        return name in _TEXTS and isinstance(value, str)
    return name.lower() not in ("", "age", "silent")  # Those go by the entry's own time stamp.
