"""The items of --array, --each-line and --each-row. qs loads this at start: keep it light."""

import re

from qyard.formats.decoding import BLANKS, decode, display_name, read_bytes, read_text, shown
from qyard.model import limits
from qyard.model.errors import InputError

_RANGE = r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*(?::\s*(\d{1,18})\s*)?)?"
_SEPARATORS = ",;\t"

_Rows = list[tuple[int, list[str]]]  # Each with the number of its first line.


def parse_array(text: str) -> tuple[tuple[int, int, int], ...]:
    """Arguments of `range` for text such as 1-1000, 0-99:5 or 1,3,7-9. Ends are included."""
    if text.count(",") >= limits.MAX_ARRAY_RANGES:
        cause = f"the array has more than {limits.MAX_ARRAY_RANGES:,} ranges"
        raise InputError(cause, fix="put the numbers in a file, and use --each-line")
    ranges = []
    for piece in text.split(","):
        match = re.fullmatch(_RANGE, piece, re.ASCII)
        if not match:
            fix = "write, for example, 1-1000, 0-99:5 or 1,3,7-9"
            if "%" in piece:
                fix = "limit the jobs that run at once with --max-running N"
            raise InputError(f"{shown(text)} is not an array", fix=fix)
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first:
            raise InputError(f"the range {first}-{last} is empty", fix=f"write {last}-{first}")
        if step == 0:
            raise InputError(f"the step of {shown(piece)} is 0", fix="use a step of 1 or more")
        ranges.append((first, last + 1, step))
    count = sum(len(range(*bounds)) for bounds in ranges)
    if count > limits.MAX_JOBS:
        cause = f"the array has {count:,} items, and the limit is {limits.MAX_JOBS:,}"
        raise InputError(cause, fix="split it into several submissions")
    return tuple(ranges)


def read_lines(path: str) -> list[str]:
    """The lines that are not blank, without the blanks around them."""
    items = [item for line in read_text(path).split("\n") if (item := line.strip(BLANKS))]
    if not items:
        where = f"{display_name(path)}:1"
        raise InputError("there are no items", fix="put one item on each line", where=where)
    return items


def read_rows(path: str) -> tuple[list[str], list[list[str]]]:
    """The names in a CSV file's header, and its rows, each with one cell for each name."""
    name = display_name(path)
    rows = _table(decode(read_bytes(path), name, spreadsheet=True), name)
    if len(rows) < 2:
        fix = "put the columns' names on the first line, and one job on each line below"
        cause = "there are no rows below the header" if rows else "there are no rows"
        raise InputError(cause, fix=fix, where=f"{name}:{rows[0][0] if rows else 1}")
    line, header = rows[0]
    kept = [place for place, title in enumerate(header) if title]
    for place in sorted(set(range(len(header))) - set(kept)):
        # Spreadsheets write out columns that were only ever formatted.
        if any(cells[place] for _, cells in rows):
            fix = "name every column on the first line, and remove any title above it"
            raise InputError(f"column {place + 1} has no name", fix=fix, where=f"{name}:{line}")
    names = [header[place] for place in kept]
    seen = set()
    for title in names:
        if title in seen:
            cause = f"two columns are named {shown(title)}"
            raise InputError(cause, fix="rename one of them", where=f"{name}:{line}")
        seen.add(title)
    for number, cells in rows[1:]:
        if cells == header:
            fix = "remove it: it would become a job"
            raise InputError("the header is repeated", fix=fix, where=f"{name}:{number}")
    return names, [[cells[place] for place in kept] for _, cells in rows[1:]]


def _table(text: str, name: str) -> _Rows:
    if stated := re.match(r'\s*"?sep=([^"\n])"?[,; \t]*\n', text, re.IGNORECASE):
        blanked = "\n" * stated[0].count("\n") + text[stated.end() :]
        return _split(blanked, stated[1], name)
    first = re.search(r"^.*[^\s,;\"].*$", text, re.MULTILINE)
    if not first:
        return []
    line = text.count("\n", 0, first.start()) + 1
    unquoted = re.sub('"[^"]*"', "", first[0]).strip(BLANKS)
    candidates = [separator for separator in _SEPARATORS if separator in unquoted]
    if not candidates:
        return _one_column(text, name, line)
    readings, errors = {}, []
    for separator in candidates:
        try:
            readings[separator] = _split(text, separator, name)
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if len(readings) > 1:
        cause = f"the columns could be separated by {' or by '.join(map(repr, readings))}"
        fix = f"add a first line that says which, such as sep={next(iter(readings))}"
        raise InputError(cause, fix=fix, where=f"{name}:{line}")
    return readings.popitem()[1]


def _one_column(text: str, name: str, line: int) -> _Rows:
    rows = _split(text, ",", name)
    for separator in ";\t|":
        body = rows if separator == "|" else rows[1:]
        if body and all(separator in cells[0] for _, cells in body):
            cause = f"the header names one column, but every row holds {separator!r}"
            fix = (
                "remove any title above the header, or add a first line: "
                f"sep={separator} to split there, sep=, for one column"
            )
            raise InputError(cause, fix=fix, where=f"{name}:{line}")
    return rows


def _split(text: str, separator: str, name: str) -> _Rows:
    import csv
    import io

    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: _Rows = []
    line = 1
    try:
        for raw in reader:
            cells = [cell.strip(BLANKS) for cell in raw]
            if any(cells):
                width = len(rows[0][1]) if rows else len(cells)
                if len(cells) != width:
                    cells = _fitted(cells, rows[0][1], f"{name}:{line}")
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        fix = 'close every quote, and write a quote inside a quoted cell as ""'
        cause = f"the row is not valid CSV: {error}"
        raise InputError(cause, fix=fix, where=f"{name}:{line}") from None
    return rows


def _fitted(cells: list[str], header: list[str], where: str) -> list[str]:
    """A row of the header's width, if only separators at the end of a line set them apart."""
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        cause = f"the row has {len(cells)} cell(s), and the header has {len(header)}"
        fix = "give each row a cell for each column, quote cells that hold the separator, "
        raise InputError(cause, fix=fix + "and remove titles and notes", where=where)
    return (cells + [""] * len(header))[: len(header)]
