"""squeue."""

import os
import time
from collections.abc import Iterable

from qyard.client.connection import Json
from qyard.client.queue import LIVE_STATES, Queue, open_queue
from qyard.client.slurm_ids import index_of
from qyard.compat.slurm import ads, calling, columns, finding, folding
from qyard.compat.slurm.columns import Column
from qyard.formats.scripts import values
from qyard.formats.scripts.getopt import Given, Grammar
from qyard.model.errors import InputError, RefusedError

SHOWN_AFTER_END_S = 300  # Slurm's MinJobAge.

_GRAMMAR = Grammar(
    "squeue",
    [
        *calling.COMMON,
        *("A,account=", "j,jobs=", "me", "n,name=", "w,nodelist=", "p,partition=", "t,states="),
        *("u,user=", "a,all", "r,array", "o,format=", "O,Format=", "l,long", "h,noheader"),
        *("noconvert", "only-job-state", "S,sort=", "start", "i,iterate="),
    ],
)
_SHORT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %R"


def _end(ad: Json) -> int:
    expected = ads.started_at(ad) and ads.limit_s(ad) and ads.started_at(ad) + ads.limit_s(ad)
    return ads.ended_at(ad) or expected


def _index(ad: Json) -> object:
    return ad.get("Folded") or ("N/A" if index_of(ad) is None else index_of(ad))


def _gpus(ad: Json) -> str:
    return f"gres/gpu:{ad['RequestGPUs']}" if ad.get("RequestGPUs") else "N/A"


_COLUMNS: dict[str, Column[Json]] = {
    "i": Column("jobarrayid", "JOBID", ads.job_id),
    "A": Column("jobid", "JOBID", ads.number),
    "F": Column("arrayjobid", "ARRAY_JOB_ID", lambda ad: ad["ClusterId"]),
    "K": Column("arraytaskid", "ARRAY_TASK_ID", _index),
    "j": Column("name", "NAME", ads.name),
    "u": Column("username", "USER", lambda ad: ad["Owner"]),
    "a": Column("account", "ACCOUNT", lambda ad: ad.get("Account", "(null)")),
    "k": Column("comment", "COMMENT", lambda ad: ad.get("Comment", "(null)")),
    "q": Column("qos", "QOS", lambda ad: "(null)"),
    "P": Column("partition", "PARTITION", ads.partition),
    # Nextflow knows no OOM, and takes a job in a state that it does not know for lost.
    "t": Column("statecompact", "ST", lambda ad: ads.CODES[ads.state(ad)].replace("OOM", "F")),
    "T": Column("state", "STATE", ads.state),
    "r": Column("reason", "REASON", ads.reason),
    "R": Column(
        "reasonlist", "NODELIST(REASON)", lambda ad: ads.nodes(ad) or f"({ads.reason(ad)})"
    ),
    "N": Column("nodelist", "NODELIST", ads.nodes),
    "B": Column("batchhost", "EXEC_HOST", lambda ad: ads.node(ad) or "n/a"),
    "D": Column("numnodes", "NODES", ads.node_count),
    "C": Column("numcpus", "CPUS", ads.cpus),
    "c": Column("mincpus", "MIN_CPUS", lambda ad: ad["RequestCpus"]),
    "m": Column("minmemory", "MIN_MEMORY", ads.memory),
    "b": Column("tres-per-node", "TRES_PER_NODE", _gpus),
    "f": Column("feature", "FEATURES", lambda ad: ad.get("Features", "(null)")),
    "E": Column("dependency", "DEPENDENCY", lambda ad: ad.get("After", "(null)")),
    "Q": Column("prioritylong", "PRIORITY", lambda ad: ad["JobPrio"]),
    "M": Column("timeused", "TIME", lambda ad: ads.clock(ads.elapsed_s(ad), short=True)),
    "l": Column("timelimit", "TIME_LIMIT", lambda ad: ads.limit(ad, short=True)),
    "L": Column("timeleft", "TIME_LEFT", lambda ad: ads.limit(ad, ads.elapsed_s(ad), short=True)),
    "V": Column("submittime", "SUBMIT_TIME", lambda ad: ads.date(ad["QDate"], "N/A")),
    "S": Column("starttime", "START_TIME", lambda ad: ads.date(ads.started_at(ad), "N/A")),
    "e": Column("endtime", "END_TIME", lambda ad: ads.date(_end(ad), "N/A")),
    "o": Column("command", "COMMAND", lambda ad: ad["Cmd"]),
    "Z": Column("workdir", "WORK_DIR", lambda ad: ad["Iwd"]),
    "p": Column("priority", "PRIORITY", lambda ad: ad["JobPrio"]),
    "y": Column("nice", "NICE", lambda ad: -ad["JobPrio"]),
    "w": Column("wckey", "WCKEY", lambda ad: ad.get("WCKey", "(null)")),
    "v": Column("reservation", "RESERVATION", lambda ad: "(null)"),
    "Y": Column("schednodes", "SCHEDNODES", lambda ad: "(null)"),
    **columns.without_letters(
        Column("tres", "TRES_ALLOC", ads.resources),
        Column("tres-alloc", "TRES_ALLOC", ads.resources),
        Column("gres", "TRES_PER_NODE", _gpus),
        Column("tres-per-job", "TRES_PER_JOB", _gpus),
        Column("cluster", "CLUSTER", lambda ad: "qyard"),
        Column("exit_code", "EXIT_CODE", ads.exit_code),
        Column("restartcnt", "RESTART_COUNT", ads.restarts),
    ),
}


