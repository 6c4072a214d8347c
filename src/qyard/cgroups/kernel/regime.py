"""One configuration as it applies to this host: its trees, its budget and each job's plan."""

from collections.abc import Mapping

from qyard.cgroups.kernel.device_access import EVERYTHING, Access, access_for
from qyard.cgroups.kernel.enclosure import read_enclosure
from qyard.cgroups.kernel.gpus import Gpus
from qyard.cgroups.kernel.hierarchies import find_hierarchies
from qyard.cgroups.kernel.limits import Budget
from qyard.cgroups.kernel.parents import Parents
from qyard.cgroups.kernel.placement import Seat, Wish
from qyard.cgroups.kernel.survey import explain, survey
from qyard.cgroups.kernel.topology import read_topology, read_totals
from qyard.cgroups.kernel.tree import Plan, Tree
from qyard.cgroups.settings import Settings
from qyard.model.resources import gpus_in

_WITHOUT_A_FILE = ("memory", "cpu", "cpuacct", "freezer")


class Regime:
    def __init__(self, settings: Settings | None, gpus: Gpus, parents: Parents) -> None:
        hierarchies = find_hierarchies()
        wanted = _wanted(settings, gpus) if hierarchies else {}
        self.settings = settings = settings if wanted else None
        self.gpus = gpus
        host = read_topology() if settings else read_totals()
        self.budget = Budget(settings, host, read_enclosure(hierarchies))
        self._with_memory = {node.number for node in host.nodes if node.memory_bytes}
        self.trees: list[Tree] = []
        self.fault = ""  # Why the file cannot be obeyed.
        if (name := parents.name(settings.cgroup_prefix if settings else "jobs")) is None:
            self.fault = "cgroup_prefix cannot be a directory's name; write one such as pbs_jobs"
            return
        self.trees, lacking = survey(hierarchies, wanted, name, settings)
        if settings and lacking:
            self.fault = explain(lacking)
        elif settings and not self.budget.cpus:
            self.fault = "the cgroup file leaves no CPU for jobs; shorten exclude_cpus"
        elif settings and self.budget.memory_bytes < 1 << 20:
            fix = "lower reserve_amount or reserve_percent"
            self.fault = f"the cgroup file leaves no memory for jobs; {fix}"

    def serves(self, function: str) -> bool:
        return any(function in tree.functions for tree in self.trees)

    def attributes(self) -> dict[str, object]:
        if not self.trees:
            return {}
        shown: dict[str, object] = {
            "CgroupVersion": min(tree.hierarchy.version for tree in self.trees),
            "CgroupControllers": sorted(name for tree in self.trees for name in tree.functions),
        }
        if self.settings and self.settings.vnode_per_numa_node:
            vnodes = self.budget.vnodes
            gpus = [self.gpus.on_node(vnode.number) for vnode in vnodes]
            gpus[0] += len(self.gpus) - sum(gpus)  # Those whose place is unknown.
            shown["Vnodes"] = [
                {
                    "Name": f"numa{vnode.number}",
                    "Index": vnode.number,
                    "Cpus": vnode.cpus,
                    "Memory": vnode.memory_bytes >> 20,
                    "GPUs": count,
                }
                for vnode, count in zip(vnodes, gpus, strict=True)
            ]
        return shown

    def wish(self, claim: Mapping[str, int], exclusive: bool) -> Wish | None:
        """None if jobs get no cpusets."""
        if not self.settings or not self.serves("cpuset"):
            return None
        memory = 0
        if self.settings.vnode_per_numa_node or self.settings.cgroup.cpuset.mem_fences:
            memory = claim.get("memory", 0) << 20
            section = self.settings.cgroup.memory
            if not memory and section.enabled and section.enforce_default:
                memory = section.default_bytes
        near = self.gpus.numa_nodes(gpus_in(claim))
        return Wish(max(1, claim.get("cpus", 1)), memory, near, exclusive)

    def plan(self, claim: Mapping[str, int], exclusive: bool, seat: Seat) -> Plan:
        limits = self.budget.limits(claim, exclusive=exclusive, threads=len(seat.threads))
        nodes: tuple[int, ...] = ()
        if self.settings and self.settings.cgroup.cpuset.mem_fences:
            nodes = tuple(sorted(self._with_memory.intersection(seat.memory)))
        return Plan(limits, seat.threads, nodes, self._access(claim))

    def _access(self, claim: Mapping[str, int]) -> Access | None:
        if not self.serves("devices"):
            return None
        if self.settings and not self.settings.discover_gpus:
            return access_for(self.settings.cgroup.devices.allow, (), ())
        rules = self.settings.cgroup.devices.allow if self.settings else EVERYTHING
        return access_for(rules, *self.gpus.divide(gpus_in(claim)))


def _wanted(settings: Settings | None, gpus: Gpus) -> dict[str, str]:
    """Controllers, and their `mount_path`."""
    if settings is None:
        return dict.fromkeys(_WITHOUT_A_FILE + ("devices",) * bool(gpus), "")
    sections = settings.cgroup.in_use() if settings.enabled else {}
    if "memory" not in sections:
        sections.pop("memsw", None)  # Swap is counted on top of a limit on memory.
    return {name: section.mount_path for name, section in sections.items()}
