"""What a script's directives and its command line ask for, in either system's words."""

from typing import Literal

from qyard.model.errors import InputError

MAX_WARNINGS = 50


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
    memory: tuple[int, Literal["node", "cpu", "gpu", "task"]] | None = None  # In MiB, and for what.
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
        if self.tasks_per_node:
            try:
                refuse_nodes(-(-self.tasks // self.tasks_per_node))
            except InputError as error:
                cause = f"with --ntasks and --ntasks-per-node, {error.cause}"
                raise InputError(cause, fix=error.fix, where=where) from None

    @property
    def warnings(self) -> list[str]:
        return [f"{where}: " * bool(where) + message for message, where in self._warnings.items()]

    @property
    def task_count(self) -> int:
        return self.tasks or self.tasks_per_node or 1

    @property
    def gpu_count(self) -> int:
        return self.gpus or self.gpus_per_task * self.task_count

    @property
    def cpu_count(self) -> int:
        for_tasks = 1 if "overcommit" in self.switches else self.task_count
        for_tasks *= self.cpus_per_task or 1
        return self.cpus or max(for_tasks, self.least_cpus, self.cpus_per_gpu * self.gpu_count)

    @property
    def requests(self) -> dict[str, int]:
        size, unit = self.memory or (0, "node")
        times = {"cpu": self.cpu_count, "gpu": self.gpu_count, "task": self.task_count}.get(unit, 1)
        amounts = {"memory": size * times, "disk": self.disk_kib, "gpus": self.gpu_count}
        asked = (self.resources | amounts).items()
        return {"cpus": self.cpu_count} | {name: amount for name, amount in asked if amount}


def refuse_nodes(count: int) -> None:
    if count > 1:
        cause = f"the job asks for {count:,} nodes, and multi-node jobs are not supported"
        raise InputError(cause, fix="ask for one node, with as many CPUs as the job needs")
