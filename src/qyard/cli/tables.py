"""Printing listings. They stream, and users' text cannot act on a terminal or a spreadsheet."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from itertools import islice

from qyard.client.connection import Json

ROWS_MEASURED = 1_000
_CONTROL = r"[\x00-\x1f\x7f-\x9f]"
# Where a spreadsheet may find a formula. Some split at ; or a tab, whatever the quotes say.
_FORMULA = r"(?:^|(?<=[;\t\r\n]))(?=[\s\0\"]{0,99}[-=+@\uff0d\uff1d\uff0b\uff20]|[\s\0\"]{100})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    cells = (row if "".join(row).isprintable() else [*map(visible, row)] for row in rows)
    batch = [header, *islice(cells, ROWS_MEASURED)]
    widths = [max(map(len, column)) for column in zip(*batch, strict=True)]
    template, write = "  ".join(f"%-{width}s" for width in widths), sys.stdout.write
    while batch:
        write("\n".join([(template % tuple(row)).rstrip() for row in batch]) + "\n")
        batch = [*islice(cells, ROWS_MEASURED)]


def print_json(ads: Iterable[Json]) -> None:
    opening = "[\n"
    for ad in ads:
        sys.stdout.write(opening + json.dumps(ad))
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def print_long(ads: Iterable[Json]) -> None:
    from qyard.classad import from_json, to_long

    for ad in ads:
        text = to_long(from_json(ad))
        if re.search("[\0\x80-\x9f]", text):  # The printer escapes the other control characters.
            from qyard.classad.sheets import harmless_line

            text = "".join(map(harmless_line, ad, ad.values()))
        print(text)


def print_csv(header: Sequence[str], ads: Iterable[Json]) -> None:
    import csv

    writer = csv.writer(sys.stdout)
    ads = map(harmless, ads) if sys.stdout.isatty() else ads
    writer.writerow(map(_inert, header))
    writer.writerows([_inert(value) for value in ad.values()] for ad in ads)


def project(ad: Json, columns: Sequence[str]) -> Json:
    by_lower = {name.lower(): value for name, value in ad.items()}
    return {column: by_lower.get(column.lower()) for column in columns}


def cell(value: object) -> str:
    if isinstance(value, str):
        return value[6:-2] if value.startswith("/Expr(") and value.endswith(")/") else value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def command_line(argv: Sequence[str]) -> str:
    return shlex.join(argv)


def visible(text: str) -> str:
    return re.sub(_CONTROL, lambda match: repr(match[0])[1:-1], text)


def paragraph(text: str, indent: str) -> str:
    """A message of several lines, of which none can pass for one of ours."""
    return f"\n{indent}".join(visible(line.expandtabs()) for line in text.rstrip().split("\n"))


def harmless(ad: Json) -> Json:
    """For a CSV of what strangers have written."""
    texts = {name: v for name, v in ad.items() if isinstance(v, str | list | dict)}
    return ad | {name: visible(cell(value)) for name, value in texts.items()}


def _inert(value: object) -> str:
    """A spreadsheet would run text that begins like a formula."""
    return cell(value) if isinstance(value, int | float) else re.sub(_FORMULA, "'", cell(value))
