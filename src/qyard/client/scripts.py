"""Submitting a #SBATCH or #PBS script: the body, and then what only its pool can settle."""

import os
from bisect import bisect_left
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from qyard.client import spreading, submission
from qyard.client.connection import Json
from qyard.client.submission import Options, Warn
from qyard.client.surroundings import current_directory, current_environment
from qyard.formats.decoding import display_name
from qyard.formats.scripts import jobs, placing, values
from qyard.formats.scripts.reading import Reading, read_script
from qyard.model.errors import InputError, RefusedError
from qyard.model.task_numbers import from_task_number

if TYPE_CHECKING:
    from qyard.client.queue import Queue

_WISHES = {"Partition": "partition", "Queue": "queue", "Features": "feature", "GpuType": "GPU type"}


def for_script(
    path: str,
    data: bytes,
    kind: Literal["slurm", "pbs"],
    arguments: Sequence[str],
    options: Options,
    warn: Warn,
    array: str | None = None,
) -> Json:
    """With the options of qs, of which some must be known before variables and names are made."""
    reading = read_script(data, display_name(path), kind, current_environment())
    request = reading.request
    request.name = options.get("name") or request.name
    if array is not None:
        values.set_array(request, array)
    if nodes := options.get("nodes"):
        request.nodes = request.most_nodes = nodes
    if cpus := options.get("cpus"):
        request.cpus_per_task = max(1, cpus // request.task_count)
        request.cpus = cpus
    if options.get("memory") is not None:
        request.memory = None
    if (gpus := options.get("gpus")) is not None:
        request.gpus, request.gpus_per_task, request.are_gpus_in_all = int(gpus), 0, False
        if not request.gpus:
            placing.wish_for(request, "GpuType", "")
    if "test-only" in request.switches:
        fix = "take it out, and write qs submit --dry-run"
        raise InputError("--test-only is for sbatch", fix=fix, where=reading.name)
    if "wait" in request.switches:
        request.warn("--wait is for sbatch; write qs submit --wait", reading.name)
    return for_reading(reading, arguments, options, warn)


def for_reading(reading: Reading, arguments: Sequence[str], options: Options, warn: Warn) -> Json:
    request, directory = reading.request, current_directory()
    for warning in request.warnings:
        warn(warning)
    part = jobs.as_part(reading, arguments, directory, current_environment())
    job = part["job"]
    is_joined = job["stdout"] == job["stderr"] and options.get("stderr") is None
    body = submission.with_options(part, options, warn)
    if is_joined:
        job["stderr"] = job["stdout"]
    if transfer := job["transfer"]:
        job["transfer"] = transfer | {"program": False, "keep_paths": True}  # It is in the spec.
        job["cwd"] = job["cwd"] if request.cwd or options.get("cwd") else directory
    waits = [{"job": job_id, "on": on, "each": each} for job_id, on, each in request.after]
    return body | {
        "environment": jobs.exported(request, body["environment"]),
        "max_running": body["max_running"] or request.max_running,
        "after": [*body["after"], *waits],
        "umask": body["umask"] if request.umask is None else request.umask,
    }


def name_pool(body: Json, pool: str | None) -> Json:
    """So that the script's own sbatch and scancel reach the pool that it runs in."""
    if pool and (job := body["parts"][0]["job"]).get("script"):
        is_path = pool != "personal" and os.path.exists(pool)
        job["env"].setdefault("QYARD_POOL", os.path.abspath(pool) if is_path else pool)
    return body


def settle(body: Json, queue: "Queue", warn: Warn) -> Json:
    (part,) = body["parts"]
    job = part["job"]
    for attribute, noun in _WISHES.items():
        if not isinstance(text := job["requirements"], str):
            break
        if (lenience := placing.leniently(attribute)) not in text:
            continue
        if queue.nodes(f"{attribute} isnt undefined"):
            job = job | {"requirements": text.replace(lenience, "", 1)}
        else:
            wished = f"the {noun} {job['attrs'][attribute]} is ignored"
            warn(f"{wished}, since no node of this pool has the attribute {attribute}")
    job = spreading.fitted(job, queue, warn)
    after = [
        one | {"job": job_id}
        for one in body["after"]
        for job_id in _awaited(queue, one["job"], job["name"])
    ]
    return body | {"parts": [part | {"job": job}], "after": after}


def find_job(queue: "Queue", slurm_id: str) -> str:
    """Our id for 12, 12_3, or the number of a job of an array."""
    cluster, _, index = slurm_id.partition("_")
    if not index:
        found = from_task_number(int(cluster))
        return f"{found[0]}.{found[1]}" if found else cluster
    first, wanted = next(queue.jobs([f"{cluster}.0"])), int(index)

    def index_at(proc: int) -> int:
        return index_of(next(queue.jobs([f"{cluster}.{proc}"]))) or 0

    # A script's indexes rise, and most have no gaps.
    procs = range(sum(queue.counts([cluster]).values()))
    proc = wanted - (index_of(first) or 0)
    if proc in procs and index_at(proc) == wanted:
        return f"{cluster}.{proc}"
    if jobs.KIND_ATTRIBUTE not in first:
        if ad := next(queue.jobs([cluster], where=f'Item is "{wanted}"'), None):
            return f"{cluster}.{ad['ProcId']}"
    elif (proc := bisect_left(procs, wanted, key=index_at)) in procs and index_at(proc) == wanted:
        return f"{cluster}.{proc}"
    raise RefusedError(f"there is no job {slurm_id}")


def index_of(ad: Json) -> int | None:
    """A job's index in its array. Jobs that no script made go by their place if they must."""
    item = ad.get("Item", "")
    if item.isascii() and item.isdigit() and len(item) < 19:
        return int(item)
    return int(ad["ProcId"]) if "Item" in ad or ad["ProcId"] else None


def _awaited(queue: "Queue", written: str, name: str) -> list[str]:
    if written == "singleton":
        wanted, live = (queue.owner(), name), queue.submissions()
        return [str(s["ClusterId"]) for s in live if (s["Owner"], s["JobBatchName"]) == wanted]
    return [find_job(queue, written) if written.replace("_", "").isdigit() else written]
