"""qs jobs."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import chain

from qyard.cli import named_pools, options, tables
from qyard.cli.listing import read_listing_options, show
from qyard.cli.program import full_id, say, spoken_of
from qyard.client import workflows
from qyard.client.connection import Json
from qyard.client.queue import ALL_STATES, Queue, job_id
from qyard.host.collector import without_collection
from qyard.model.errors import InputError
from qyard.model.units import KIB, format_seconds, format_size

_JOB_COLUMNS = ["ClusterId", "ProcId", "JobBatchName", "Item", "JobState", "ExitCode"]
_JOB_COLUMNS += ["FailureCause", "LastRemoteHost", "RemoteWallClockTime", "MemoryUsage"]
_DAG_COLUMNS = ["DAGManJobId", "DAGNodeName", "NodeState", "NodeRetry", *_JOB_COLUMNS]


def jobs(words: list[str]) -> int:
    parser = options.parser(
        "jobs",
        "List live submissions; or, with an ID or a filter, single jobs.",
        "[ID...] [--all | --failed] [--where EXPR] [--columns A,B] [--json | --long | --csv]\n"
        "       qs jobs ID --graph",
        "qs jobs last --where 'ExitCode != 0' --columns Item,ExitCode",
    )
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="12, 12.3, 12/NAME or last; includes ended jobs"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--all", action="store_true", help="ended ones too")
    which.add_argument("--failed", action="store_true", help="only failed ones")
    parser.add_argument("--graph", action="store_true", help="a workflow, in the DOT language")
    arguments = read_listing_options(parser, words)
    per_job = ("failed", "where", "columns", "json", "long", "csv")
    is_per_job = any(getattr(arguments, name) for name in per_job)
    if arguments.graph and (is_per_job or len(arguments.ids) != 1):
        raise InputError("--graph takes one workflow and nothing else", fix="qs jobs last --graph")
    if arguments.graph:
        queue, workflow = named_pools.one_pool(arguments, arguments.ids[0])
        sys.stdout.write(workflows.graph(queue.connection, workflow))
        return 0
    states = ALL_STATES if arguments.all else ("failed",) if arguments.failed else ()
    if is_per_job or arguments.ids:
        pools = named_pools.each_pool(arguments, arguments.ids)
        listings = (_ads(queue, ids, arguments, states) for queue, ids in pools)
        first, columns = next(listings)
        ads = map(_with_pool, chain(first, chain.from_iterable(more for more, _ in listings)))
        header = ["ID", "STATE", "NODE", "TIME", "CPU", "MEMORY", "RESULT", "COMMAND"]
        is_live_only = not (states or arguments.ids)
        nothing = "no live jobs match; --all adds ended ones" if is_live_only else "no jobs match"
        return show(ads, arguments, columns, (header, job_row), nothing)
    header = ["ID", "OWNER", "JOBS", *map(str.upper, ALL_STATES), "NAME"]
    nothing = "no jobs yet" if arguments.all else "no live jobs; qs jobs --all shows ended ones"
    rows = chain.from_iterable(map(_submission_rows, options.open_queue(arguments).rolls(states)))
    if first_row := next(rows, None):
        with without_collection():
            tables.print_table(header, chain([first_row], rows))
    else:
        say(f"qs: {nothing}")
    return 0


def _ads(
    queue: Queue, ids: list[str], arguments: Namespace, states: Sequence[str]
) -> tuple[Iterator[Json], list[str]]:
    """A workflow that is named stands for its nodes. With them, the columns of a CSV."""
    if not ids:
        return queue.jobs(ids, states, arguments.where), _JOB_COLUMNS
    only = ["failed"] * arguments.failed
    of_nodes, others = workflows.nodes(queue.connection, ids, only, arguments.where)
    of_jobs = queue.jobs(others, states, arguments.where) if others else ()
    return chain(of_nodes, of_jobs), _JOB_COLUMNS if len(others) == len(ids) else _DAG_COLUMNS


def _with_pool(ad: Json) -> Json:
    return ad | {"Pool": pool} if (pool := spoken_of()) else ad


def _submission_rows(page: Json) -> list[tuple[str, ...]]:
    figures = [
        [str(n or "-") for n in (sum(counts.values()), *map(counts.get, ALL_STATES))]
        for counts in page["counts"]
    ]
    return [
        (
            str(row[0]),
            row[1],
            *figures[row[2]],
            _shortened(tables.command_line(row[4])) if row[4] else tables.cell(row[3]),
        )
        for row in page["rows"]
    ]


def job_row(ad: Json) -> list[str]:
    usage = ["-"] * 3
    if "RemoteWallClockTime" in ad:
        times = (ad["RemoteWallClockTime"], ad["RemoteUserCpu"] + ad["RemoteSysCpu"])
        usage = [*map(format_seconds, times), format_size(ad["ResidentSetSize"] * KIB)]
    result = ad.get("FailureMessage") or ad.get("HoldReason") or "-"
    node = ad.get("RemoteHost") or ad.get("LastRemoteHost") or "-"
    hosts = ad.get("AllRemoteHosts") or ad.get("LastRemoteHosts") or ""
    if others := len(set(hosts.split(","))) - 1:
        node += f"+{others}"
    command = _shortened(
        tables.command_line(ad["Argv"]) if "Argv" in ad else ad.get("NodeFile", "-")
    )
    name = f"{ad['DAGManJobId']}/{ad['DAGNodeName']}" if "NodeRole" in ad else job_id(ad)
    return [
        full_id(name),
        ad.get("NodeState") or ad["JobState"],
        node,
        *usage,
        _shortened(result.splitlines()[0]) if "NodeRole" in ad else result.splitlines()[0],
        command,
    ]


def _shortened(text: str) -> str:
    return text if len(text) <= 80 else text[:79] + "…"
