"""Which of a machine's GPUs a node offers, and which of those somebody else is using."""

import fnmatch
import logging
import os
from collections.abc import Sequence

import psutil
from msgspec import Struct

from qyard.classad import Ad, parse_expr
from qyard.model.matching import AVAILABLE_GPUS
from qyard.model.resources import GPU_PREFIX, WHOLE_GPU
from qyard.node.command import CommandError
from qyard.node.machine.nvidia import Gpu, find_gpus, locate
from qyard.node.workload import Workload

log = logging.getLogger(__name__)

_ALSO_AS_CUDA = ("Capability", "DeviceName", "DriverVersion", "GlobalMemoryMb")


class GpuStock(Struct, frozen=True):
    offered: tuple[Gpu, ...] = ()
    offline: frozenset[str] = frozenset()
    needs_guard: bool = True  # Unless the machine is known to have none.
    error: str = ""
    devices: dict[str, tuple[int | None, str]] = {}  # Minor numbers and PCI addresses, by UUID.

    def resources(self) -> dict[str, int]:
        uuids = (gpu.uuid for gpu in self.offered)
        return {GPU_PREFIX + uuid: 0 if uuid in self.offline else WHOLE_GPU for uuid in uuids}

    def attributes(self) -> dict[str, object]:
        """Beside the list of them, what holds for all."""
        gpus = self.offered
        names, drivers = {gpu.name for gpu in gpus}, {gpu.driver for gpu in gpus}
        cuda = min((gpu.cuda or 0 for gpu in gpus), default=0)
        facts = {
            "DetectedGPUs": ",".join(gpu.uuid for gpu in gpus),
            "OfflineGPUs": ",".join(sorted(self.offline)),
            "GPUs_DeviceName": names.pop() if len(names) == 1 else None,
            "GPUs_NvidiaDriver": drivers.pop() if len(drivers) == 1 else None,
            "GPUs_GlobalMemoryMb": min((gpu.memory_mib or 0 for gpu in gpus), default=0),
            "GPUs_Capability": min((gpu.capability or 0 for gpu in gpus), default=0),
            "GPUs_DriverVersion": _version(cuda),
            "GPUs_MaxSupportedVersion": cuda,
            AVAILABLE_GPUS: [_described(gpu) for gpu in gpus],
            "GPUsError": self.error,
        }
        known: dict[str, object] = {name: value for name, value in facts.items() if value}
        if gpus:  # HTCondor's older names, which many submit files still read.
            known |= {f"CUDA{name}": parse_expr(f"GPUs_{name}") for name in _ALSO_AS_CUDA}
        return {"GPUs": 0, "TotalGPUs": len(gpus), **known}


def _version(cuda: int) -> float:
    return float(f"{cuda // 1000}.{cuda % 1000 // 10}")


def _described(gpu: Gpu) -> Ad:
    """Where the driver is silent, the admin's GPUs_Capability and its like speak for it."""
    facts = {
        "DeviceName": gpu.name,
        "Capability": gpu.capability,
        "GlobalMemoryMb": gpu.memory_mib,
        "NvidiaDriver": gpu.driver,
        "DriverVersion": _version(gpu.cuda or 0),
        "MaxSupportedVersion": gpu.cuda,
    }
    return Ad(
        {"Id": gpu.uuid} | {name: v or parse_expr(f"GPUs_{name}") for name, v in facts.items()}
    )


def take_stock(
    before: GpuStock, declared: int | Sequence[str] | None, ignored: Sequence[str], work: Workload
) -> GpuStock:
    if declared is not None and not declared:
        return GpuStock()
    claimed = work.claimed_gpus()
    try:
        found = find_gpus()
    except CommandError as failure:
        return _all_offline(before, f"nvidia-smi {failure}")
    if not found and any(gpu.index is not None for gpu in before.offered):
        return _all_offline(before, "the driver no longer lists any")
    claimed |= work.claimed_gpus()  # Jobs come and go while the driver is asked.
    offered = choose(found, declared, os.environ.get("CUDA_VISIBLE_DEVICES"))
    offline = set()
    for gpu in offered:
        agent_pid = work.agent_pid if gpu.uuid in claimed else None
        if strangers := [pid for pid in gpu.pids if _is_foreign(pid, agent_pid, ignored)]:
            offline.add(gpu.uuid)
            if gpu.uuid not in before.offline:
                log.info("%s is not offered while process %d uses it", gpu.uuid, strangers[0])
    return GpuStock(
        tuple(offered), frozenset(offline), bool(found or offered), devices=locate(offered)
    )


def choose(
    found: list[Gpu], declared: int | Sequence[str] | None, visible: str | None
) -> list[Gpu]:
    """What is declared and not found is taken on trust. `visible` is CUDA_VISIBLE_DEVICES."""
    allowed = None if visible is None else _visible(visible, found)
    if declared is None:
        return found if allowed is None else allowed if found else []
    if isinstance(declared, int):
        every = found or [Gpu(str(index)) for index in range(declared)]
        return (every if allowed is None else allowed)[:declared]
    named = dict.fromkeys(_named(word, found) or Gpu(word) for word in declared)
    return [gpu for gpu in named if allowed is None or gpu in allowed]


def _visible(text: str, found: list[Gpu]) -> list[Gpu]:
    gpus: dict[Gpu, None] = {}
    for word in map(str.strip, text.split(",")):
        is_unlisted = word.startswith("MIG-") or not found
        if gpu := _named(word, found):
            gpus[gpu] = None
        elif is_unlisted and (word.isdecimal() or word.startswith(("GPU-", "MIG-"))):
            gpus[Gpu(word)] = None
        else:
            break  # As CUDA does.
    return list(gpus)


def _named(word: str, found: list[Gpu]) -> Gpu | None:
    """By index, or by as much of the UUID as tells it from the others."""
    by_uuid = word.startswith("GPU-")
    fitting = [g for g in found if (g.uuid.startswith(word) if by_uuid else word == str(g.index))]
    return fitting[0] if len(fitting) == 1 else None


def _is_foreign(pid: int, agent_pid: int | None, ignored: Sequence[str]) -> bool:
    """`agent_pid` is qe's, if one of its jobs was given this GPU."""
    try:
        process = psutil.Process(pid)
        if any(fnmatch.fnmatch(process.name(), pattern) for pattern in ignored):
            return False
        return all(parent.pid != agent_pid for parent in process.parents())
    except psutil.Error:
        return agent_pid is None  # In a container the driver gives the host's numbers.


def _all_offline(before: GpuStock, error: str) -> GpuStock:
    if error != before.error:
        log.warning("offers no GPU for now: %s", error)
    offline = frozenset(gpu.uuid for gpu in before.offered)
    return GpuStock(before.offered, offline, error=error, devices=before.devices)
