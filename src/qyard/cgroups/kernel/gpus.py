"""A GPU's device files and its NUMA node."""

import os
import re
import stat
from collections.abc import Collection, Mapping

from msgspec import Struct

from qyard.cgroups.kernel.controls import read, read_number, subgroups

NVIDIA_MAJOR = 195
Numbers = tuple[int, int]  # Major and minor, of a character device.


class Device(Struct):
    minor: int | None  # Of /dev/nvidia<minor>.
    pci: str = ""  # Its bus id.


class Gpus:
    def __init__(self, devices: Mapping[str, Device], root: str = "") -> None:
        self._files: dict[str, set[Numbers]] = {}
        self._nodes: dict[str, int | None] = {}
        self._unknown: set[str] = set()
        for uuid, device in devices.items():
            files, minor = set(), device.minor
            if address := _sysfs_address(device.pci):
                card = f"{root}/sys/bus/pci/devices/{address}"
                self._nodes[uuid] = read_number(f"{card}/numa_node")
                # It can also be reached through /dev/dri.
                pairs = (read(f"{path}/dev").partition(":") for path in subgroups(f"{card}/drm"))
                files = {(int(first), int(second)) for first, _, second in pairs if second}
                facts = read(f"{root}/proc/driver/nvidia/gpus/{address}/information")
                if minor is None and (found := re.search(r"Device Minor:\s*(\d+)", facts)):
                    minor = int(found[1])
            if minor is None or not 0 <= minor < 1 << 20:
                self._unknown.add(uuid)
            else:
                files.add(_numbers(f"{root}/dev/nvidia{minor}") or (NVIDIA_MAJOR, minor))
            self._files[uuid] = files
        names = os.listdir(f"{root}/dev") if devices else ()
        paths = (f"{root}/dev/{name}" for name in names if re.fullmatch(r"nvidia\d+", name))
        self._present = set(filter(None, map(_numbers, paths)))  # Also those not on offer.

    def __len__(self) -> int:
        return len(self._files)

    def numa_nodes(self, uuids: Collection[str]) -> set[int]:
        return {node for uuid in uuids if (node := self._nodes.get(uuid)) is not None}

    def on_node(self, node: int) -> int:
        return sum(each == node for each in self._nodes.values())

    def divide(self, uuids: Collection[str]) -> tuple[set[Numbers], set[Numbers]]:
        """The devices of a job that has these GPUs, and those that it must not open."""
        own = {numbers for uuid in uuids for numbers in self._files.get(uuid, ())}
        known = {numbers for files in self._files.values() for numbers in files}
        if self._unknown.isdisjoint(uuids):
            return own, (known | self._present) - own
        return own | (self._present - known), known - own  # Its own could be any of the rest.


def _sysfs_address(pci: str) -> str:
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", pci.lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}" if found else ""


def _numbers(path: str) -> Numbers | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    is_device = stat.S_ISCHR(status.st_mode)
    return (os.major(status.st_rdev), os.minor(status.st_rdev)) if is_device else None
