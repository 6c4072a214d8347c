"""Which of a job's nodes the tasks of one srun go to, and the CPUs that they hold there."""

import contextlib
import fcntl
import os
import time

from qyard.formats.scripts.request import Request
from qyard.model.errors import RefusedError
from qyard.model.hostnames import from_runs, shares

LOOK_FOR_CPUS_EVERY_S = 0.05


def job_number(variable: str, otherwise: int = 1) -> int:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else otherwise


class Layout:
    def __init__(self, request: Request, directory: str) -> None:
        """Waits until other steps leave enough CPUs."""
        self.hosts = os.environ.get("SLURM_JOB_NODELIST", "").split(",")
        self.own = job_number("QYARD_NODE_RANK", 0) if self.hosts[1:] else 0
        self._request = request
        self._cpus = self._by_node("SLURM_JOB_CPUS_PER_NODE", job_number("SLURM_CPUS_ON_NODE"))
        allowed = self._allowed()
        width = min(request.most_nodes or len(allowed), len(allowed))
        if request.tasks_per_node and request.tasks:
            width = min(width, max(request.nodes, -(-request.tasks // request.tasks_per_node)))
        usual = self._by_node("SLURM_TASKS_PER_NODE", 1)
        count = request.tasks or request.tasks_per_node * width or sum(usual[:width])
        if not self.hosts[1:]:
            count = request.tasks or request.tasks_per_node or job_number("SLURM_NTASKS")
        self.counts = shares(count, min(width, count))  # Of tasks, on each of the step's nodes.
        self.members = allowed[: len(self.counts)]
        if "overcommit" not in request.switches:
            self._check(allowed)
            if not ("overlap" in request.switches or "SLURM_STEP_ID" in os.environ):
                self._take_cpus(allowed, directory)
        # By task: the place of its node among the step's, and its own place there.
        self.tasks = [(n, local) for n, many in enumerate(self.counts) for local in range(many)]

    def _by_node(self, variable: str, otherwise: int) -> list[int]:
        counts = from_runs(os.environ.get(variable, "")) if self.hosts[1:] else []
        return counts if len(counts) == len(self.hosts) else [otherwise] * len(self.hosts)

    def _allowed(self) -> list[int]:
        request, first = self._request, self._request.switches.get("relative", "0")
        members = list(range(len(self.hosts)))[int(first) if first.isdecimal() else 0 :]
        if request.hosts and self.hosts[1:]:
            if strangers := [host for host in request.hosts if host not in self.hosts]:
                raise RefusedError(f"{strangers[0]} is not a node of the job")
            members = [self.hosts.index(host) for host in dict.fromkeys(request.hosts)]
        if self.hosts[1:]:
            members = [rank for rank in members if self.hosts[rank] not in request.shunned]
        if (wanted := max(request.nodes, 1)) > len(members):
            cause = f"the step needs {wanted} nodes, and the job has {len(members)} for it"
            raise RefusedError(cause, fix="ask for more in the job")
        return members

    def _check(self, allowed: list[int]) -> None:
        request, total = self._request, min(self._cpus[member] for member in allowed)
        tasks = self.counts[0] if request.tasks or request.tasks_per_node else 1
        if (asked := tasks * (request.cpus_per_task or 1)) > total:
            cause = f"the step needs {asked} CPUs, and the job has {total}"
            fix = "ask for more in the job, or give --overcommit"
            raise RefusedError(cause + " on a node" * bool(self.hosts[1:]), fix=fix)

    def _take_cpus(self, allowed: list[int], directory: str) -> None:
        """Each CPU is a locked byte, which exec keeps."""
        each = self._request.cpus_per_task or job_number("SLURM_CPUS_PER_TASK")
        locks, stride = os.open(f"{directory}/cpus", os.O_RDWR | os.O_CREAT, 0o600), max(self._cpus)
        os.set_inheritable(locks, True)
        gate = (1, stride * len(self.hosts))
        fcntl.lockf(locks, fcntl.LOCK_EX, *gate)  # One gathers at a time, or two could get half.
        self.members = []
        while len(self.members) < len(self.counts):
            for member in allowed:
                if member not in self.members and len(self.members) < len(self.counts):
                    cpus = range(member * stride, member * stride + self._cpus[member])
                    wanted = min(len(cpus), self.counts[len(self.members)] * each)
                    self.members += [member] * _lock(locks, cpus, wanted)
            time.sleep(LOOK_FOR_CPUS_EVERY_S * (len(self.members) < len(self.counts)))
        fcntl.lockf(locks, fcntl.LOCK_UN, *gate)


def _lock(locks: int, cpus: range, wanted: int) -> bool:
    """So many of them, or none."""
    held = 0
    for cpu in cpus:
        with contextlib.suppress(BlockingIOError, PermissionError):
            fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, cpu)
            if (held := held + 1) == wanted:
                return True
    fcntl.lockf(locks, fcntl.LOCK_UN, len(cpus), cpus.start)
    return False
