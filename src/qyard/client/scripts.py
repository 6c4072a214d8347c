"""From a #SBATCH or #PBS script, and options, to the body of a submission."""

import os
from collections.abc import Sequence
from typing import Literal

from qyard.client import submission
from qyard.client.connection import Json
from qyard.client.submission import Options, Warn
from qyard.client.surroundings import current_directory, current_environment
from qyard.formats.decoding import display_name
from qyard.formats.scripts import jobs, placing, values
from qyard.formats.scripts.reading import Reading, read_script
from qyard.model.errors import InputError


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
