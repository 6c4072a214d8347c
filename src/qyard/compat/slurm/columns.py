"""The % formats of squeue and sinfo."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from qyard.cli.tables import visible
from qyard.model.errors import InputError, suggestion

_Row = TypeVar("_Row")
NAMED_WIDTH = 20


class Column(NamedTuple, Generic[_Row]):
    name: str  # As --Format has it.
    title: str
    value: Callable[[_Row], object]


def without_letters(*columns: Column[_Row]) -> dict[str, Column[_Row]]:
    """Only --Format can name these. Their keys are characters that nobody types."""
    return {chr(0xE000 + place): column for place, column in enumerate(columns)}


def as_letters(text: str, columns: Mapping[str, Column[_Row]]) -> str:
    """The --format that means the same as this --Format."""
    letters = {column.name: letter for letter, column in columns.items()}
    pieces = []
    for entry in text.split(","):
        name, colon, size = entry.strip().lower().partition(":")
        if name not in letters:
            fix = suggestion(name, letters) or f"use {', '.join(letters)}"
            raise InputError(f"the field {name!r} is not supported", fix=fix)
        width = re.split(r"[^.0-9]", size)[0]
        suffix = entry[len(entry) - len(size) + len(width) :] if colon else ""
        pieces.append(f"%{width if colon else NAMED_WIDTH}{letters[name]}{suffix}")
    return "".join(pieces)


def lines(
    text: str, columns: Mapping[str, Column[_Row]], rows: Iterable[_Row], *, header: bool
) -> Iterable[str]:
    lettered = [f"%{key}" for key in columns if key.isascii()]
    text = "|".join(lettered) if text == "%all" else text
    pieces = re.split(r"%(\.?)([0-9]{0,4})(.)", text)
    fields = [pieces[place : place + 4] for place in range(1, len(pieces), 4)]
    for _, _, letter, _ in fields:
        if letter not in columns:
            fix = f"use {' '.join(lettered)}"
            raise InputError(f"the format %{letter} is not supported", fix=fix)

    def line(row: _Row | None) -> str:
        made = pieces[0]
        for right, digits, letter, suffix in fields:
            column, width = columns[letter], int(digits or 0)
            cell = visible(column.title if row is None else str(column.value(row)))[: width or None]
            made += (cell.rjust(width) if right else cell.ljust(width)) + suffix
        return made

    yield from [line(None)] * header
    yield from map(line, rows)
