"""qs sites."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import chain

from qyard.cli import listing, options, sites_spelling, tables
from qyard.cli.program import checked, say
from qyard.client import sites as directory
from qyard.client.connection import Json
from qyard.model.errors import InputError
from qyard.model.units import MIB, format_seconds, format_size, parse_seconds

_AGE = ["Age", "Silent"]
_SITE_COLUMNS = ["Site", "Nodes", "Cpus", "FreeCpus", "RunningJobs", "WaitingJobs", *_AGE]
_NODE_COLUMNS = ["Site", "Name", "State", "RunningJobs", "Cpus", "FreeCpus", "Memory"]
_NODE_COLUMNS += ["FreeMemory", *_AGE]
_ENTRY_COLUMNS = ["Site", "Kind", "Name", *_AGE]
_UNSAFE = rb"\x7f|\xc2[\x80-\x9f]"  # The control characters that JSON may leave as they are.


def sites(words: list[str]) -> int:
    arguments = _read(words)
    kinds = _kinds(arguments)
    if arguments.timeout and not arguments.sources:
        raise InputError("--timeout goes only with --from")
    if arguments.sources or arguments.ldif or arguments.root:
        return _with_glue(arguments, kinds if arguments.kind or arguments.nodes else [])
    columns, header, row = (
        (_SITE_COLUMNS, "SITE,NODES,FREE CPUS,RUNNING,WAITING,AGE", _site_row)
        if kinds == ["site"]
        else (_NODE_COLUMNS, "SITE,NAME,STATE,JOBS,FREE CPUS,FREE MEMORY,AGE", _node_row)
        if kinds == ["node"]
        else (_ENTRY_COLUMNS, "SITE,KIND,NAME,AGE", _entry_row)
    )
    is_whole = arguments.json or arguments.long
    wanted = arguments.columns or ([] if is_whole else columns)
    connection = options.open_queue(arguments).connection
    pages = directory.pages(
        connection, options.warn, kinds, arguments.where, wanted, long=arguments.long
    )
    first = next(pages, None)  # Before anything is printed, in case the pool refuses.
    pages = chain([first] if first else [], pages)
    if arguments.columns:
        check = partial(sites_spelling.check_columns, connection, kinds)
        pages = sites_spelling.watching_columns(pages, arguments.columns, check)
    ads = chain.from_iterable(map(directory.entries_of, pages))
    if arguments.json:
        _print_json(pages)
    elif arguments.long:
        sys.stdout.buffer.writelines(pages)
    elif arguments.csv:
        tables.print_csv(wanted, map(tables.harmless, ads))
    elif first is None:
        sites_spelling.check_search(connection, kinds, arguments.where)
        hint = "; --all looks at nodes and other entries too" * (kinds == ["site"])
        say(f"qs: no {'sites' if kinds == ['site'] else 'entries'} match{hint}")
    elif arguments.columns:
        tables.print_table(wanted, ([*map(tables.cell, ad.values())] for ad in ads))
    else:
        tables.print_table(header.split(","), map(row, ads))
    return 0


def _read(words: list[str]) -> Namespace:
    parser = options.parser(
        "sites",
        "List this pool and the sites beneath it, or what they publish.",
        "[--nodes | --all | --kind KIND] [--where EXPR] [--columns A,B] [--json | --long | --csv]\n"
        "       [--from LDIF_FILE|LDAP_URL] [--ldif]",
        "qs sites --nodes --where 'GPUs > 0 && !Silent'",
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--nodes", action="store_true", help="the sites' nodes")
    which.add_argument("--all", action="store_true", help="entries of every kind")
    which.add_argument("--kind", action="append", help="such as storage; may be repeated")
    add = parser.add_argument_group("GLUE and LDAP").add_argument
    add(
        "--from",
        dest="sources",
        action="append",
        metavar="SOURCE",
        help="an LDIF file, - or ldap://HOST:PORT/BASE; may be repeated",
    )
    add(
        "--timeout",
        type=checked(parse_seconds),
        metavar="TIME",
        help="of that server; default: 30s",
    )
    add("--ldif", action="store_true", help="write GLUE 2, beneath o=glue")
    add("--root", action="store_true", help="with the entry o=glue itself, for an empty server")
    return listing.read_listing_options(parser, words)


def _with_glue(arguments: Namespace, kinds: list[str]) -> int:
    from qyard.cli import sites_glue

    if arguments.root and not arguments.ldif:
        raise InputError("--root goes only with --ldif")
    for name in ("json", "long", "csv", "columns"):
        if arguments.ldif and getattr(arguments, name):
            raise InputError(f"--{name} does not go with --ldif")
    if arguments.sources:
        return sites_glue.show_from(arguments, kinds)
    pages = directory.pages(
        options.open_queue(arguments).connection, options.warn, kinds, arguments.where
    )
    sites_glue.print_ldif(chain.from_iterable(map(directory.entries_of, pages)), arguments)
    return 0


def _kinds(arguments: Namespace) -> list[str]:
    """Empty for all. A condition on Kind chooses for itself."""
    if arguments.kind:
        return [kind.strip().lower() for word in arguments.kind for kind in word.split(",")]
    if arguments.nodes:
        return ["node"]
    unquoted = re.sub(r'"(?:[^"\\]|\\.)*"', "", arguments.where or "")
    return [] if arguments.all or re.search(r"(?i)\bkind\b", unquoted) else ["site"]


def _print_json(pages: Iterable[bytes]) -> None:
    opening = b"[\n"
    for page in pages:
        lines = page[:-1].replace(b"\n", b",\n")
        if not lines.isascii() or b"\x7f" in lines:
            lines = re.sub(_UNSAFE, lambda found: b"\\u%04x" % found[0][-1], lines)
        sys.stdout.buffer.writelines((opening, lines))
        opening = b",\n"
    sys.stdout.buffer.write(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _site_row(ad: Json) -> list[str]:
    counts = [tables.cell(ad[name]) for name in ("RunningJobs", "WaitingJobs")]
    return [ad["Site"], tables.cell(ad["Nodes"]), _free_cpus(ad), *counts, _age(ad)]


def _node_row(ad: Json) -> list[str]:
    memory = "/".join(_size(ad[name]) for name in ("FreeMemory", "Memory"))
    state = [tables.cell(ad[name]) for name in ("Site", "Name", "State", "RunningJobs")]
    return [*state, _free_cpus(ad), memory, _age(ad)]


def _entry_row(ad: Json) -> list[str]:
    return [ad["Site"], ad["Kind"], ad["Name"], _age(ad)]


def _free_cpus(ad: Json) -> str:
    return "/".join(tables.cell(ad[name]) or "?" for name in ("FreeCpus", "Cpus"))


def _size(mib: object) -> str:
    return format_size(mib * MIB) if type(mib) is int and mib >= 0 else "?"


def _age(ad: Json) -> str:
    return _age_in_words(ad["Age"], ad["Silent"])


@lru_cache(256)
def _age_in_words(age_s: float, is_silent: bool) -> str:
    return format_seconds(age_s) + ", silent" * is_silent
