"""What a job's groups have counted. Reading needs no privilege."""

import os

from msgspec import Struct

from qyard.cgroups.kernel.controls import read_number, read_table

_NEAR_BYTES = 1 << 20  # Charges come in batches, so a peak may stop just short of its limit.


class Usage(Struct, frozen=True):
    user_ms: int | None = None
    system_ms: int | None = None
    used_bytes: int | None = None  # Now: anonymous and shared memory and swap, never page cache.
    peak_bytes: int | None = None  # The kernel's high-water mark, which includes page cache.
    oom_kills: int = 0
    hit_limit: bool = False  # A kill was for its own limit, rather than the node running out.
    hugetlb_failures: int = 0


class Group(Struct, frozen=True, array_like=True):
    path: str
    version: int


class Gauge(Struct, frozen=True, array_like=True):
    groups: dict[str, Group] = {}  # By controller.
    limit_bytes: int | None = None  # The hard limit on memory.
    hugetlb_limit_bytes: int | None = None

    @property
    def watches_memory(self) -> bool:
        return "memory" in self.groups

    def read(self) -> Usage:
        user_ms, system_ms = _times_ms(self.groups.get("cpuacct"))
        failures = _hugetlb_failures(self.groups.get("hugetlb"))
        if (memory := self.groups.get("memory")) is None:
            return Usage(user_ms, system_ms, hugetlb_failures=failures)
        read_memory = _memory_v1 if memory.version == 1 else _memory_v2
        return Usage(user_ms, system_ms, *read_memory(memory.path), failures)

    def freeze(self, descriptor: int, frozen: bool) -> None:
        """`descriptor` is the fence's `freezer`."""
        words = (b"THAWED", b"FROZEN") if self.groups["freezer"].version == 1 else (b"0", b"1")
        os.write(descriptor, words[frozen])


def _times_ms(group: Group | None) -> tuple[int | None, int | None]:
    if group is None:
        return None, None
    if group.version == 2:
        if "user_usec" not in (times := read_table(f"{group.path}/cpu.stat")):
            return None, None
        return times["user_usec"] // 1_000, times.get("system_usec", 0) // 1_000
    if (total_ns := read_number(f"{group.path}/cpuacct.usage")) is None:
        return None, None
    # The total is exact, and its division is sampled at ticks.
    ticks = read_table(f"{group.path}/cpuacct.stat")
    system_ns = total_ns * ticks.get("system", 0) // max(1, sum(ticks.values()))
    return (total_ns - system_ns) // 1_000_000, system_ns // 1_000_000


def _memory_v1(path: str) -> tuple[int | None, int | None, int, bool]:
    stat = read_table(f"{path}/memory.stat")
    used = sum(stat.get(f"total_{kind}", 0) for kind in ("rss", "shmem", "swap")) if stat else None
    peak = read_number(f"{path}/memory.max_usage_in_bytes")
    kills = read_table(f"{path}/memory.oom_control").get("oom_kill", 0)
    hit_limit = kills > 0 and any(_was_full(f"{path}/{n}") for n in ("memory", "memory.memsw"))
    return used, peak, kills, hit_limit


def _was_full(counter: str) -> bool:
    """v1 does not say whose limit a kill was for, and its `failcnt` can stay 0."""
    peak = read_number(f"{counter}.max_usage_in_bytes")
    limit = read_number(f"{counter}.limit_in_bytes")
    return peak is not None and limit is not None and peak + _NEAR_BYTES >= limit


def _memory_v2(path: str) -> tuple[int | None, int | None, int, bool]:
    stat, events = read_table(f"{path}/memory.stat"), read_table(f"{path}/memory.events")
    # A page that is both in memory and in swap is counted once.
    swap = max(0, (read_number(f"{path}/memory.swap.current") or 0) - stat.get("swapcached", 0))
    used = stat.get("anon", 0) + stat.get("shmem", 0) + swap if stat else None
    kills = events.get("oom_kill", 0)
    return used, read_number(f"{path}/memory.peak"), kills, kills > 0 and events.get("oom", 0) > 0


def _hugetlb_failures(group: Group | None) -> int:
    if group is None:
        return 0
    if group.version == 1:
        return read_number(f"{group.path}/hugetlb.2MB.failcnt") or 0
    return read_table(f"{group.path}/hugetlb.2MB.events").get("max", 0)
