"""srun: a step inside a script's job, and elsewhere a job in the foreground."""

import os
import shlex

from qyard.cli.program import say
from qyard.compat.slurm import calling
from qyard.formats.scripts import slurm
from qyard.formats.scripts.getopt import Given
from qyard.formats.scripts.request import Request
from qyard.host import steps
from qyard.model.errors import InputError, RefusedError

# Outside a job, these are left to the srun that the job runs.
_FOR_THE_STEP = ("output", "error", "input", "open-mode", "label", "kill-on-bad-exit", "overcommit")


def srun(words: list[str]) -> int:
    options, command = calling.read(slurm.SRUN, words, "srun [OPTIONS] COMMAND...", mixed=False)
    if not command:
        raise InputError("there is no command", fix="write, for example: srun hostname")
    request = Request("slurm")
    slurm.apply(request, options)
    request.check_nodes()
    request.nodes = min(request.nodes, request.node_count)
    own, named = os.environ.get("SLURM_JOB_ID"), request.switches.get("jobid")
    if own and named in (None, own) and os.path.isdir(os.environ.get(steps.VARIABLE, "")):
        from qyard.compat.slurm.step import run_step

        for warning in request.warnings:
            _warn(warning)
        return run_step(request, command)
    if named is not None:
        return _visit(named, "pty" in request.switches, command)
    return _run_as_job(request, [one for one in options if one.name in _FOR_THE_STEP], command)


def _warn(text: str) -> None:
    say(f"srun: warning: {text}")


def _visit(slurm_id: str, has_pty: bool, command: list[str]) -> int:
    from qyard.cli import executing
    from qyard.client.queue import open_queue
    from qyard.compat.slurm import finding

    if len(ids := finding.named(open_queue(), [slurm_id])) != 1:
        raise RefusedError(finding.NO_SUCH_JOB)
    return executing.exec([*["--pty"] * has_pty, ids[0], "--", *command])


def _run_as_job(request: Request, passed_on: list[Given], command: list[str]) -> int:
    from qyard.cli import running
    from qyard.client import scripts
    from qyard.client.queue import open_queue
    from qyard.formats.scripts.reading import Reading

    has_pty = "pty" in request.switches
    words = [f"--{name}={value}" if value else f"--{name}" for name, value, _ in passed_on]
    words += ["--ntasks=1"] * has_pty
    text = f'exec srun {shlex.join([*words, "--", command[0]])} "$@"\n'
    request.stdin = None
    reading = Reading(command[0], text, ("/bin/sh",), request)
    body = scripts.for_reading(reading, command[1:], {"rerun": False}, _warn)
    body["parts"][0]["job"] |= {"stdout": None, "stderr": None}
    return running.in_foreground(open_queue(), body, has_pty=has_pty, forward=not has_pty)
