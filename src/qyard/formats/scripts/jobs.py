"""From a script that has been read to a part of a submission, in its JSON form."""

import os
import pwd
import re
import socket
from collections.abc import Mapping, Sequence
from typing import Any

from qyard.formats.scripts import file_names, placing
from qyard.formats.scripts.reading import Reading
from qyard.formats.scripts.request import Request

KIND_ATTRIBUTE = "ScriptKind"
MOST_NODES_ATTRIBUTE = "MaxNodes"  # Only where the number is left to the pool.
# Without the submitter's environment, both systems start from a login shell's. This stands for it.
_OF_A_LOGIN = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|LANG|TZ|BASH_ENV|MODULE\w*|LMOD_\w*|BASH_FUNC_(_?module|ml)\S*"
)
_TO_FIND_THE_POOL = ("QYARD_HOME", "QYARD_POOL", "QYARD_CONFIG_DIR", "XDG_STATE_HOME")


def as_part(
    reading: Reading, arguments: Sequence[str], directory: str, environ: Mapping[str, str]
) -> dict[str, Any]:
    request, user = reading.request, user_name()
    request.name = request.name or os.path.basename(reading.name)
    if request.kind == "slurm":
        streams, start = file_names.slurm_streams(request, user), directory
    else:
        streams, start = file_names.pbs_streams(request, directory, user), environ.get("HOME", "")
        request.cwd = file_names.pbs_fixed(request, request.cwd, directory, user)
    wishes = (placing.leniently(name) + f"({wish})" for name, wish in request.wishes.items())
    conditions = [f"({one})" for one in (*wishes, *request.conditions.values()) if one]
    signal, warning_s, warns_shell = request.warning or (0, 0, False)
    env = named_variables(request, environ)
    variables = _slurm_variables(request, directory) if request.kind == "slurm" else {}
    variables |= _pbs_variables(request, directory, environ) if request.speaks_pbs else {}
    labels = request.labels | {KIND_ATTRIBUTE: request.kind}
    job: dict[str, Any] = {
        "argv": [reading.name, *arguments],
        "cwd": os.path.join(directory, request.cwd) if request.cwd else start or directory,
        **dict(zip(("stdin", "stdout", "stderr"), streams, strict=True)),
        "inherit_env": True,
        "env": env,
        "requests": request.requests,
        "time_limit_s": request.time_s or None,
        "requirements": " && ".join(conditions) or "true",
        "attrs": {name: placing.quoted(text) for name, text in labels.items()},
        "rerun": request.rerun,
        "priority": request.priority,
        "hold": request.hold,
        "name": request.name,
        "exclusive": request.exclusive or request.memory == (0, "node"),  # All of the memory.
        "begin_at": request.begin_at,
        "transfer": None,
        "script": {
            "kind": request.kind,
            "interpreter": reading.interpreter,
            "text": reading.text,
            "variables": {name: value for name, value in variables.items() if name not in env},
            "appends": bool(request.appends),
            "tasks": request.total_tasks,
            "warning_signal": signal,
            "warning_s": warning_s,
            "warns_shell": warns_shell,
        },
    }
    if request.may_have_nodes > request.node_count:
        job["attrs"][MOST_NODES_ATTRIBUTE] = str(request.may_have_nodes)
    if request.node_count > 1:
        placement = "pack" if request.may_share_nodes else "spread"
        job["parallel"] = {"members": request.node_count, "placement": placement}
    return {"job": job} | ({"array": request.array} if request.array else {})


def named_variables(request: Request, environ: Mapping[str, str]) -> dict[str, str]:
    given = {k: environ.get(k) if v is None else v for k, v in request.env.items()}
    return {name: value for name, value in given.items() if value is not None}


def exported(request: Request, environ: Mapping[str, str]) -> dict[str, str]:
    def is_exported(name: str) -> bool:
        is_of_login = request.exports == "login" and _OF_A_LOGIN.fullmatch(name)
        return request.exports == "all" or bool(is_of_login) or name in _TO_FIND_THE_POOL

    return {name: value for name, value in environ.items() if is_exported(name)}


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _slurm_variables(request: Request, directory: str) -> dict[str, str]:
    size, unit = request.memory or (0, "node")
    tasks = request.total_tasks if request.tasks or request.tasks_per_node else 0
    if_given = {
        "NTASKS": tasks,
        "NPROCS": tasks,
        "NTASKS_PER_NODE": request.tasks_per_node,
        "CPUS_PER_TASK": request.cpus_per_task,
        "CPUS_PER_GPU": request.cpus_per_gpu,
        "GPUS": request.gpus,
        "GPUS_PER_NODE": request.gpus and request.gpu_count,
        "GPUS_PER_TASK": request.gpus_per_task,
        "MEM_PER_CPU": size * (unit == "cpu"),
        "MEM_PER_GPU": size * (unit == "gpu"),
        "OPEN_MODE": "a" if request.appends else None,
        "JOB_ACCOUNT": request.labels.get("Account"),
    }
    found = {name: value for name, value in if_given.items() if value} | {
        **dict.fromkeys(("PROCID", "LOCALID", "GTIDS"), 0),
        "CLUSTER_NAME": "qyard",
        "JOB_PARTITION": request.labels.get("Partition", placing.ANYWHERE).partition(",")[0],
        "JOB_QOS": "normal",
        "JOB_USER": user_name(),
        "SUBMIT_DIR": directory,
        "SUBMIT_HOST": socket.gethostname(),
    }
    if ranges := [range(*bounds) for bounds in request.array]:
        found |= {"ARRAY_TASK_COUNT": sum(map(len, ranges)), "ARRAY_TASK_MIN": ranges[0][0]}
        found |= {"ARRAY_TASK_MAX": ranges[-1][-1]}
        found |= {"ARRAY_TASK_STEP": 1 if ranges[1:] else ranges[0].step}
    return {f"SLURM_{name}": str(value) for name, value in found.items()}


def _pbs_variables(request: Request, directory: str, environ: Mapping[str, str]) -> dict[str, str]:
    passed = ("HOME", "LANG", "PATH", "MAIL", "SHELL", "TZ")
    queue = request.labels.get("Queue", placing.ANYWHERE)
    threads = str(request.cpu_count)
    return {f"PBS_O_{name}": environ[name] for name in passed if name in environ} | {
        "PBS_O_LOGNAME": user_name(),
        "PBS_SERVER": "qyard",
        "PBS_O_WORKDIR": directory,
        "PBS_O_HOST": socket.gethostname(),
        "PBS_O_QUEUE": queue,
        "PBS_QUEUE": queue,
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "PBS_TASKNUM": "1",
        "NCPUS": str(request.cpu_count),
        **({"OMP_NUM_THREADS": threads} if request.kind == "pbs" and request.least_cpus else {}),
    }
