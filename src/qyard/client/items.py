"""The items of a command's jobs, and the placeholders that stand for them."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, TypedDict

from qyard.client.connection import Json
from qyard.model.errors import InputError, suggestion
from qyard.model.limits import MAX_JOBS
from qyard.model.text import Text


class Items(TypedDict, total=False):
    array: str | Iterable[int] | None
    items: Iterable[object] | None
    rows: Iterable[Mapping[str, object]] | None


class Templater:
    """Finds `{}`, `{stem}` and `{COLUMN}` in a word. Other braces stay as they are."""

    def __init__(self, variables: dict[str, str], warn: Callable[[str], None]) -> None:
        self._variables, self._warn = variables, warn

    def __call__(self, word: object) -> Text:
        text = os.fsdecode(word) if isinstance(word, bytes | os.PathLike) else str(word)
        if not self._variables or "{" not in text:
            return text
        pieces = [""]
        for place, piece in enumerate(re.split(r"(\{[^{}]*\})", text)):
            if place % 2 and piece[1:-1] in self._variables:
                pieces += (self._variables[piece[1:-1]], "")
                continue
            is_placeholder = place % 2 and not pieces[-1].endswith("$")
            if is_placeholder and (close := suggestion(piece[1:-1], self._variables)):
                self._warn(f"{piece} stays as it is; {close}")
            pieces[-1] += piece
        return tuple(pieces) if len(pieces) > 1 else text


def item_fields(options: Items) -> tuple[Json, dict[str, str]]:
    """The part's fields for its items, and the variable that each placeholder stands for."""
    array, items, rows = options.get("array"), options.get("items"), options.get("rows")
    if sum(given is not None for given in (array, items, rows)) > 1:
        raise InputError("jobs can come from an array, from lines or from rows, but only from one")
    names = {"": "item", "stem": "stem"}
    part: Json
    if isinstance(array, str):
        from qyard.formats.items import parse_array

        try:
            part = {"array": parse_array(array)}
        except InputError as error:
            raise error.at("--array") from None
    elif isinstance(array, range):
        part = {"array": [(array.start, array.stop, array.step)] if array else []}
    elif (listed := items if array is None else array) is not None:
        if isinstance(listed, str):
            raise InputError("items is one string", fix="give a list of them")
        part = {"items": [*map(_cell, bounded(listed))]}
    elif rows is not None:
        table = bounded(rows)
        header = list(table[0]) if table else []
        if any(row.keys() != set(header) for row in table):
            raise InputError(f"every row needs the same columns as the first: {', '.join(header)}")
        columns = [[_cell(row[name]) for row in table] for name in header]
        part = {"items": columns[0] if columns else [], "columns": columns[1:]}
        names |= {name: str(n - 1) if n else "item" for n, name in enumerate(header)}
    else:
        return {}, {}
    if not (part.get("array") or part.get("items")):
        raise InputError("there are no items, so there would be no jobs")
    return part, names


def _cell(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def bounded(entries: Iterable[Any]) -> list[Any]:
    listed = list(islice(entries, MAX_JOBS + 1))
    if len(listed) > MAX_JOBS:
        raise InputError(f"there are more items than the limit of {MAX_JOBS:,}")
    return listed
