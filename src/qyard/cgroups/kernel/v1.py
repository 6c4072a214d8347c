"""Groups in one cgroup v1 hierarchy."""

import contextlib
import os
import re

from qyard.cgroups.kernel.controls import format_list, make_group, read, write, write_if_present
from qyard.cgroups.kernel.device_access import EVERYTHING, Access, as_denials, as_grants
from qyard.cgroups.kernel.limits import Limits, Sizes
from qyard.cgroups.kernel.tree import NO_HUGE_PAGES, NO_SWAP_COUNT, Plan, Tree
from qyard.cgroups.settings import DeviceNumber, NumberedDevices

_SHARES_PER_CPU, _MOST_SHARES = 1_000, 262_144
_DEFAULT_PERIOD_US = 100_000


class TreeV1(Tree):
    door = "tasks"  # Moving one thread takes no lock on all the host's forks, as a process does.
    freezer = "freezer.state"
    _all_nodes = ""
    _ceiling: tuple[NumberedDevices, ...] = EVERYTHING

    def why_lacking(self, function: str) -> str:
        home = self.hierarchy.home
        if function == "memsw" and not os.path.exists(f"{home}/memory.memsw.limit_in_bytes"):
            return NO_SWAP_COUNT
        if function == "hugetlb" and not os.path.exists(f"{home}/hugetlb.2MB.limit_in_bytes"):
            return NO_HUGE_PAGES
        return ""

    def prepare(self, sizes: Sizes, *, is_busy: bool) -> None:
        parent, home = self.parent, self.hierarchy.home
        make_group(parent)
        if self.way_back is None:
            with contextlib.suppress(OSError):
                self.way_back = os.open(f"{home}/{self.door}", os.O_WRONLY)
        if "cpuset" in self.hierarchy.controllers:  # No process can join an empty one.
            self._all_nodes = read(f"{home}/cpuset.mems")
            write(f"{parent}/cpuset.cpus", read(f"{home}/cpuset.cpus"))
            write(f"{parent}/cpuset.mems", self._all_nodes)
            write(f"{parent}/cgroup.clone_children", int("cpuset" not in self.functions))
        if "memory" in self.functions:
            self._bound_memory(sizes, is_busy)
        if "hugetlb" in self.functions:
            limit = self._sparing(sizes.hugetlb, "hugetlb.2MB.usage_in_bytes", is_busy)
            write(f"{parent}/hugetlb.2MB.limit_in_bytes", -1 if limit is None else limit)
        if "devices" in self.functions:
            rules = re.findall(r"([abc]) (\S+):(\S+) ([rwm]+)", read(f"{parent}/devices.list"))
            self._ceiling = tuple(
                NumberedDevices(kind, _number(major), _number(minor), letters)
                for kind, major, minor, letters in rules
            )

    def _bound_memory(self, sizes: Sizes, is_busy: bool) -> None:
        parent = self.parent
        if read(f"{parent}/memory.use_hierarchy") == "0":
            write(f"{parent}/memory.use_hierarchy", 1)
        if self.settings:  # New groups inherit it.
            try:
                write(f"{parent}/memory.swappiness", self.settings.cgroup.memory.swappiness)
            except OSError:  # The most before Linux 5.8.
                write(f"{parent}/memory.swappiness", 100)
        memory = self._sparing(sizes.memory, "memory.usage_in_bytes", is_busy)
        # The limit on both may at no time be below that on memory.
        write_if_present(f"{parent}/memory.memsw.limit_in_bytes", -1)
        write(f"{parent}/memory.limit_in_bytes", -1 if memory is None else memory)
        if memory is not None and sizes.swap is not None:
            both = self._sparing(memory + sizes.swap, "memory.memsw.usage_in_bytes", is_busy)
            write(f"{parent}/memory.memsw.limit_in_bytes", both)

    def furnish(self, group: str, plan: Plan) -> None:
        limits = plan.limits
        if "memory" in self.functions:
            _limit_memory(group, limits)
        if "hugetlb" in self.functions and limits.sizes.hugetlb is not None:
            write(f"{group}/hugetlb.2MB.limit_in_bytes", limits.sizes.hugetlb)
        if "cpu" in self.functions:
            write(f"{group}/cpu.shares", min(limits.weight * _SHARES_PER_CPU, _MOST_SHARES))
            if limits.quota_us is not None:
                if limits.period_us != _DEFAULT_PERIOD_US:
                    write(f"{group}/cpu.cfs_period_us", limits.period_us)
                write(f"{group}/cpu.cfs_quota_us", limits.quota_us)
        if "cpuset" in self.functions and self.settings:
            write(f"{group}/cpuset.cpus", format_list(plan.threads))
            write(f"{group}/cpuset.mems", format_list(plan.memory_nodes) or self._all_nodes)
            if self.settings.cgroup.cpuset.mem_hardwall:
                write(f"{group}/cpuset.mem_hardwall", 1)
            if self.settings.cgroup.cpuset.memory_spread_page:
                write(f"{group}/cpuset.memory_spread_page", 1)
        if "devices" in self.functions and plan.devices:
            self._limit_devices(group, plan.devices)

    def _limit_devices(self, group: str, access: Access) -> None:
        if self._ceiling == EVERYTHING and (denials := as_denials(access)) is not None:
            for rule in denials:
                write(f"{group}/devices.deny", rule)
            return
        write(f"{group}/devices.deny", "a")
        majors = _character_majors() if access.forbidden else []
        for rule in as_grants(access, self._ceiling, majors):
            with contextlib.suppress(PermissionError):  # A group above ours denies it.
                write(f"{group}/devices.allow", rule)

    def close(self) -> None:
        if self.way_back is not None:
            os.close(self.way_back)
            self.way_back = None


def _limit_memory(group: str, limits: Limits) -> None:
    memory, swap, _ = limits.sizes
    if memory is None:
        return
    write(f"{group}/memory.limit_in_bytes", memory)
    if limits.soft_memory_bytes is not None:
        write(f"{group}/memory.soft_limit_in_bytes", limits.soft_memory_bytes)
    if swap is None:
        return
    if not write_if_present(f"{group}/memory.memsw.limit_in_bytes", memory + swap) and not swap:
        write(f"{group}/memory.swappiness", 0)


def _character_majors() -> list[int]:
    drivers = read("/proc/devices").partition("Block devices")[0]
    return [int(major) for major in re.findall(r"^ *(\d+) ", drivers, re.MULTILINE)]


def _number(text: str) -> DeviceNumber:
    return "*" if text == "*" else int(text)
