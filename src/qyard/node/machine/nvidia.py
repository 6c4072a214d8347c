"""Asking NVIDIA's driver for its GPUs and who computes on them: by NVML, or else by nvidia-smi."""

import contextlib
import importlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from qyard.model.units import MIB
from qyard.node.command import Command, CommandError

SMI_TIMEOUT_S, MAX_SMI_BYTES = 30, 1 << 20
_SMI_BAD_ARGUMENT, _SMI_NO_DEVICE, _SMI_NO_DRIVER = 2, 6, 9

_cuda_versions: dict[str, int | None] = {}


class Gpu(Struct, frozen=True):
    uuid: str
    index: int | None = None
    name: str | None = None
    memory_mib: int | None = None
    capability: float | None = None
    driver: str | None = None
    pids: tuple[int, ...] = ()
    cuda: int | None = None  # The newest version that the driver supports: 12040 for 12.4.


def find_gpus() -> list[Gpu]:
    """Raises CommandError if there is a driver that does not answer."""
    found = _ask_nvml()
    if found is None and shutil.which("nvidia-smi"):
        return _ask_smi()
    return found or []


def locate(
    gpus: Iterable[Gpu], listing: str = "/proc/driver/nvidia/gpus"
) -> dict[str, tuple[int | None, str]]:
    """The N of each one's /dev/nvidiaN, which need not be its index, and its PCI address."""
    listed: dict[str, tuple[int | None, str]] = {}
    for path in Path(listing).glob("*/information"):
        with contextlib.suppress(OSError):
            facts = dict(re.findall(r"(?m)^([\w ]+):[ \t]*(\S+)", path.read_text(errors="replace")))
            listed[facts.get("GPU UUID", "")] = (
                _whole(facts.get("Device Minor", "")),
                path.parent.name,
            )
    return {
        gpu.uuid: listed.get(gpu.uuid) or (_whole(gpu.uuid) if gpu.index is None else gpu.index, "")
        for gpu in gpus
    }


def _ask_nvml() -> list[Gpu] | None:
    try:
        pynvml = importlib.import_module("pynvml")  # An extra, and without types.
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    try:
        found = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            # One that has fallen off the bus, or that is another cgroup's.
            with contextlib.suppress(pynvml.NVMLError_GpuIsLost, pynvml.NVMLError_NoPermission):
                found.append(_nvml_device(pynvml, index))
        return found
    except pynvml.NVMLError:
        return None  # Such as a driver that is older than the bindings.
    finally:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()  # Or the driver could not be reloaded while qd runs.


def _nvml_device(nvml: Any, index: int) -> Gpu:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    memory_mib, cuda, pids = None, None, []
    unavailable = (nvml.NVMLError_NotSupported, nvml.NVMLError_NoPermission)
    with contextlib.suppress(*unavailable):
        memory_mib = nvml.nvmlDeviceGetMemoryInfo(handle).total // MIB
    with contextlib.suppress(*unavailable):
        pids = [process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle)]
    uuid, name = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle)
    driver = nvml.nvmlSystemGetDriverVersion()
    with contextlib.suppress(nvml.NVMLError):
        cuda = nvml.nvmlSystemGetCudaDriverVersion()
    return Gpu(uuid, index, name, memory_mib, float(f"{major}.{minor}"), driver, tuple(pids), cuda)


def _ask_smi() -> list[Gpu]:
    fields = ["uuid", "index", "memory.total", "driver_version", "name"]
    try:
        rows = _query("gpu", ["compute_cap", *fields])
    except CommandError as error:
        if error.status in (_SMI_NO_DEVICE, _SMI_NO_DRIVER):
            return []
        if error.status != _SMI_BAD_ARGUMENT:
            raise
        rows = [["", *row] for row in _query("gpu", fields)]  # Older drivers lack that field.
    users = _query("compute-apps", ["gpu_uuid", "pid"])
    found = []
    for capability, uuid, index, memory, driver, name in rows:
        pids = tuple(int(pid) for gpu, pid in users if gpu == uuid and pid.isdecimal())
        level = float(capability) if capability.replace(".", "", 1).isdecimal() else None
        if uuid.startswith("GPU-"):
            cuda = _cuda_version(driver)
            found.append(Gpu(uuid, _whole(index), name, _whole(memory), level, driver, pids, cuda))
    return found


def _cuda_version(driver: str) -> int | None:
    """No --query has it, and it changes only with the driver."""
    if driver not in _cuda_versions:
        try:
            report = Command(
                ["nvidia-smi", "-q", "-d", "COMPUTE"], SMI_TIMEOUT_S, MAX_SMI_BYTES
            ).run()
        except CommandError:
            return None
        found = re.search(rb"CUDA (?:UMD )?Version\s*:\s*(\d{1,3})\.(\d\d?)", report)
        _cuda_versions[driver] = int(found[1]) * 1000 + int(found[2]) * 10 if found else None
    return _cuda_versions[driver]


def _query(subject: str, fields: list[str]) -> list[list[str]]:
    words = ["nvidia-smi", f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits"]
    text = Command(words, SMI_TIMEOUT_S, MAX_SMI_BYTES).run().decode(errors="replace")
    rows = (line.split(",", len(fields) - 1) for line in text.splitlines())
    return [[cell.strip() for cell in row] for row in rows if len(row) == len(fields)]


def _whole(cell: str) -> int | None:
    return int(cell) if cell.isdecimal() else None  # Or it says [N/A].
