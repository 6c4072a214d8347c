"""qs usage."""

import json
import math
import time
from argparse import ArgumentTypeError
from datetime import date, timedelta

from qyard.cli import options, tables
from qyard.cli.program import counted, full_id, say
from qyard.client.connection import Json
from qyard.model.errors import InputError
from qyard.model.units import MIB, format_seconds, format_size, parse_seconds

_DAY_S = 86_400
_COLUMNS = ["user", "period", "runs", "failed"]
_COLUMNS += ["cpu_hours", "used_cpu_hours", "gpu_hours", "memory_gib_hours"]
_HEADER = ["USER", "RUNS", "FAILED", "CPU HOURS", "BUSY", "GPU HOURS", "MEMORY GIB HOURS"]


def usage(words: list[str]) -> int:
    parser = options.parser(
        "usage",
        "Sum up what your jobs have had, or for an admin everybody's, and suggest smaller\n"
        "requests where jobs asked for far more than they used. Days are those of UTC.",
        "[--since WHEN] [--until WHEN] [--by PERIOD] [--user NAME] [--json | --csv]",
        "qs usage --since 12w --by week",
    )
    add = parser.add_argument
    add("--since", type=_first_day, metavar="WHEN", help="such as 2030-01-31 or 7d; default: 30d")
    add("--until", type=_last_day, metavar="WHEN", help="the last day; default: today")
    add("--by", choices=("day", "week", "month", "year"), help="a row for each")
    add("--user", metavar="NAME", help="only this one")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="with the suggestions")
    form("--csv", action="store_true", help="without them")
    arguments = parser.read(words)
    request = {key: getattr(arguments, key) for key in ("since", "until", "by", "user")}
    report = options.open_queue(arguments).connection.call("usage", request)
    if arguments.json:
        print(json.dumps(report))
    elif arguments.csv:
        tables.print_csv(_COLUMNS, (tables.project(row, _COLUMNS) for row in report["usage"]))
    elif not report["usage"]:
        say(f"qs: nothing ran from {report['since']} to {report['until']}")
    else:
        _print_report(report, by=arguments.by)
    return 0


def _print_report(report: Json, by: str | None) -> None:
    say(f"qs: from {report['since']} to {report['until']}, in UTC")
    rows = ([row["period"]] * bool(by) + _cells(row) for row in report["usage"])
    tables.print_table([by.upper(), *_HEADER] if by else _HEADER, rows)
    is_of_many = len({row["user"] for row in report["usage"]}) > 1
    for one in report["suggestions"]:
        whose = f" of {one['user']}" * is_of_many
        which = f"{counted(one['runs'], 'run')}, last in {full_id(one['cluster'])}"
        print()
        print(tables.visible(f"{one['name']}{whose} ({which}) asked for:"))
        print("\n".join(_advice(one)))


def _cells(row: Json) -> list[str]:
    busy = f"{row['used_cpu_hours'] / row['cpu_hours']:.0%}" if row["cpu_hours"] else "-"
    cpu, *rest = (_hours(row[f"{what}_hours"]) for what in ("cpu", "gpu", "memory_gib"))
    return [row["user"], f"{row['runs']:,}", f"{row['failed']:,}", cpu, busy, *rest]


def _hours(hours: float) -> str:
    if hours < 0.001:
        return "<0.001" if hours else "-"
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.3f}"


def _advice(suggestion: Json) -> list[str]:
    lines, better = [], []
    if one := suggestion["cpus"]:
        lines.append(f"  {one['requested']:,} CPUs, and kept at most {one['used']:.1f} busy")
        better.append(f"--cpus {one['suggested']}")
    if one := suggestion["memory"]:
        asked, used, size = (format_size(one[k] * MIB) for k in ("requested", "used", "suggested"))
        lines.append(f"  {asked} of memory, and used at most {used}")
        better.append(f"--memory {size}")
    if one := suggestion["time"]:
        asked, used, span = (format_seconds(one[k]) for k in ("requested", "used", "suggested"))
        lines.append(f"  a time of {asked}, and took at most {used}")
        better.append(f"--time {span}")
    return [*lines, f"  try: {' '.join(better)}"]


def _first_day(text: str) -> str:
    """Seven days are today and the six before it."""
    return _day(text, included=1)


def _last_day(text: str) -> str:
    return _day(text, included=0)


def _day(text: str, included: int) -> str:
    today = date(*time.gmtime()[:3])
    if text in ("today", "yesterday"):
        return str(today - timedelta(text == "yesterday"))
    try:
        if not text[-1:].isalpha():
            return str(date.fromisoformat(text))
        days = math.ceil(parse_seconds(text) / _DAY_S)
        return str(today - timedelta(max(0, days - included)))
    except (ValueError, OverflowError, InputError):
        fix = "write, for example, 2030-01-31, today, 7d or 12w"
        raise ArgumentTypeError(f"{text!r} is neither a date nor a time ago; {fix}") from None
