"""The options and the forms that all listings of ads share."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from qyard.cli import options, tables
from qyard.cli.program import Parser, say
from qyard.client.connection import Json
from qyard.model.errors import InputError, suggestion


def read_listing_options(parser: Parser, words: list[str]) -> Namespace:
    parser.add_argument("--where", metavar="EXPR", help="a ClassAd condition")
    parser.add_argument("--columns", metavar="A,B", help="only these attributes")
    form = parser.add_mutually_exclusive_group()
    for name in ("json", "long", "csv"):
        form.add_argument(f"--{name}", action="store_true")
    arguments = parser.read(words)
    if arguments.columns is not None:
        names = filter(None, map(str.strip, arguments.columns.split(",")))
        if not (names_once := list(dict.fromkeys(names))):
            raise InputError("--columns names no attribute")
        arguments.columns = names_once
    return arguments


def show(
    ads: Iterator[Json],
    arguments: Namespace,
    csv_columns: list[str],
    usual: tuple[list[str], Callable[[Json], list[str]]],
    nothing: str,
) -> int:
    first = next(ads, None)  # Before anything is printed, in case the pool refuses.
    chosen: Iterable[Json] = chain([first], ads) if first else ()
    columns = arguments.columns or (csv_columns if arguments.csv else None)
    if columns:
        for name, value in tables.project(first or {}, arguments.columns or ()).items():
            known = [*(first or ()), *csv_columns]
            if value is None and name.lower() not in map(str.lower, known):
                _warn_if_misspelt(name, known)
        chosen = (tables.project(ad, columns) for ad in chosen)
    if arguments.json:
        tables.print_json(chosen)
    elif arguments.long:
        tables.print_long(chosen)
    elif arguments.csv:
        tables.print_csv(columns or [], chosen)
    elif first is None:
        say(f"qs: {nothing}")
    elif columns:
        tables.print_table(columns, ([*map(tables.cell, ad.values())] for ad in chosen))
    else:
        tables.print_table(usual[0], map(usual[1], chosen))
    return 0


def _warn_if_misspelt(name: str, known: list[str]) -> None:
    if close := suggestion(name, known):
        options.warn(f"the first has no attribute {name}; {close}")
