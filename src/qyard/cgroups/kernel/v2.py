"""Groups in the cgroup v2 hierarchy."""

import errno
import os
from functools import cached_property
from typing import TYPE_CHECKING

from qyard.cgroups.kernel import leaf
from qyard.cgroups.kernel.controls import format_list, make_group, read, write, write_if_present
from qyard.cgroups.kernel.device_access import Access
from qyard.cgroups.kernel.limits import Limits, Sizes
from qyard.cgroups.kernel.tree import DELEGATE, NO_HUGE_PAGES, NO_SWAP_COUNT, Plan, Tree

if TYPE_CHECKING:
    from qyard.cgroups.kernel.bpf import Filters

_BUILT_IN = {"cpuacct", "devices", "freezer", "perf_event"}  # These need no controller.
_RENAMED = {"memsw": "memory", "blkio": "io"}
_WEIGHT_PER_CPU, _MOST_WEIGHT = 10, 10_000


class TreeV2(Tree):
    door = "cgroup.procs"
    freezer = "cgroup.freeze"

    @cached_property
    def _filters(self) -> "Filters":
        from qyard.cgroups.kernel.bpf import Filters

        return Filters()

    def why_not_ours(self) -> str:
        return super().why_not_ours() or leaf.why_not_movable(self.hierarchy.home)

    def why_lacking(self, function: str) -> str:
        home, controller = self.hierarchy.home, _RENAMED.get(function, function)
        if function == "devices":
            try:
                self._filters.load(Access((), ()))
            except OSError as error:
                return f"{error.strerror}{'; start qd as root' * (error.errno == errno.EPERM)}"
        elif function == "freezer":
            if not leaf.is_root_group(home) and not os.path.exists(f"{home}/{self.freezer}"):
                return "cgroup.freeze needs Linux 5.2"
        elif function in ("net_cls", "net_prio"):
            return "cgroup v2 has no such controller; mount v1's"
        elif function not in _BUILT_IN and controller not in _controllers(home):
            if controller in _controllers(self.hierarchy.mount):
                return f"the {controller} controller is not delegated to {home}; {DELEGATE}"
            return f"the kernel offers no {controller} controller here"
        return ""

    def prepare(self, sizes: Sizes, *, is_busy: bool) -> None:
        parent = self.parent
        controllers = {_RENAMED.get(name, name) for name in self.functions - _BUILT_IN}
        make_group(parent)  # First, so that a node that is leaving does not restore our home.
        leaf.enable_below(self.hierarchy.home, controllers)
        if controllers:
            write(f"{parent}/cgroup.subtree_control", " ".join(f"+{n}" for n in controllers))
        for stem, size in zip(("memory", "memory.swap", "hugetlb.2MB"), sizes, strict=True):
            limit = self._sparing(size, f"{stem}.current", is_busy)
            write_if_present(f"{parent}/{stem}.max", "max" if limit is None else limit)
        # The root group has no such files, so only now can we tell.
        if "memsw" in self.functions and not os.path.exists(f"{parent}/memory.swap.max"):
            raise OSError(errno.ENOTSUP, f"memsw is on, but {NO_SWAP_COUNT}")
        if "hugetlb" in self.functions and not os.path.exists(f"{parent}/hugetlb.2MB.max"):
            raise OSError(errno.ENOTSUP, f"hugetlb is on, but {NO_HUGE_PAGES}")

    def furnish(self, group: str, plan: Plan) -> None:
        limits = plan.limits
        if "memory" in self.functions:
            self._limit_memory(group, limits)
        if "hugetlb" in self.functions and limits.sizes.hugetlb is not None:
            write(f"{group}/hugetlb.2MB.max", limits.sizes.hugetlb)
        if "cpu" in self.functions:
            write(f"{group}/cpu.weight", min(limits.weight * _WEIGHT_PER_CPU, _MOST_WEIGHT))
            if limits.quota_us is not None:
                write(f"{group}/cpu.max", f"{limits.quota_us} {limits.period_us}")
        if "cpuset" in self.functions:
            write(f"{group}/cpuset.cpus", format_list(plan.threads))
            if plan.memory_nodes:
                write(f"{group}/cpuset.mems", format_list(plan.memory_nodes))
        if "devices" in self.functions and plan.devices:
            self._filters.attach(group, plan.devices)

    def _limit_memory(self, group: str, limits: Limits) -> None:
        memory, swap, _ = limits.sizes
        if memory is not None:
            write(f"{group}/memory.max", memory)
        if limits.soft_memory_bytes is not None:
            write(f"{group}/memory.low", limits.soft_memory_bytes)
        if self.settings and self.settings.cgroup.memory.swappiness == 0:
            swap = 0  # v2 has no swappiness, and on v1 this is what 0 does at a group's limit.
        if swap is not None:
            write_if_present(f"{group}/memory.swap.max", swap)

    def close(self) -> None:
        if "_filters" in vars(self):
            self._filters.close()


def _controllers(group: str) -> list[str]:
    return read(f"{group}/cgroup.controllers").split()
