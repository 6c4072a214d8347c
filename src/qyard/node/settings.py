"""A node's settings, and the profile that follows from them and from the machine."""

import os
import platform
import shutil
import signal
import socket
from collections.abc import Mapping
from typing import cast

import psutil
from msgspec import Struct, defstruct
from msgspec.structs import asdict

from qyard.classad import Ad
from qyard.host.config_file import read_config, seconds, size
from qyard.model.errors import InputError, suggestion
from qyard.model.messages import Profile
from qyard.model.resources import attribute_name
from qyard.model.units import KIB, MIB
from qyard.model.validation import check_attribute_name, checked_expression

_OWN_KEYS = ("cpus", "memory", "disk")
_UNFIT_TO_WARN = ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGCONT")


class NodeSettings(Struct, frozen=True):
    cpus: int | None = None
    memory: str | int | None = None
    disk: str | int | None = None
    requirements: str | bool = True
    rank: str | float | None = None
    rank_preempts: bool = True
    suspend: str | bool | None = None
    evict: str | bool | None = None
    warning_signal: str | int = "SIGTERM"
    kill_grace: str | float = "5s"
    max_output: str | int = "8G"
    resources: dict[str, int] = {}
    attrs: dict[str, str | bool | int | float] = {}

    def __post_init__(self) -> None:
        for name, amount in {**self.resources, "cpus": self.cpus or 0}.items():
            check_attribute_name(name)
            if not 0 <= amount < 1 << 40:
                raise InputError(f"a node cannot have {amount} {name}")
        for name in (*self.resources, *self.attrs):
            check_attribute_name(name)
            if name.lower() in _OWN_KEYS:
                raise InputError(f"{name} has a setting of its own", fix=f"set {name.lower()}")
        _ = self.declared_resources, self.declared_attributes
        _ = self.kill_grace_s, self.max_output_bytes, self.warning_signal_number

    @property
    def kill_grace_s(self) -> float:
        return seconds(self.kill_grace, at_least=0)

    @property
    def warning_signal_number(self) -> int:
        known = {s.name: s.value for s in signal.Signals if s.name not in _UNFIT_TO_WARN}
        word = str(self.warning_signal).strip().upper()
        for name, number in known.items():
            if word in (name, name.removeprefix("SIG"), str(number)):
                return number
        fix = suggestion(word, known) or "write, for example, SIGTERM or SIGUSR1"
        raise InputError(f"{self.warning_signal} is not a signal that can warn a job", fix=fix)

    @property
    def max_output_bytes(self) -> int:
        return max(1, size(self.max_output, unit=MIB)) * MIB

    @property
    def declared_resources(self) -> dict[str, int]:
        declared = {name.lower(): amount for name, amount in self.resources.items()}
        if self.cpus is not None:
            declared["cpus"] = self.cpus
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
            "Continue": getattr(self, "continue", None),
            "Evict": self.evict,
            **self.attrs,
        }
        return {
            name: checked_expression(value, name) if isinstance(value, str) else value
            for name, value in declared.items()
            if value is not None
        }


# A class body cannot spell this key, which is one of Python's own words.
_WithContinue = cast(
    type[NodeSettings],
    defstruct("NodeSettings", [("continue", str | bool | None, None)], bases=(NodeSettings,)),
)


def read_settings(
    path: str | None, given: Mapping[str, object], attrs: Mapping[str, str]
) -> NodeSettings:
    """The file's settings, with the command line's on top."""
    table = asdict(read_config(path, _WithContinue) if path else NodeSettings())
    table |= {name: value for name, value in given.items() if value is not None}
    table["attrs"] = {**table["attrs"], **attrs}
    return _WithContinue(**table)


def describe(name: str, settings: NodeSettings, directory: str) -> Profile:
    resources = {
        "cpus": len(os.sched_getaffinity(0)),
        "memory": psutil.virtual_memory().total // MIB,
        "disk": shutil.disk_usage(directory).free // KIB,
        **settings.declared_resources,
    }
    ad = {
        "Name": name,
        "Machine": socket.gethostname(),
        "OpSys": platform.system().upper(),
        "Arch": "X86_64" if platform.machine() == "x86_64" else platform.machine(),
        "FileSystemDomain": socket.gethostname(),
        **{attribute_name(resource): amount for resource, amount in resources.items()},
        "TotalCpus": resources["cpus"],
        "TotalMemory": resources["memory"],
        **settings.declared_attributes,
    }
    return Profile(str(Ad(ad)), resources)
