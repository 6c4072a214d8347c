"""What a #SBATCH or #PBS script finds on its node: its own text, its variables, and srun."""

import math
import os
import re
import shlex
import shutil
import socket
import time
from typing import TYPE_CHECKING

from qyard.host import steps
from qyard.host.launchers import SLURM_COMMANDS, link_launchers
from qyard.model.attempts import Attempt, Template
from qyard.model.hostnames import as_runs, shares
from qyard.model.orders import claim_of
from qyard.model.resources import gpus_in
from qyard.model.script import Script
from qyard.model.task_numbers import task_number
from qyard.model.text import DEFAULT_PATH, native
from qyard.runner import mpi
from qyard.runner.job import Job
from qyard.runner.launch import CannotStartError, Launch

if TYPE_CHECKING:
    from qyard.runner.gang.membership import Membership

EARLIEST_WARNING_S = 30  # For one that would be due before the start, so that a trap can be set.

# These describe the job that submitted this one, or a pilot. Settings such as SLURM_CONF stay.
_STALE = re.compile(
    rb"PBS_(JOB|ARRAY|NODE|NUM_|NP$|O_|QUEUE|ENVIRONMENT|TASKNUM)\w*|SLURMD_\w*"
    rb"|SLURM_(JOB|ARRAY|STEP|SUBMIT|NODE|NTASKS|CPUS|GPUS|MEM_|TASK|NNODES|NPROCS|PROCID)\w*"
    rb"|SLURM_(LOCALID|GTIDS|RESTART_COUNT|OPEN_MODE)"
)
_SUBMIT_DIRECTORIES = {"SLURM_SUBMIT_DIR", "PBS_O_WORKDIR"}
_NAMES_SLURM = re.compile(rf"\b({'|'.join(SLURM_COMMANDS)}|slurm)\b")
_BASH_ENV = """{restore}
[ ! -r "${{BASH_ENV-}}" ] || . "$BASH_ENV"
_QYARD_BIN={commands}:
"""
_PUT_FIRST = '[[ ${PATH-} = "$_QYARD_BIN"* ]] || PATH=$_QYARD_BIN${PATH:+${PATH//"$_QYARD_BIN"}}'


def _keep_commands(commands: str, former: bytes, script: str) -> str:
    """Writes a file for bash to read after its profile, and before the script.

    Either may change PATH, and then lose our srun or find a cluster's real one. Shell functions
    would miss `exec srun` and `xargs srun`, and after `srun &` leave a subshell's pid in `$!`.
    """
    restore = f"BASH_ENV={shlex.quote(os.fsdecode(former))}" if former else "unset BASH_ENV"
    lines = [_BASH_ENV.format(restore=restore, commands=shlex.quote(commands)), _PUT_FIRST]
    # Only where it may matter, since it slows the shell's own loops.
    if _NAMES_SLURM.search(script) or shutil.which("srun", path=DEFAULT_PATH):
        if "RETURN" not in script:  # Functions would inherit such a trap as well.
            lines.append("set -T")
        lines.append(f"trap '{{ {_PUT_FIRST}; }} 2>/dev/null' DEBUG")
    with open(path := f"{commands}.bash", "wb") as file:
        file.write(os.fsencode("\n".join(lines)))
    return path


