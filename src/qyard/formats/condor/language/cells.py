"""Splits item lines into the values of a queue statement's variables."""

import re
from dataclasses import dataclass, replace

from qyard.formats.condor.language.references import NAME
from qyard.formats.decoding import BLANKS, shown
from qyard.model.errors import InputError

_SEPARATOR = re.compile(r"[ \t]++,?[ \t]*|,[ \t]*")
_UNIT_SEPARATOR = "\x1f"
_STATED_SEPARATOR = re.compile(r'"?sep=([^"])"?[,;]*', re.IGNORECASE)
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

Line = tuple[int, str]  # With its number.


@dataclass(frozen=True)
class Table:
    """The options of `queue from table(...)`."""

    header: int | None = 0
    skip: int = 0
    separator: str | None = ""  # Empty until the file shows it. None: commas and blanks.
    trim: bool = True


def read_options(text: str) -> Table:
    table = Table()
    for option in filter(str.strip, re.split(r"(?<!=),", text)):
        key, _, value = (side.strip(" ") for side in option.partition("="))
        is_count = re.fullmatch("[0-9]{1,9}", value)
        match key.lower():
            case "standard":
                table = Table(header=None, separator=None)
            case "csv":
                table = Table(header=None)
            case "header" if is_count or value.lower() in ("none", "-1"):
                table = replace(table, header=int(value) if is_count else None)
            case "skip" if is_count:
                table = replace(table, skip=int(value))
            case "trim" if value.lower() in _TRUTH:
                table = replace(table, trim=_TRUTH[value.lower()])
            case "comma_sep" if value.lower() in _TRUTH:
                table = replace(table, separator="," if _TRUTH[value.lower()] else None)
            case "sep" if len(value := value.replace("\\t", "\t")) == 1 and value != '"':
                table = replace(table, separator=value)
            case _:
                fix = "write header=N or none, skip=N, sep=CHARACTER, trim=false, csv or standard"
                raise InputError(f"a table has no option {shown(option.strip())}", fix=fix)
    return table


def read_table(
    lines: list[Line], table: Table, names: list[str], file: str
) -> tuple[list[str], list[str], list[list[str]]]:
    """The variables, which a header replaces, the items, and the cells of each."""
    if lines and (stated := _STATED_SEPARATOR.fullmatch(lines[0][1])):
        table, lines = replace(table, separator=stated[1]), lines[1:]
    lines = [line for line in lines if line[1].strip(",; \t")][table.header or 0 :]
    separator = table.separator
    if separator == "" and lines:
        unquoted = re.sub('"[^"]*"', "", lines[0][1])
        is_split = table.header is not None or len(names) > 1
        separator = next((mark for mark in ",;\t" if mark in unquoted and is_split), ",")
    if table.header is not None and lines:
        names = _header(lines[0], separator, file)
    lines = lines[(table.header is not None) + table.skip :]
    rows = [_cells(line, separator, len(names), file) for line in lines]
    if table.trim:
        rows = [[cell.strip(BLANKS) for cell in row] for row in rows]
    return names, [text for _, text in lines], rows


def _header(line: Line, separator: str | None, file: str) -> list[str]:
    cells = _cells((line[0], line[1].rstrip(",; \t")), separator, len(line[1]), file)
    names: dict[str, None] = {}
    for title in (cell.strip(BLANKS) for cell in cells):
        if not NAME.fullmatch(title) or title.startswith(".") or title.lower() in names:
            fix = "give columns distinct names of letters, digits and _; for a title above the "
            fix += "header write table(header=1), and for no header table(csv)"
            cause = f"{shown(title)} cannot name a column"
            raise InputError(cause, fix=fix, where=f"{file}:{line[0]}")
        names[title.lower()] = None
    return list(names)


def _cells(line: Line, separator: str | None, count: int, file: str) -> list[str]:
    """The last takes the rest of the line, but for empty cells."""
    number, text = line
    if not separator:
        return split_item(text, count)
    cells = text.split(separator)
    if '"' in text:
        import csv

        try:
            cells = next(
                csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error as error:
            fix = 'close each quote on its line, and write a quote inside a quoted cell as ""'
            cause = f"the row is not valid CSV: {error}"
            raise InputError(cause, fix=fix, where=f"{file}:{number}") from None
    if len(cells) > count:
        cells[count - 1 :] = [separator.join(cells[count - 1 :]).rstrip(separator)]
    return cells


def split_item(item: str, count: int) -> list[str]:
    if count == 1:
        return [item]
    if _UNIT_SEPARATOR in item:
        return [cell.strip(BLANKS) for cell in item.split(_UNIT_SEPARATOR)]
    return _SEPARATOR.split(item, count - 1)


def doubt(lines: list[Line], names: list[str], file: str) -> tuple[str, str] | None:
    """A warning and its place, if lines that are not read as a table look like a spreadsheet's.

    They are refused where the usual splitting can give nothing of use.
    """
    if not lines:
        return None
    count, sample = len(names), lines[:1_000]
    (number, first), texts = sample[0], [text for _, text in sample]
    where, fix = f"{file}:{number}", "write queue from table FILE, or table(csv) without a header"
    has_semicolons = all(";" in split_item(text, 2)[0] for text in texts) and count > 1
    if _STATED_SEPARATOR.fullmatch(first) or (has_semicolons and not _SEPARATOR.search(first)):
        raise InputError("the values are not separated by commas or blanks", fix=fix, where=where)
    if len(sample) > 1 and [*filter(None, re.split(r'[,;\s"]', first.lower()))] == names:
        return f"this looks like a header, and yet it becomes a job; {fix}", where
    if comment := next((number for number, text in sample if text.startswith("#")), None):
        return "an item file has no comments, so this line becomes a job", f"{file}:{comment}"
    for mark in ",;\t" if count > 1 else "":
        if all(text.count(mark) == count - 1 for text in texts):
            for number, text in sample:
                if [cell.strip(BLANKS) for cell in text.split(mark)] != split_item(text, count):
                    cause = f"values are split at blanks and commas, not just at {mark!r}"
                    return f"{cause}; {fix}", f"{file}:{number}"
            break
    if file.lower().endswith((".csv", ".tsv")):
        for number, text in sample:
            if re.search(r'(?:^|[,;\t])"|[,;]$', text) and split_item(text, count)[-1]:
                return f"quotes and final separators stay in the values; {fix}", f"{file}:{number}"
    return None
