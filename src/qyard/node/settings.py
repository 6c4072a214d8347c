"""A node's settings: qd.toml and the command line."""

import re
import signal
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict

from qyard.classad import Ad, evaluate
from qyard.host.config_file import read_config, seconds, size
from qyard.host.logs import MAX_LOG_BYTES
from qyard.model.errors import InputError, suggestion
from qyard.model.resources import GPU_SHARE, GPUS, LOCAL_JOBS
from qyard.model.signals import signal_named
from qyard.model.units import KIB, MIB
from qyard.model.validation import check_attribute_name, checked_expression
from qyard.node.probes import SHORTEST_PERIOD_S, Probe, read_probes

MAX_GPUS = 256
PERSONAL_LOCAL_JOBS = 200
_OWN_KEYS = ("cpus", "memory", "disk")
_UNFIT_TO_WARN = ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGCONT")


class NodeSettings(Struct, frozen=True):
    cpus: int | None = None
    memory: str | int | None = None
    disk: str | int | None = None
    scratch: str | None = None
    cache: str | None = None
    cache_size: str | int = "10G"
    gpus: int | tuple[str | int, ...] | None = None
    gpu_ignore_processes: tuple[str, ...] = ("nvidia-cuda-mps*",)
    environments: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ("*",)
    console_devices: tuple[str, ...] | None = None
    check_period: str | float = "5s"
    requirements: str | bool = True
    rank: str | float | None = None
    rank_preempts: bool = True
    suspend: str | bool | None = None
    continue_: str | bool | None = field(default=None, name="continue")
    evict: str | bool | None = None
    warning_signal: str | int = "SIGTERM"
    kill_grace: str | float = "5s"
    max_output: str | int = "8G"
    max_log: str | int = MAX_LOG_BYTES // MIB
    vntype: str | None = None
    allow_root: bool = False
    local_jobs: int | None = None
    resources: dict[str, int] = {}
    attrs: dict[str, str | bool | int | float] = {}
    probes: dict[str, Any] = {}

    def __post_init__(self) -> None:
        own = {"cpus": self.cpus or 0, "local_jobs": self.local_jobs or 0}
        for name, amount in (self.resources | own).items():
            check_attribute_name(name)
            if not 0 <= amount < 1 << 40:
                raise InputError(f"a node cannot have {amount} {name}")
        for name in (*self.resources, *self.attrs):
            check_attribute_name(name)
            if name.lower() in _OWN_KEYS:
                raise InputError(f"{name} has a setting of its own", fix=f"set {name.lower()}")
        if GPU_SHARE in map(str.lower, self.resources) or GPUS in map(str.lower, self.attrs):
            raise InputError("GPUs have a setting of their own", fix="set gpus")
        for name in self.environments:
            if not re.fullmatch(r"[^\s,]+", name):
                fix = 'give each its own string, without spaces: ["root/6.30", "geant4"]'
                raise InputError(f"{name!r} cannot name an environment", fix=fix)
        if "\0" in "".join((self.scratch or "", self.cache or "", *(self.console_devices or ()))):
            raise InputError("a path holds a NUL byte")
        _ = self.declared_resources, self.declared_attributes, self.declared_gpus
        _ = self.checked_probes, self.check_period_s, self.cache_bytes
        _ = self.kill_grace_s, self.max_output_bytes, self.max_log_bytes, self.warning_signal_number

    @property
    def checked_probes(self) -> dict[str, Probe]:
        return read_probes(self.probes)

    @property
    def declared_vntype(self) -> str | None:
        """PBS keeps it among a node's attributes, so it is looked for there too."""
        attributes = Ad(self.declared_attributes)
        found = self.vntype or evaluate("vntype", my=attributes)
        return found.strip() or None if isinstance(found, str) else None

    @property
    def check_period_s(self) -> float:
        return seconds(self.check_period, at_least=SHORTEST_PERIOD_S)

    @property
    def declared_gpus(self) -> int | tuple[str, ...] | None:
        counted = (amount for name, amount in self.resources.items() if name.lower() == GPUS)
        declared = next(counted, None) if self.gpus is None else self.gpus
        if declared is None:
            return None
        if not 0 <= (count := declared if isinstance(declared, int) else len(declared)) <= MAX_GPUS:
            raise InputError(f"a node can have from 0 to {MAX_GPUS} GPUs, not {count}")
        if isinstance(declared, int):
            return declared
        for word in (words := tuple(map(str, declared))):
            if not re.fullmatch(r"\d{1,3}|(GPU|MIG)-[\w/-]{1,120}", word, re.ASCII):
                fix = "give its index, or its UUID as nvidia-smi -L shows it"
                raise InputError(f"{word!r} does not name a GPU", fix=fix)
        return words

    @property
    def kill_grace_s(self) -> float:
        return seconds(self.kill_grace, at_least=0)

    @property
    def warning_signal_number(self) -> int:
        known = [one.name for one in signal.Signals if one.name not in _UNFIT_TO_WARN]
        if (found := signal_named(word := str(self.warning_signal))) and found.name in known:
            return found.value
        fix = suggestion(word.strip().upper(), known) or "write, for example, SIGTERM or SIGUSR1"
        raise InputError(f"{self.warning_signal} is not a signal that can warn a job", fix=fix)

    @property
    def cache_bytes(self) -> int:
        return size(self.cache_size, unit=MIB) * MIB

    @property
    def max_output_bytes(self) -> int:
        return max(1, size(self.max_output, unit=MIB)) * MIB

    @property
    def max_log_bytes(self) -> int:
        return max(1, size(self.max_log, unit=MIB)) * MIB

    @property
    def declared_resources(self) -> dict[str, int]:
        declared = {name.lower(): amount for name, amount in self.resources.items()}
        declared.pop(GPUS, None)
        if self.cpus is not None:
            declared["cpus"] = self.cpus
        if self.local_jobs:
            declared[LOCAL_JOBS] = self.local_jobs
        if self.memory is not None:
            declared["memory"] = size(self.memory, unit=MIB)
        if self.disk is not None:
            declared["disk"] = size(self.disk, unit=MIB) * (MIB // KIB)
        return declared

    @property
    def declared_attributes(self) -> dict[str, object]:
        declared = {
            "Requirements": self.requirements,
            "Rank": self.rank,
            "RankPreempts": None if self.rank_preempts else False,
            "Suspend": self.suspend,
            "Continue": self.continue_,
            "Evict": self.evict,
            **self.attrs,
        }
        listed = {"Environments": ",".join(self.environments)} if self.environments else {}
        return listed | {
            name: checked_expression(value, name) if isinstance(value, str) else value
            for name, value in declared.items()
            if value is not None
        }


def read_settings(
    path: str | None, given: Mapping[str, object], attrs: Mapping[str, str]
) -> NodeSettings:
    """The file's settings, with the command line's on top."""
    table = asdict(read_config(path, NodeSettings) if path else NodeSettings())
    table |= {name: value for name, value in given.items() if value is not None}
    table["attrs"] = {**table["attrs"], **attrs}
    return NodeSettings(**table)