class Stage:
    """One attempt's directory, which the runner makes and removes."""

    def __init__(self, directory: bytes, template: Template, attempt: Attempt, script: Script):
        self._directory = os.fsdecode(directory)
        self._template, self._attempt, self._script = template, attempt, script
        self._claim, self._steps = claim_of(attempt, template), steps.Steps(self._directory)
        self._hosts, self._cpus = [socket.gethostname()], [self._claim["cpus"]]
        self._rank = attempt.member.rank if attempt.member else 0
        self._warn_after_s = 0.0
        if script.warning_signal and (limit_s := template.job.time_limit_s):
            after_s = limit_s - script.warning_s
            self._warn_after_s = after_s if after_s > 0 else min(limit_s / 2, EARLIEST_WARNING_S)

    def dress(self, launch: Launch, gang: "Membership | None", *, is_sandboxed: bool) -> Launch:
        if gang:
            self._hosts, self._cpus = gang.around.names, gang.around.cpus
        script, path = self._script, f"{self._directory}/{self._script.kind}_script"
        chosen = set(map(native, self._template.job.env))
        given = launch.environment.items()
        environment = {k: v for k, v in given if k in chosen or not _STALE.fullmatch(k)}
        try:
            with open(path, "wb") as file:
                file.write(native(script.text))
            os.chmod(path, 0o700)
            found = self._slurm(environment) if script.kind == "slurm" else {}
            if "PBS_O_WORKDIR" in script.variables:  # sbatch takes a #PBS script too.
                found |= self._pbs(environment)
        except OSError as error:
            raise CannotStartError("the node cannot write the script down", error) from None
        found[steps.VARIABLE] = self._directory
        if not gang:
            defaults = mpi.on_one_node(str(found["PBS_NODEFILE"]) if script.kind == "pbs" else "")
            found |= mpi.for_this_job_only({}, defaults, environment)
        if is_sandboxed:  # Most scripts begin by going there, and look there for their inputs.
            found |= dict.fromkeys(script.variables.keys() & _SUBMIT_DIRECTORIES, launch.cwd)
        own = {native(name): native(value) for name, value in script.variables.items()}
        own |= {
            n.encode(): v if type(v) is bytes else os.fsencode(str(v)) for n, v in found.items()
        }
        return launch._replace(
            argv=[*map(native, script.interpreter), os.fsencode(path), *launch.argv[1:]],
            environment=environment | own,
            firm_variables=[*launch.firm_variables, *own.keys() - {b"PATH"}],
            directories=[*launch.directories, os.fsencode(self._directory)],
        )

    def note_start(self, pid: int) -> None:
        self._steps.note_shell(pid)

    def warn_if_due(self, job: Job) -> float:
        """Returns when to call again."""
        if time.monotonic() >= job.deadline(self._warn_after_s) and job.status is None:
            self._warn_after_s, to_shell = 0, self._script.warns_shell
            self._steps.send(self._script.warning_signal, shell=to_shell, steps=not to_shell)
        return job.deadline(self._warn_after_s)

    def time_notice(self) -> bytes:
        """In the words that people search their logs for."""
        if self._script.kind == "pbs":
            return b"=>> PBS: job killed: walltime exceeded limit\n"
        where = f"JOB {self._number} ON {socket.gethostname()}"
        return f"*** {where} CANCELLED AT {time.strftime('%FT%T')} DUE TO TIME LIMIT ***\n".encode()

    @property
    def _number(self) -> int:
        cluster, attempt = self._template.cluster, self._attempt
        return cluster if attempt.item is None else task_number(cluster, attempt.proc)

    def _slurm(self, environment: dict[bytes, bytes]) -> dict[str, object]:
        job, cluster, attempt = self._template.job, self._template.cluster, self._attempt
        # A cluster's real commands would take our job's number for one of their own.
        os.mkdir(commands := f"{self._directory}/bin", 0o700)
        link_launchers(commands, SLURM_COMMANDS)
        former = environment.get(steps.VARIABLE.encode(), b"") + b"/bin:"
        path = os.fsencode(commands) + b":" + environment[b"PATH"].removeprefix(former)
        now = int(time.time())
        found: dict[str, object] = {
            "PATH": path,
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), self._number),
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(self._hosts)),
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(self._hosts)),
            "SLURM_NODEID": self._rank,
            "SLURM_CPUS_ON_NODE": self._claim["cpus"],
            "SLURM_JOB_CPUS_PER_NODE": as_runs(self._cpus),
            "SLURM_TASKS_PER_NODE": as_runs(shares(self._script.tasks, len(self._hosts))),
            "SLURMD_NODENAME": environment[b"QYARD_NODE"],
            "SLURM_JOB_NAME": native(job.name),
            "SLURM_JOB_UID": os.getuid(),
            "SLURM_JOB_GID": os.getgid(),
            "SLURM_JOB_START_TIME": now,
        }
        if "bash" in " ".join(self._script.interpreter):
            former = environment.get(b"BASH_ENV", b"")
            found["BASH_ENV"] = _keep_commands(commands, former, self._script.text)
        if attempt.item is not None:
            found |= {"SLURM_ARRAY_JOB_ID": cluster, "SLURM_ARRAY_TASK_ID": attempt.item}
        if job.time_limit_s:
            found["SLURM_JOB_END_TIME"] = now + math.ceil(job.time_limit_s)
        if "memory" in self._claim and "SLURM_MEM_PER_CPU" not in self._script.variables:
            found["SLURM_MEM_PER_NODE"] = self._claim["memory"]
        if count := len(gpus_in(self._claim)):
            found["SLURM_GPUS_ON_NODE"] = count
            found["SLURM_JOB_GPUS"] = ",".join(map(str, range(count)))  # As the job sees them.
        if attempt.starts:
            found["SLURM_RESTART_COUNT"] = attempt.starts
        return found

    def _pbs(self, environment: dict[bytes, bytes]) -> dict[str, object]:
        job, cluster, item = self._template.job, self._template.cluster, self._attempt.item
        with open(nodes := f"{self._directory}/nodes", "w") as file:
            tasks = zip(self._hosts, shares(self._script.tasks, len(self._hosts)), strict=True)
            file.writelines(f"{host}\n" * count for host, count in tasks)
        found: dict[str, object] = {
            "PBS_JOBID": f"{cluster}.qyard" if item is None else f"{cluster}[{item}].qyard",
            "PBS_JOBNAME": native(job.name),
            "PBS_JOBDIR": environment[b"PWD"],
            "PBS_NODEFILE": nodes,
            "PBS_NP": sum(self._cpus),
            "PBS_NUM_PPN": self._claim["cpus"],
            "PBS_NUM_NODES": len(self._hosts),
            "PBS_NODENUM": self._rank,
        }
        if item is not None:
            found |= dict.fromkeys(("PBS_ARRAY_INDEX", "PBS_ARRAYID"), item)
            found["PBS_ARRAY_ID"] = f"{cluster}[].qyard"
        if b"QYARD_SCRATCH" not in environment and "TMPDIR" not in job.env:
            os.mkdir(temporary := f"{self._directory}/tmp", 0o700)
            found["TMPDIR"] = temporary
        return found
