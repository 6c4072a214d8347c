"""Entries are free-form, so a misspelt name is no error. It is pointed out if nothing has it."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

from qyard.cli import options, tables
from qyard.client import sites as directory
from qyard.client.connection import Connection
from qyard.model.errors import suggestion


def point_out(what: str, names: Iterable[str], known: Collection[str]) -> None:
    present = {name.lower() for name in known}
    for name in sorted(name for name in names if name.lower() not in present):
        close = suggestion(name, known)
        options.warn(tables.visible(f"no entry has the {what} {name}" + f"; {close}" * bool(close)))


def names_in(where: str | None) -> set[str]:
    """As they are written. The condition is known to be valid."""
    if not where:
        return set()
    from qyard.classad import parse_expr

    read = parse_expr(where).references - {"currenttime"}
    return {*{w.lower(): w for w in re.findall(r"\w+", where) if w.lower() in read}.values()}


def watching_columns(
    pages: Iterable[bytes], columns: Sequence[str], on_empty: Callable[[list[str]], None]
) -> Iterator[bytes]:
    """After the last page, if there is any, tells of the columns that have had no value."""
    empty, page = {name: _with_a_value(name) for name in columns}, None
    for page in pages:
        empty = {name: pattern for name, pattern in empty.items() if not pattern.search(page)}
        yield page
    if page and empty:
        on_empty([*empty])


def _with_a_value(name: str) -> re.Pattern[bytes]:
    in_json = re.escape(json.dumps(name, ensure_ascii=False))
    pattern = rf"[{{,]{in_json}:(?!null[,}}])|^'?{re.escape(name)}'? = (?!undefined$)"
    return re.compile(pattern.encode(errors="replace"), re.MULTILINE)


def check_columns(connection: Connection, kinds: list[str], empty: list[str]) -> None:
    """The first page has to do for the names that there are."""
    known = _first_names(connection, kinds)
    for name in empty:
        if name.lower() not in map(str.lower, known) and (close := suggestion(name, known)):
            options.warn(tables.visible(f"no entry listed has the attribute {name}; {close}"))


def check_search(connection: Connection, kinds: list[str], where: str | None) -> None:
    """After one that has found nothing."""
    if not (known := _first_names(connection, kinds)):
        pages = directory.pages(connection, options.warn, columns=["Kind"])
        lines = set(chain.from_iterable(map(bytes.splitlines, pages)))
        point_out("kind", kinds, {json.loads(line)["Kind"] for line in lines})
        return
    present = {name.lower() for name in known}
    for name in names_in(where):
        if name.lower() not in present and suggestion(name, known):
            having = directory.pages(connection, options.warn, kinds, f"{name} isnt undefined")
            point_out("attribute", [name] * (next(having, None) is None), known)


def _first_names(connection: Connection, kinds: list[str]) -> set[str]:
    page = next(directory.pages(connection, options.warn, kinds), b"\n")
    return set(chain.from_iterable(directory.entries_of(page)))
