"""From settings to numbers: what the node has for jobs, and what each job may use. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from qyard.cgroups.kernel.enclosure import Enclosure
from qyard.cgroups.kernel.topology import Topology
from qyard.cgroups.settings import Settings, SizedController

_LEAST_QUOTA_US = 1_000  # The kernel's.
_MOST_MIB = 1 << 42  # More overflows the kernel's counters.

Cpu = tuple[int, ...]  # Its threads.


class Sizes(NamedTuple):
    """In bytes. None is no limit."""

    memory: int | None = None
    swap: int | None = None  # On top of `memory`.
    hugetlb: int | None = None


class Limits(NamedTuple):
    sizes: Sizes
    soft_memory_bytes: int | None
    weight: int  # In CPUs.
    quota_us: int | None
    period_us: int


class Vnode(NamedTuple):
    """What one NUMA node has for jobs."""

    number: int
    cores: tuple[tuple[Cpu, ...], ...]
    memory_bytes: int

    @property
    def cpus(self) -> int:
        return sum(map(len, self.cores))


class Budget:
    """With no settings, a job is limited to what it asked for and nothing is kept back."""

    def __init__(self, settings: Settings | None, host: Topology, enclosure: Enclosure) -> None:
        self._settings, self._host, self._enclosure = settings, host, enclosure
        self.sizes = Sizes()  # Of all jobs together.
        memory = min(sum(node.memory_bytes for node in host.nodes), enclosure.memory_bytes)
        if settings:
            sections = settings.cgroup
            swap = min(host.swap_bytes, enclosure.swap_bytes)
            self.sizes = Sizes(
                _unreserved(sections.memory, memory),
                _unreserved(sections.memsw, swap) if sections.memory.enabled else None,
                _unreserved(sections.hugetlb, min(host.hugetlb_bytes, enclosure.hugetlb_bytes)),
            )
            if self.sizes.memory is not None:
                memory = max(0, self.sizes.memory - sections.memory.hidden_bytes)
        self.memory_bytes = memory  # As advertised.
        self.vnodes = _vnodes(settings, host, memory)
        self.cpus = sum(vnode.cpus for vnode in self.vnodes)
        self._threads = sum(len(cpu) for v in self.vnodes for core in v.cores for cpu in core)

    def resources(self, withheld_cpus: int = 0) -> dict[str, int]:
        """Those that differ from the bare host's. Sizes are in MiB."""
        changed = {}
        cpus = min(self.cpus - withheld_cpus, max(1, int(self._enclosure.cpus)))
        if cpus != self._host.threads:
            changed["cpus"] = max(0, cpus)
        if self.sizes.memory is not None or self._enclosure.memory_bytes < self._host.memory_bytes:
            changed["memory"] = self.memory_bytes >> 20
        if self._settings:
            memsw, hugetlb = self._settings.cgroup.memsw, self._settings.cgroup.hugetlb
            if self.sizes.swap is not None and memsw.manage_cgswap:
                changed["cgswap"] = max(0, self.sizes.swap - memsw.hidden_bytes) >> 20
            if self.sizes.hugetlb is not None:
                changed["hugetlb"] = max(0, self.sizes.hugetlb - hugetlb.hidden_bytes) >> 20
        return changed

    def limits(self, claim: Mapping[str, int], *, exclusive: bool, threads: int = 0) -> Limits:
        """`threads` is the size of the job's cpuset, if it has one."""
        memory, hugetlb = _asked(claim, "memory"), _asked(claim, "hugetlb")
        swap = _asked(claim, "cgswap") or _asked(claim, "swap")
        cpus = max(1, claim.get("cpus", 1), self.cpus * exclusive)
        if self._settings is None:
            return Limits(Sizes(memory, (swap or 0) if memory else None), None, cpus, None, 0)

        sections = self._settings.cgroup
        memory = _granted(sections.memory, memory, self.sizes.memory, exclusive)
        swap = _granted(sections.memsw, swap, self.sizes.swap, exclusive)
        hugetlb = _granted(sections.hugetlb, hugetlb, self.sizes.hugetlb, exclusive)
        soft = memory if sections.memory.soft_limit else None
        if soft is not None and swap:  # While there is room, its swap may be memory instead.
            memory = max(soft, min(soft + swap, self.sizes.memory or 0))
            swap -= memory - soft

        quota_us, period_us = None, sections.cpu.cfs_period_us
        if sections.cpu.enabled and sections.cpu.enforce_per_period_quota:
            threads = threads or -(-cpus * max(1, self._threads) // max(1, self.cpus))
            share = min(threads * sections.cpu.cfs_quota_fudge_factor, self._enclosure.cpus)
            quota_us = max(_LEAST_QUOTA_US, int(period_us * share + 1e-6))
        return Limits(Sizes(memory, swap, hugetlb), soft, cpus, quota_us, period_us)


def _asked(claim: Mapping[str, int], resource: str) -> int | None:
    return min(claim.get(resource, 0), _MOST_MIB) << 20 or None


def _unreserved(section: SizedController, total: int) -> int | None:
    if not section.enabled:
        return None
    return max(0, total - int(total * section.reserve_percent / 100) - section.reserve_bytes)


def _granted(
    section: SizedController, asked: int | None, available: int | None, exclusive: bool
) -> int | None:
    if available is None:
        return None
    if asked:
        return asked
    if not section.enforce_default or (exclusive and section.exclhost_ignore_default):
        return available
    return min(section.default_bytes, available)


def _vnodes(settings: Settings | None, host: Topology, memory_bytes: int) -> tuple[Vnode, ...]:
    """What is kept back is taken from each NUMA node in proportion."""
    total = max(1, sum(node.memory_bytes for node in host.nodes))
    cpuset = settings.cgroup.cpuset if settings else None
    excluded = set(cpuset.exclude_cpus if cpuset and cpuset.enabled else ())
    vnodes, passed, given_mib = [], 0, 0
    for node in host.nodes:
        cores = tuple(filter(None, (_cpus_of(core, settings, excluded) for core in node.cores)))
        passed += node.memory_bytes
        share_mib = (memory_bytes >> 20) * passed // total - given_mib
        given_mib += share_mib
        vnodes.append(Vnode(node.number, cores, share_mib << 20))
    return tuple(vnodes)


def _cpus_of(
    core: tuple[int, ...], settings: Settings | None, excluded: set[int]
) -> tuple[Cpu, ...]:
    if settings and not settings.use_hyperthreads:
        core = core[:1]
    threads = tuple(thread for thread in core if thread not in excluded)
    if threads and settings and settings.ncpus_are_cores:
        return (threads,)
    return tuple((thread,) for thread in threads)
