"""What the groups that qe runs in allow it."""

from collections.abc import Iterable
from typing import NamedTuple

from qyard.cgroups.kernel.controls import read, read_number
from qyard.cgroups.kernel.hierarchies import Hierarchy

UNLIMITED = 1 << 62


class Enclosure(NamedTuple):
    memory_bytes: int = UNLIMITED
    swap_bytes: int = UNLIMITED
    hugetlb_bytes: int = UNLIMITED
    cpus: float = UNLIMITED  # Its quota of time, in CPUs.


def read_enclosure(hierarchies: Iterable[Hierarchy]) -> Enclosure:
    found = [Enclosure()]
    for hierarchy in hierarchies:
        if hierarchy.version == 2:
            found += map(_limits_v2, hierarchy.lineage())
        elif hierarchy.controllers & {"memory", "hugetlb", "cpu"}:
            found += map(_limits_v1, hierarchy.lineage())
    return Enclosure._make(map(min, zip(*found, strict=True)))


def _limits_v1(group: str) -> Enclosure:
    memory = _limit(f"{group}/memory.limit_in_bytes")
    both = _limit(f"{group}/memory.memsw.limit_in_bytes")
    swap = max(0, both - memory) if both < UNLIMITED else UNLIMITED
    cpus = _ratio(read(f"{group}/cpu.cfs_quota_us"), read(f"{group}/cpu.cfs_period_us"))
    return Enclosure(memory, swap, _limit(f"{group}/hugetlb.2MB.limit_in_bytes"), cpus)


def _limits_v2(group: str) -> Enclosure:
    quota, _, period = read(f"{group}/cpu.max").partition(" ")
    memory = min(_limit(f"{group}/memory.max"), _limit(f"{group}/memory.high"))
    swap, hugetlb = _limit(f"{group}/memory.swap.max"), _limit(f"{group}/hugetlb.2MB.max")
    return Enclosure(memory, swap, hugetlb, _ratio(quota, period))


def _limit(path: str) -> int:
    number = read_number(path)
    return UNLIMITED if number is None else min(number, UNLIMITED)


def _ratio(quota: str, period: str) -> float:
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() else UNLIMITED
