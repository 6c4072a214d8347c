"""A job's ad in Slurm's words."""

import os
import time
from collections.abc import Callable

from qyard.client.connection import Json
from qyard.client.slurm_ids import index_of
from qyard.formats.scripts.placing import ANYWHERE
from qyard.model.errors import InputError, suggestion
from qyard.model.task_numbers import task_number

CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    # No job here is ever in one of these, but a filter may name them.
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "PREEMPTED": "PR",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "STOPPED": "ST",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
}
LIVE = ("PENDING", "RUNNING", "SUSPENDED")
_BY_STATE = {"running": "RUNNING", "suspended": "SUSPENDED", "done": "COMPLETED"}
_BY_CAUSE = {
    "time": "TIMEOUT",
    "memory": "OUT_OF_MEMORY",
    "lost": "NODE_FAIL",
    "dependency": "CANCELLED",
}
_REASONS = {"waiting": "Dependency", "held": "JobHeldUser", "idle": "Resources"}


def states_named(words: list[str]) -> set[str]:
    names = {code: name for name, code in CODES.items()} | {name: name for name in CODES}
    for word in words:
        if word.upper() not in (*names, "ALL"):
            raise InputError(f"{word!r} is not a job's state", fix=suggestion(word, CODES))
    chosen = {names.get(word.upper(), "") for word in words}
    return set(CODES) if "" in chosen else chosen


def state(ad: Json) -> str:
    if ad["JobState"] == "failed":
        return _BY_CAUSE.get(ad.get("FailureCause", ""), "FAILED")
    return (
        "CANCELLED" if ad["JobState"] == "cancelled" else _BY_STATE.get(ad["JobState"], "PENDING")
    )


def job_id(ad: Json) -> str:
    """For jobs that are shown as one, `Folded` holds their indexes."""
    index = f"[{ad['Folded']}]" if "Folded" in ad else index_of(ad)
    return str(ad["ClusterId"]) + ("" if index is None else f"_{index}")


def number(ad: Json) -> int:
    is_whole = "Folded" in ad or index_of(ad) is None
    return int(ad["ClusterId"]) if is_whole else task_number(ad["ClusterId"], ad["ProcId"])


def name(ad: Json) -> str:
    return str(ad.get("JobBatchName") or os.path.basename(ad["Cmd"]))


def partition(ad: Json) -> str:
    return str(ad.get("Partition") or ad.get("Queue") or ANYWHERE)


def node(ad: Json) -> str:
    return "" if state(ad) == "PENDING" else ad.get("RemoteHost") or ad.get("LastRemoteHost", "")


def nodes(ad: Json) -> str:
    every = ad.get("AllRemoteHosts") or ad.get("LastRemoteHosts")
    return ",".join(dict.fromkeys(every.split(","))) if every and node(ad) else node(ad)


def node_count(ad: Json) -> int:
    return int(_figure(ad, "MinHosts")) or 1


def cpus(ad: Json) -> int:
    return int(_figure(ad, "RequestCpus") or 1) * node_count(ad)


def reason(ad: Json) -> str:
    if (
        state(ad) == "PENDING"
        and ad["JobState"] != "held"
        and _figure(ad, "BeginTime") > time.time()
    ):
        return "BeginTime"
    return _REASONS.get(ad["JobState"], "None")


def started_at(ad: Json) -> int:
    return 0 if state(ad) == "PENDING" else int(_figure(ad, "JobCurrentStartDate"))


def elapsed_s(ad: Json) -> int:
    if ad["JobState"] == "running" and started_at(ad):
        return max(0, int(time.time()) - started_at(ad))
    return int(_figure(ad, "RemoteWallClockTime")) if started_at(ad) else 0


def ended_at(ad: Json) -> int:
    """The pool keeps no date for the end of a job that never started, so its QDate stands in."""
    return 0 if state(ad) in LIVE else started_at(ad) + elapsed_s(ad) or int(ad["QDate"])


def eligible_at(ad: Json) -> int:
    return int(max(ad["QDate"], _figure(ad, "BeginTime")))


def restarts(ad: Json) -> int:
    return max(0, int(ad["NumJobStarts"]) - 1)


def limit_s(ad: Json) -> int:
    return int(_figure(ad, "AllowedExecuteDuration"))


def limit(ad: Json, used_s: int = 0, *, short: bool = False) -> str:
    return clock(max(0, limit_s(ad) - used_s), short=short) if limit_s(ad) else "UNLIMITED"


def exit_code(ad: Json) -> str:
    by_us = 9 if ad.get("FailureCause") == "memory" else 15 if started_at(ad) else 0
    if state(ad) in ("TIMEOUT", "CANCELLED", "OUT_OF_MEMORY"):
        return f"0:{by_us}"
    is_unexplained = state(ad) == "FAILED" and "ExitSignal" not in ad
    return f"{ad.get('ExitCode', int(is_unexplained))}:{ad.get('ExitSignal', 0)}"


def memory_mib(ad: Json) -> int:
    return int(_figure(ad, "RequestMemory"))


def memory(ad: Json) -> str:
    mib = memory_mib(ad)
    return "0" if not mib else f"{mib}M" if mib % 1024 else f"{mib // 1024}G"


def resources(ad: Json) -> str:
    count = node_count(ad)
    gpus, mib = (_figure(ad, name) * count for name in ("RequestGPUs", "RequestMemory"))
    optional = f",gres/gpu={gpus}" * bool(gpus) + f",mem={memory({'RequestMemory': mib})}" * bool(
        mib
    )
    return f"cpu={cpus(ad)}{optional},node={count}"


def path(attribute: str) -> Callable[[Json], str]:
    return lambda ad: os.path.join(ad["Iwd"], ad[attribute]) if attribute in ad else ""


def clock(seconds: float, *, short: bool = False) -> str:
    minutes, rest = divmod(int(seconds), 60)
    days, hours = divmod(minutes // 60, 24)
    if short and not days:
        return f"{hours}:{minutes % 60:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"
    return f"{days}-" * bool(days) + f"{hours:02}:{minutes % 60:02}:{rest:02}"


def date(seconds: int, otherwise: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds)) if seconds else otherwise


def _figure(ad: Json, attribute: str) -> float:
    """Some can be expressions in a job that a submit file made."""
    return value if isinstance(value := ad.get(attribute), int | float) else 0
