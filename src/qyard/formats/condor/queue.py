"""The queue statement: a count, variables, and the items that give them values."""

import glob
import os
import re
from dataclasses import dataclass

from qyard.formats.condor.macros import CLUSTER, PROC, ROW, STEP, Macros
from qyard.formats.condor.settings import whole_number
from qyard.formats.condor.statements import QueueStatement
from qyard.formats.decoding import BLANKS, read_text, shown
from qyard.model import limits
from qyard.model.errors import InputError, suggestion

MAX_ITEMS = 1_000_000
MAX_VARIABLES = 1_000

_KEYWORD = re.compile(r"(?:^|(?<=[ \t,]))(in|from|matching)(?:[ \t]+|$)", re.IGNORECASE)
_WORD = re.compile(r"[^ \t,]+")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_SEPARATOR = re.compile(r"[ \t]++,?[ \t]*|,[ \t]*")
_UNIT_SEPARATOR = "\x1f"
_USAGE = "write queue N, queue x in a b c, queue x,y from FILE or queue x matching *.dat"


@dataclass(frozen=True)
class Queue:
    repeat: int
    items: list[str] | None  # None for a bare count.
    variables: dict[str, list[str]]  # By lower-case name, one value for each item.
    where: str

    @property
    def count(self) -> int:
        return self.repeat * (1 if self.items is None else len(self.items))


def read_queue(
    statement: QueueStatement, macros: Macros, cwd: str, warnings: dict[str, str]
) -> Queue:
    where = statement.where
    # In an item, the numbers of the job are expanded later, with the command that uses it.
    later = {name: f"\x01({name})" for name in (CLUSTER, PROC, STEP, ROW)}
    text = macros.expand(statement.text, later, where).replace("\x01(", "$(").strip(BLANKS)
    try:
        keyword = _KEYWORD.search(text)
        repeat, names = _count_and_names(text[: keyword.start()] if keyword else text)
        if keyword:
            items = _items(keyword[1].lower(), text[keyword.end() :], statement.lines, cwd)
            macros.spend(len(items) * len(names))
            queue = Queue(repeat, items, _variables(names or ["item"], items), where)
        elif names or statement.lines is not None:
            raise InputError(f"cannot read queue {shown(text)}", fix=_misspelt(text) or _USAGE)
        else:
            queue = Queue(repeat, None, {}, where)
    except InputError as error:
        raise error.at(error.where or where) from None
    if not queue.count:
        warnings[f"queue {shown(text)} makes no jobs"] = where
    return queue


def _count_and_names(text: str) -> tuple[int, list[str]]:
    end, names = len(text), []
    for word in reversed(list(_WORD.finditer(text))):
        if not _VARIABLE.fullmatch(word[0]):
            break
        end = word.start()
        names.append(word[0].lower())
    if len(set(names)) < len(names) or len(names) > MAX_VARIABLES:
        raise InputError(f"queue takes up to {MAX_VARIABLES:,} distinct variables", fix=_USAGE)
    if not (count := text[:end].strip(BLANKS)):
        return 1, names[::-1]
    try:
        return whole_number(count, "the count of queue", 0, limits.MAX_JOBS), names[::-1]
    except InputError as error:
        raise InputError(error.cause, fix=_misspelt(text) or _USAGE) from None


def _misspelt(text: str) -> str:
    hints = (suggestion(word, ["from", "matching"]) for word in _WORD.findall(text)[:20])
    return next(filter(None, hints), "")


def _items(keyword: str, rest: str, lines: list[str] | None, cwd: str) -> list[str]:
    words = _WORD.findall(" ".join([rest, *(lines or [])])) if keyword != "from" else []
    if re.match(r"(?:(?:files|dirs)\s+)?\[[-\d ]*:[-\d :]*\]", rest, re.IGNORECASE):
        raise InputError("slices of items are not supported", fix="list only the items to run")
    if keyword == "in":
        items = words
    elif keyword == "matching":
        items = _matching(words, cwd)
    else:
        lines = _file_lines(rest, cwd) if lines is None else lines
        items = [item for line in lines if (item := line.strip(BLANKS))]
    if len(items) > MAX_ITEMS:
        cause = f"there are {len(items):,} items, and the limit is {MAX_ITEMS:,}"
        raise InputError(cause, fix="split them over several submissions")
    return items


def _file_lines(path: str, cwd: str) -> list[str]:
    if not path:
        raise InputError("queue from names no file", fix=_USAGE)
    if path.endswith("|"):
        fix = "write the command's output to a file, or pipe it to: queue from -"
        raise InputError("items from a command are not supported", fix=fix)
    if re.match(r"table[ \t(]", path, re.IGNORECASE):
        raise InputError("queue from table is not supported", fix="use qs submit --each-row")
    return read_text(path, cwd=cwd).split("\n")


def _matching(words: list[str], cwd: str) -> list[str]:
    kind = words[0].lower() if words and words[0].lower() in ("files", "dirs", "any") else ""
    found: dict[str, None] = {}
    for pattern in words[bool(kind) :]:
        if pattern.count("/") > 100:  # glob recurses once for each level.
            raise InputError(f"the pattern {shown(pattern)} is more than 100 directories deep")
        for path in sorted(glob.glob(pattern, root_dir=cwd), key=os.fsencode):
            is_directory = os.path.isdir(os.path.join(cwd, path))
            if kind != ("files" if is_directory else "dirs"):
                found[path.rstrip("/") + "/" if is_directory else path] = None
    return list(found)


def _variables(names: list[str], items: list[str]) -> dict[str, list[str]]:
    """The last variable takes the rest of the line; those past its end are empty."""
    if len(names) == 1:
        return {names[0]: items}
    rows = [
        [cell.strip(BLANKS) for cell in item.split(_UNIT_SEPARATOR)]
        if _UNIT_SEPARATOR in item
        else _SEPARATOR.split(item, len(names) - 1)
        for item in items
    ]
    return {
        name: [row[place] if place < len(row) else "" for row in rows]
        for place, name in enumerate(names)
    }
