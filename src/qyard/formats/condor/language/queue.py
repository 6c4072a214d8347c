"""The queue statement: a count, variables, and the items that give them values."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from qyard.formats.condor.language import cells
from qyard.formats.condor.language.macros import CLUSTER, PROC, ROW, STEP, Macros
from qyard.formats.condor.language.sources import Sources
from qyard.formats.condor.language.statements import QUALIFIER, QueueStatement
from qyard.formats.condor.meanings.settings import whole_number
from qyard.formats.decoding import BLANKS, decode, display_name, shown, slip_in
from qyard.model import limits
from qyard.model.errors import InputError, suggestion

MAX_ITEMS = 1_000_000
MAX_LINES = 4 * MAX_ITEMS  # Of an item file, before blank ones and a slice are taken off.
MAX_VARIABLES = 1_000

_KEYWORD = re.compile(r"(?:^|(?<=[ \t,]))(in|from|matching)(?![^ \t\[])", re.IGNORECASE)
_QUALIFIER = re.compile(QUALIFIER, re.IGNORECASE)
_WORD = re.compile(r"[^ \t\n,]+")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_USAGE = "write queue N, queue x in a b c, queue x,y from FILE or queue x matching *.dat"


@dataclass(frozen=True)
class Queue:
    repeat: int
    items: list[str] | None  # None for a bare count.
    variables: dict[str, list[str]]  # By lower-case name, one value for each item.
    where: str
    rows: Sequence[int] = (0,)  # The items' places before a slice was taken.

    @property
    def count(self) -> int:
        return self.repeat * (1 if self.items is None else len(self.items))


def read_queue(
    statement: QueueStatement, macros: Macros, sources: Sources, warnings: dict[str, str]
) -> Queue:
    where = statement.where
    # In an item, the numbers of the job are expanded later, with the command that uses it.
    later = {name: f"\x01({name})" for name in (CLUSTER, PROC, STEP, ROW)}
    text = macros.expand(statement.text, later, where).replace("\x01(", "$(").strip(BLANKS)
    try:
        keyword = _KEYWORD.search(text)
        repeat, names = _count_and_names(text[: keyword.start()] if keyword else text)
        if keyword:
            source = _Source(keyword[1].lower(), text[keyword.end() :])
            queue = source.queue(repeat, names or ["item"], statement, macros, sources, warnings)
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
        raise InputError(error.cause, fix=slip_in(text) or _misspelt(text) or _USAGE) from None


def _misspelt(text: str) -> str:
    hints = (suggestion(word, ["from", "matching"]) for word in _WORD.findall(text)[:20])
    return next(filter(None, hints), "")


class _Source:
    """What follows in, from or matching."""

    def __init__(self, keyword: str, text: str) -> None:
        self._keyword, self._kind, self._slice = keyword, "", slice(None)
        self._table: cells.Table | None = None
        done = 0
        while found := _QUALIFIER.match(text, done):
            if found[1] and keyword == "matching":
                self._kind = found[1].lower()
            elif found[2] and keyword == "from":
                self._table = cells.read_options(found[3] or "")
            elif found[4] is not None:
                self._slice = _slice(found[4])
            else:
                break
            done = found.end()
        self._rest = text[done:].strip(BLANKS)

    def queue(
        self,
        repeat: int,
        names: list[str],
        statement: QueueStatement,
        macros: Macros,
        sources: Sources,
        warnings: dict[str, str],
    ) -> Queue:
        rows = None
        if self._keyword == "from":
            file, lines = self._lines(statement, macros, sources)
            if self._table:
                names, items, rows = cells.read_table(lines, self._table, names, file)
            else:
                lines = [line for line in lines if len(names) == 1 or line[1].strip(",; \t")]
                items = [text for _, text in lines]
                is_file = statement.lines is None and file != statement.where
                if is_file and (doubt := cells.doubt(lines[self._slice], names, file)):
                    warnings.setdefault(*doubt)
        else:
            items = _WORD.findall(" ".join([self._rest, *(t for _, t in statement.lines or [])]))
            if self._keyword == "matching":
                items = _matching(items, self._kind, sources.cwd)
        places, items = range(len(items))[self._slice], items[self._slice]
        if len(items) > MAX_ITEMS:
            cause = f"there are {len(items):,} items, and the limit is {MAX_ITEMS:,}"
            raise InputError(cause, fix="split them over several submissions")
        macros.spend(len(items) * len(names))
        variables = _variables(names, items, rows and rows[self._slice])
        return Queue(repeat, items, variables, statement.where, places)

    def _lines(
        self, statement: QueueStatement, macros: Macros, sources: Sources
    ) -> tuple[str, list[cells.Line]]:
        """Their file's name, and those that are not blank."""
        lines: Iterable[cells.Line]
        if statement.lines is not None:
            file, lines = statement.where.rpartition(":")[0], statement.lines
        elif self._rest.startswith("(") and self._rest.endswith(")"):
            file, lines = statement.where, enumerate(self._rest[1:-1].split("\n"), 1)
        elif self._rest:
            file, data = display_name(self._rest), sources.read(self._rest, statement.where)
            macros.spend(len(data))
            text = decode(data, file, spreadsheet=self._table is not None)
            if text.count("\n") > MAX_LINES:
                cause = f"{file} has more than {MAX_LINES:,} lines"
                raise InputError(cause, fix="split it over several submissions")
            lines = enumerate(text.split("\n"), 1)
        else:
            raise InputError("queue from names no file", fix=_USAGE)
        blanks = " " if self._table else BLANKS  # In a table, a tab may end an empty first cell.
        return file, [(number, item) for number, line in lines if (item := line.strip(blanks))]


def _slice(text: str) -> slice:
    """As in Python, but [2] means [2:]."""
    bounds = [bound.strip() for bound in text.split(":")]
    if len(bounds) <= 3 and all(re.fullmatch(r"(?:[-+]?[0-9]{1,18})?", bound) for bound in bounds):
        start, stop, step = (int(bound) if bound else None for bound in [*bounds, "", ""][:3])
        if step is None or step > 0:
            return slice(start, stop, step)
    fix = "write [START:END] or [START:END:STEP], with a step of 1 or more"
    raise InputError(f"{shown(f'[{text}]')} is not a slice", fix=fix)


def _matching(patterns: list[str], kind: str, cwd: str) -> list[str]:
    found: dict[str, None] = {}
    for pattern in patterns:
        if pattern.count("/") > 100:  # glob recurses once for each level.
            raise InputError(f"the pattern {shown(pattern)} is more than 100 directories deep")
        for path in sorted(glob.glob(pattern, root_dir=cwd), key=os.fsencode):
            is_directory = os.path.isdir(os.path.join(cwd, path))
            if kind != ("files" if is_directory else "dirs"):
                found[path.rstrip("/") + "/" if is_directory else path] = None
    return list(found)


def _variables(
    names: list[str], items: list[str], rows: list[list[str]] | None
) -> dict[str, list[str]]:
    """Those past the end of a row are empty."""
    if rows is None:
        if len(names) == 1:
            return {names[0]: items}
        rows = [cells.split_item(item, len(names)) for item in items]
    return {
        name: [row[place] if place < len(row) else "" for row in rows]
        for place, name in enumerate(names)
    }
