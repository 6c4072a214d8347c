"""Folds consecutive jobs that differ only in their texts into one part."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from qyard.formats.condor.language.holes import HOLE
from qyard.formats.condor.meanings.settings import Command, Setting
from qyard.formats.condor.specs import job_spec
from qyard.model.spec import Part
from qyard.model.text import Text

# A setting's shape, which the jobs of a part share, and the literal pieces of its texts.
# The shape is the shared value and what lies between the pieces: a variable, or "" between texts.
Shape = tuple[Any, tuple[str, ...] | None]
Cut = tuple[Shape, tuple[str, ...]]


def cut(setting: Setting) -> Cut:
    value, texts = setting
    if not texts:
        return (value, None), ()
    pieces = tuple((HOLE + HOLE).join(texts).split(HOLE))
    return (value, pieces[1::2]), pieces[::2]


def fold(
    cuts: Sequence[tuple[Command, Sequence[Cut]]],
    items: Sequence[str] | None,
    repeat: int,
    cwd: str,
) -> Iterator[Part]:
    """`cuts` has for each command one cut for every row, or a single one that all rows share."""
    varying = [rows for _, rows in cuts if len(rows) > 1]
    if not varying:
        keys: Any = [()] * (len(items) if items else 1)
    elif items:
        keys = zip(*([shape for shape, _ in rows] for rows in varying), strict=True)
    else:
        keys = zip(*varying, strict=True)  # Columns need items, so only equal jobs fold.
    start = 0
    for _, run in groupby(keys):
        end = start + len(list(run))
        table = _Table(tuple(items[start:end]) if items else ())
        settings = []
        for command, rows in cuts:
            own = rows[start:end] if len(rows) > 1 else rows
            settings.append((command, own[0][0][0], table.texts(own)))
        count = repeat if items else repeat * (end - start)
        yield Part(job_spec(settings, cwd), count, (), table.items, tuple(table.columns))
        start = end


class _Table:
    """The items of one part, and the columns that its texts need."""

    def __init__(self, items: tuple[str, ...]) -> None:
        self.items = items
        self.columns: dict[tuple[str, ...], str] = {}

    def texts(self, rows: Sequence[Cut]) -> list[Text]:
        (_, joints), _ = rows[0]
        if joints is None:
            return []
        texts: list[Text] = []
        pieces: list[str] = []
        literals = zip(*(literal for _, literal in rows), strict=True)
        for cells, joint in zip(literals, (*joints, ""), strict=True):
            pieces += self._pieces(cells)
            if joint:
                pieces.append(joint)
            else:
                texts.append(tuple(pieces) if len(pieces) > 1 else pieces[0])
                pieces = []
        return texts

    def _pieces(self, cells: tuple[str, ...]) -> list[str]:
        if cells.count(cells[0]) == len(cells):
            return [cells[0]]
        before, found, after = cells[-1].rpartition(self.items[-1])
        pairs = zip(cells, self.items, strict=True)
        if found and all(cell == before + item + after for cell, item in pairs):
            return [before, "item", after]
        return ["", self.columns.setdefault(cells, str(len(self.columns))), ""]
