"""What a script's directives and its command line ask for, in either system's words."""

from typing import Literal

from qyard.model.errors import InputError
from qyard.model.limits import MAX_MEMBERS

MAX_WARNINGS = 50

MemoryUnit = Literal["job", "node", "cpu", "gpu", "task"]


class Request:
    """None and 0 mean that nothing was said."""

    name = ""
    cwd: str | None = None
    stdin: str | None = None  # These three as they were written.
    stdout: str | None = None
    stderr: str | None = None
    join = "n"  # PBS's "oe" and "eo".
    appends: bool | None = None
    shell = ""  # For a script without #!.

    tasks = tasks_per_node = cpus_per_task = least_cpus = cpus_per_gpu = 0
    cpus = 0  # In all, as qs was told: it overrides what those come to.
    gpus = gpus_per_task = 0
    are_gpus_in_all = False  # And not on each node.
    nodes = most_nodes = 0
    may_share_nodes = False  # PBS's chunks, unless they are scattered.
    hosts: tuple[str, ...] = ()  # Those that Slurm's options name, and those that they exclude.
    shunned: tuple[str, ...] = ()
    memory: tuple[int, MemoryUnit] | None = None  # In MiB, and for what.
    disk_kib = 0
    time_s = 0
    exclusive = False

    array: tuple[tuple[int, int, int], ...] = ()
    max_running: int | None = None
    after: tuple[tuple[str, str, bool], ...] = ()  # The job as written, the condition, and `each`.
    begin_at = priority = 0
    hold = False
    rerun = True
    warning: tuple[int, int, bool] | None = None  # The signal, the seconds, and if for the shell.
    exports: Literal["all", "login", "nothing"] = "all"
    umask: int | None = None

    def __init__(self, kind: Literal["slurm", "pbs"]) -> None:
        self.kind = kind
        self.speaks_pbs = kind == "pbs"
        self.resources: dict[str, int] = {}
        self.env: dict[str, str | None] = {}  # None: as the submitter has it.
        self.labels: dict[str, str] = {}  # Text for the job's ad, by attribute.
        self.wishes: dict[str, str] = {}  # Conditions on one attribute, which a pool may not use.
        self.conditions: dict[str, str] = {}  # Those that always hold, by option.
        self.switches: dict[str, str] = {}  # Options for the command, and not for the job.
        self._warnings: dict[str, str] = {}

    def warn(self, message: str, where: str) -> None:
        if len(self._warnings) < MAX_WARNINGS:
            self._warnings.setdefault(message, where)

    def check_nodes(self, where: str = "") -> None:
        if self.most_nodes and self.node_count > self.most_nodes:
            cause = f"{self.tasks:,} tasks, {self.tasks_per_node:,} to a node, need more nodes"
            raise InputError(f"{cause} than {self.most_nodes:,}", fix="raise --nodes", where=where)
        if self.node_count > MAX_MEMBERS:
            cause = f"the job asks for {self.node_count:,} nodes, and the limit is {MAX_MEMBERS:,}"
            raise InputError(cause, where=where)
        if self.node_count < self.nodes:
            self.warn(f"{self.tasks} tasks need no more than {self.tasks} of the nodes", where)

    @property
    def warnings(self) -> list[str]:
        return [f"{where}: " * bool(where) + message for message, where in self._warnings.items()]

    @property
    def node_count(self) -> int:
        needed = -(-self.tasks // self.tasks_per_node) if self.tasks_per_node else 1
        wanted = max(self.nodes, needed, 1)
        return min(wanted, self.tasks or wanted) if self.kind == "slurm" else wanted

    @property
    def may_have_nodes(self) -> int:
        """The most over which Slurm could spread its tasks, if only their CPUs and memory count."""
        is_fixed = self.tasks_per_node or self.cpus or self.least_cpus or self.gpu_count
        if is_fixed or self.speaks_pbs or "overcommit" in self.switches:
            return self.node_count
        return min(self.total_tasks, self.most_nodes or MAX_MEMBERS, MAX_MEMBERS)

    @property
    def total_tasks(self) -> int:
        return self.tasks or (self.tasks_per_node or 1) * self.node_count

    @property
    def task_count(self) -> int:
        """On each node, as are the counts below."""
        return self._each(self.total_tasks)

    @property
    def gpu_count(self) -> int:
        gpus = self._each(self.gpus) if self.are_gpus_in_all else self.gpus
        return gpus or self.gpus_per_task * self.task_count

    @property
    def cpu_count(self) -> int:
        for_tasks = 1 if "overcommit" in self.switches else self.task_count
        for_tasks *= self.cpus_per_task or 1
        return self.cpus or max(for_tasks, self.least_cpus, self.cpus_per_gpu * self.gpu_count)

    @property
    def requests(self) -> dict[str, int]:
        size, unit = self.memory or (0, "node")
        times = {"cpu": self.cpu_count, "gpu": self.gpu_count, "task": self.task_count}.get(unit, 1)
        size = self._each(size) if unit == "job" else size
        amounts = {"memory": size * times, "disk": self.disk_kib, "gpus": self.gpu_count}
        asked = (self.resources | amounts).items()
        return {"cpus": self.cpu_count} | {name: amount for name, amount in asked if amount}

    def _each(self, total: int) -> int:
        return -(-total // self.node_count)