def squeue(words: list[str]) -> int:
    options, rest = calling.read(_GRAMMAR, words, "squeue [OPTIONS]")
    every_s = [values.count(one.value) for one in options if one.name == "iterate"]
    while True:
        _show(options.copy(), rest)
        if not every_s:
            return 0
        print(flush=True)
        time.sleep(every_s[-1])


def _show(options: list[Given], rest: list[str]) -> None:
    last, queue = {given.name: given.value for given in options}, open_queue()
    if "me" in last:
        options.append(Given("user", queue.owner()))
    if "start" in last:
        last.setdefault("format", _START)
        options.append(Given("states", last.setdefault("states", "PD")))
    states = ads.states_named(calling.listed(options, "states")) or set(ads.LIVE)
    options += [] if "states" in last else [Given("states", ",".join(states))]
    ids = finding.split_ids([*(one.value for one in options if one.name == "jobs"), *rest])
    found = finding.filtered(_jobs(queue, ids, options, states), options)
    rows: Iterable[Json] = (folding.unfolded if "array" in last else folding.folded)(found)
    for key in reversed(calling.listed(options, "sort")):
        rows = _sorted(rows, key)
    usual = _LONG if "long" in last else os.environ.get("SQUEUE_FORMAT") or _SHORT
    usual = "%.18i %.2t" if "only-job-state" in last else usual
    text = columns.as_letters(last["Format"], _COLUMNS) if "Format" in last else usual
    if last.keys() & {"long", "iterate"} and "noheader" not in last:
        print(time.asctime())  # Scripts count on this line when they skip the header.
    for line in columns.lines(
        last.get("format", text), _COLUMNS, rows, header="noheader" not in last
    ):
        print(line)


def _jobs(queue: Queue, ids: list[str], options: list[Given], states: set[str]) -> Iterable[Json]:
    only_live = LIVE_STATES if states <= set(ads.LIVE) else ()
    if ids:
        if not (ours := finding.named(queue, ids)) and len(ids) == 1:
            raise RefusedError(finding.NO_SUCH_JOB)
        return queue.jobs(ours, only_live, fold=True) if ours else ()
    if only_live:
        return queue.jobs(fold=True)
    return finding.recent(queue, options, time.time() - SHOWN_AFTER_END_S, fold=True)


def _sorted(rows: Iterable[Json], key: str) -> list[Json]:
    if (letter := key.lstrip("+-")) not in _COLUMNS:
        raise InputError(f"jobs cannot be sorted by {letter!r}", fix="give a letter of --format")
    figures = {"M": ads.elapsed_s, "l": ads.limit_s}

    def order(ad: Json) -> tuple[float, int, str]:
        if letter == "i":
            return ad["ClusterId"], ad["ProcId"], ""
        value = figures.get(letter, _COLUMNS[letter].value)(ad)
        return (value, 0, "") if isinstance(value, int | float) else (0, 0, str(value))

    return sorted(rows, key=order, reverse=key.startswith("-"))
