"""The cores and memory that this process may use, by NUMA node."""

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from qyard.cgroups.kernel.controls import parse_list, read, read_number, read_table, subgroups

HUGE_PAGE_BYTES = 2 << 20


class NumaNode(NamedTuple):
    number: int
    cores: tuple[tuple[int, ...], ...]  # The threads of each.
    memory_bytes: int  # Without huge pages, and 0 if we may not use it.


class Topology(NamedTuple):
    nodes: tuple[NumaNode, ...]
    memory_bytes: int  # The whole host's.
    swap_bytes: int = 0
    hugetlb_bytes: int = 0  # In pages of 2 MB.

    @property
    def threads(self) -> int:
        return sum(len(core) for node in self.nodes for core in node.cores)


def read_totals() -> Topology:
    """Without the layout, which takes a file for each core to read."""
    sizes = read_table("/proc/meminfo")
    memory = sizes.get("MemTotal", 0) << 10
    cores = tuple((cpu,) for cpu in sorted(os.sched_getaffinity(0)))
    pages = read_number("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages") or 0
    node = NumaNode(0, cores, memory - (sizes.get("Hugetlb", 0) << 10))
    return Topology((node,), memory, sizes.get("SwapTotal", 0) << 10, pages * HUGE_PAGE_BYTES)


def read_topology() -> Topology:
    totals = read_totals()
    mems = re.search(r"Mems_allowed_list:\s*(\S+)", read("/proc/self/status"))
    cpus = os.sched_getaffinity(0)
    nodes = read_nodes("/sys/devices/system", cpus, parse_list(mems[1]) if mems else None)
    whole = totals.nodes[0]
    if len(nodes) < 2 and not any(node.number for node in nodes):  # Also a kernel without NUMA.
        nodes = (whole._replace(cores=_cores("/sys/devices/system", cpus)),)
    return totals._replace(nodes=nodes)


def read_nodes(
    system: str, cpus: Collection[int], mems: Collection[int] | None
) -> tuple[NumaNode, ...]:
    nodes = []
    for path in subgroups(f"{system}/node"):
        if not (named := re.fullmatch(r"node(\d+)", os.path.basename(path))):
            continue
        cores = _cores(system, set(parse_list(read(f"{path}/cpulist"))).intersection(cpus))
        memory = _memory_bytes(path) if mems is None or int(named[1]) in mems else 0
        if cores or memory:
            nodes.append(NumaNode(int(named[1]), cores, memory))
    return tuple(sorted(nodes))


def _cores(system: str, cpus: set[int]) -> tuple[tuple[int, ...], ...]:
    cores, left = [], set(cpus)
    for cpu in sorted(cpus):
        if cpu in left:
            siblings = parse_list(read(f"{system}/cpu/cpu{cpu}/topology/thread_siblings_list"))
            cores.append(tuple(sorted(left.intersection([cpu, *siblings]))))
            left.difference_update(cores[-1])
    return tuple(cores)


def _memory_bytes(node: str) -> int:
    total = re.search(r"MemTotal:\s*(\d+)", read(f"{node}/meminfo"))
    kib = int(total[1]) if total else 0
    for pool in subgroups(f"{node}/hugepages"):
        if size := re.search(r"(\d+)kB$", pool):
            kib -= int(size[1]) * (read_number(f"{pool}/nr_hugepages") or 0)
    return max(0, kib) << 10
