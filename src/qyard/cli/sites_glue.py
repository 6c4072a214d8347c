"""qs sites --from and --ldif."""

import re
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator

from qyard.classad import Expr
from qyard.cli import listing, options, sites_spelling, tables
from qyard.cli.program import say
from qyard.client.connection import Json
from qyard.formats.decoding import MAX_WARNINGS
from qyard.grid.glue.kinds import CLUSTER, QUEUE, SITE, SUBCLUSTER
from qyard.grid.glue.reading import MAX_NAMES_KEPT, Reading
from qyard.grid.glue.writing import ROOT_ENTRY, Writer
from qyard.model.errors import InputError, QyardError, RefusedError, UnreachableError
from qyard.model.ldap_entries import IncompleteError, LdapEntry
from qyard.model.units import format_seconds, parse_seconds
from qyard.model.validation import checked_expression

_COLUMNS = ["Site", "Kind", "Name", "Cpus", "FreeCpus", "RunningJobs", "WaitingJobs"]
_COLUMNS += ["MaxWallTime", "Age", "Silent"]
_COMMON = (*_COLUMNS, "Cluster", "Schema", "DN")
_HEADER = ["SITE", "KIND", "NAME", "FREE CPUS", "RUNNING", "WAITING", "TIME LIMIT", "AGE"]
_WRITTEN_LAST = (QUEUE, SUBCLUSTER, "node", "storage", "service")


class _Warnings:
    def __init__(self) -> None:
        self.count = 0

    def __call__(self, text: str) -> None:
        self.count += 1
        if self.count <= MAX_WARNINGS:
            options.warn(tables.visible(text))


def show_from(arguments: Namespace, kinds: list[str]) -> int:
    """What could be read is shown, and then the errors of the sources that failed or broke off."""
    if arguments.pool:
        raise InputError("--from takes the place of a pool, so --pool does not go with it")
    condition, warn, failures = _condition(arguments.where), _Warnings(), list[QyardError]()
    sources = [*dict.fromkeys(arguments.sources)]
    with Reading(warn, time.time()) as reading:
        for source in sources:
            try:
                for entry in _entries(source, arguments.timeout, warn):
                    reading.add(entry)
            except (IncompleteError, UnreachableError, RefusedError) as error:
                failures.append(error)
        if warn.count > MAX_WARNINGS:
            options.warn(f"and {warn.count - MAX_WARNINGS:,} more warnings")
        if reading.kinds or not failures:
            _show(reading, kinds, condition, arguments)
    sys.stdout.flush()
    for failure in failures[:-1]:
        say(f"qs: {failure}")
    if failures:
        raise failures[-1]
    return 0


def _show(reading: Reading, kinds: list[str], condition: Expr | None, arguments: Namespace) -> None:
    if reading.kinds and len(reading.names) + len(reading.kinds) < MAX_NAMES_KEPT:
        named = sites_spelling.names_in(arguments.where).union(arguments.columns or ())
        sites_spelling.point_out("attribute", named, reading.names.union(_COMMON))
        sites_spelling.point_out("kind", kinds, reading.kinds)
    if arguments.ldif:
        print_ldif(_writable(reading, kinds, condition), arguments)
        return
    ads = (common | own for common, own in reading.ads(kinds, condition))
    if columns := arguments.columns or _COLUMNS * arguments.csv:
        ads = (tables.project(ad, columns) for ad in ads)
    ads = (tables.harmless(ad) for ad in ads) if arguments.csv else ads
    listing.show(ads, arguments, _COLUMNS, (_HEADER, _row), "no entries match")


def print_ldif(ads: Iterable[Json], arguments: Namespace) -> None:
    writer = Writer(time.time(), is_of_pool=not arguments.sources)
    sys.stdout.write(ROOT_ENTRY * arguments.root)
    sys.stdout.writelines(map(writer.ldif, ads))


def _condition(where: str | None) -> Expr | None:
    unquoted = re.sub(r'"(?:[^"\\]|\\.)*"', "", where or "")
    if dashed := re.search(r"(?i)\b(?:nordugrid|mds)(?:-[a-z]+)+", unquoted):
        fix = f"write {dashed[0].replace('-', '_')}"
        raise InputError(f"{dashed[0]} would be read as a subtraction", fix=fix, where="--where")
    return None if where is None else checked_expression(where, "--where")


def _entries(source: str, timeout: str | None, warn: _Warnings) -> Iterator[LdapEntry]:
    if re.match(r"\s*[A-Za-z]+://", source):
        from qyard.grid.glue.querying import TIMEOUT_S, read_server

        timeout_s = parse_seconds(timeout) if timeout else TIMEOUT_S
        return read_server(source, warn, max(timeout_s, 0.001))
    from qyard.formats.ldif import read_ldif

    return read_ldif(source, warn)


def _writable(reading: Reading, kinds: list[str], condition: Expr | None) -> Iterator[Json]:
    """Parents first."""
    for kind in (SITE, CLUSTER):
        if kind in kinds or not kinds:
            yield from (common for common, _ in reading.ads([kind], condition))
    left_out = Counter[str]()
    for common, own in reading.ads(kinds, condition):
        if (kind := common["Kind"]) in (SITE, CLUSTER):
            continue
        if kind in _WRITTEN_LAST or own.get("GLUE2ServiceType", "").startswith("qyard."):
            yield common
        elif not (kind == "group" or (kind in ("manager", "software") and "Cluster" in common)):
            left_out[kind] += 1
    if left_out:
        listed = ", ".join(f"{count:,} {kind}" for kind, count in left_out.most_common(20))
        say(f"qs: left out the kinds that are not written: {tables.visible(listed)}")


def _row(ad: Json) -> list[str]:
    site, kind, name, cpus, free, *jobs = (tables.cell(ad.get(n)) or "-" for n in _COLUMNS[:7])
    room = "-" if cpus == free == "-" else f"{free}/{cpus}"
    limit, age = (_time(ad.get(name)) for name in ("MaxWallTime", "Age"))
    return [site, kind, name, room, *jobs, limit, age + ", silent" * (ad["Silent"] is True)]


def _time(seconds: object) -> str:
    return format_seconds(seconds) if type(seconds) is int else "-"
