"""Which CPUs and which NUMA nodes' memory a job gets. No I/O."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

from qyard.cgroups.kernel.limits import Cpu, Vnode
from qyard.cgroups.settings import Placement

_MOST_COMBINATIONS = 1_000  # Enough to try every set of up to nine NUMA nodes.


class Seat(NamedTuple):
    threads: tuple[int, ...]
    memory: dict[int, int]  # Its NUMA nodes, and the bytes that it counts for on each.


class Wish(NamedTuple):
    cpus: int
    memory_bytes: int = 0
    near: Collection[int] = ()  # The NUMA nodes of its GPUs.
    whole_host: bool = False


class _Room(NamedTuple):
    number: int
    cores: list[list[Cpu]]  # The free CPUs of each core.
    cpus: int
    memory_bytes: int


class Seating:
    """What running jobs hold, by thread and node number, which outlast a change of settings."""

    def __init__(self) -> None:
        self._jobs_on_thread: Counter[int] = Counter()
        self._jobs_on_node: Counter[int] = Counter()
        self._bytes_on_node: Counter[int] = Counter()

    def take(self, seat: Seat) -> None:
        self._count(seat, 1)

    def leave(self, seat: Seat) -> None:
        self._count(seat, -1)

    def _count(self, seat: Seat, jobs: int) -> None:
        for thread in seat.threads:
            self._jobs_on_thread[thread] += jobs
            if not self._jobs_on_thread[thread]:
                del self._jobs_on_thread[thread]
        for node, size in seat.memory.items():
            self._jobs_on_node[node] += jobs
            self._bytes_on_node[node] += jobs * size

    def find(
        self,
        vnodes: Sequence[Vnode],
        wish: Wish,
        order: Placement,
        *,
        leaving: Collection[int] = (),
        stuck: Collection[int] = (),
    ) -> Seat:
        """Never fails: where too few CPUs are free, the least used are shared.

        `leaving` are the threads of groups that have just been killed, which are better than a
        running job's. `stuck` are those of groups that will not die, used only if all are.
        """
        taken = {*self._jobs_on_thread, *leaving, *stuck}
        rooms = self._rooms(vnodes, taken, wish.near, order)
        is_short = wish.memory_bytes > sum(room.memory_bytes for room in rooms)
        if wish.whole_host or wish.cpus > sum(room.cpus for room in rooms):
            cpus = self._share(vnodes, rooms, wish, taken, stuck)
        else:
            rooms = _fewest(rooms, wish.cpus, 0 if is_short else wish.memory_bytes) + rooms
            rooms = list({room.number: room for room in rooms}.values())
            cpus = _pick(rooms, wish.cpus)

        memory = dict.fromkeys((node for node, _ in cpus), 0)
        wanted = wish.memory_bytes
        for room in sorted(rooms, key=lambda room: room.number not in memory):
            if (size := min(wanted, room.memory_bytes)) or is_short or wish.whole_host:
                memory[room.number] = size
                wanted -= size
        return Seat(tuple(sorted(thread for _, cpu in cpus for thread in cpu)), memory)

    def _rooms(
        self, vnodes: Sequence[Vnode], taken: set[int], near: Collection[int], order: Placement
    ) -> list[_Room]:
        """The best first."""
        rooms = []
        for vnode in vnodes:
            cores = [[cpu for cpu in core if taken.isdisjoint(cpu)] for core in vnode.cores]
            free_bytes = max(0, vnode.memory_bytes - self._bytes_on_node[vnode.number])
            rooms.append(_Room(vnode.number, cores, sum(map(len, cores)), free_bytes))

        def rank(room: _Room) -> tuple[bool, int, int]:
            jobs = self._jobs_on_node[room.number] if order == "job_balanced" else 0
            return room.number not in near, jobs, room.cpus * (1 if order == "load_packed" else -1)

        return sorted(rooms, key=rank)

    def _share(
        self,
        vnodes: Sequence[Vnode],
        rooms: list[_Room],
        wish: Wish,
        taken: set[int],
        stuck: Collection[int],
    ) -> list[tuple[int, Cpu]]:
        ranks = {room.number: rank for rank, room in enumerate(rooms)}

        def cost(each: tuple[int, Cpu]) -> tuple[int, bool, int]:
            jobs = max(self._jobs_on_thread[thread] for thread in each[1])
            return jobs, not taken.isdisjoint(each[1]), ranks[each[0]]

        every = [(vnode.number, cpu) for vnode in vnodes for core in vnode.cores for cpu in core]
        usable = [each for each in every if not any(thread in stuck for thread in each[1])] or every
        return usable if wish.whole_host else sorted(usable, key=cost)[: wish.cpus]


def _fewest(rooms: list[_Room], cpus: int, memory_bytes: int) -> list[_Room]:
    """The best of the smallest sets that have enough. All of them together have."""

    def suffices(chosen: Sequence[_Room]) -> bool:
        has_cpus = sum(room.cpus for room in chosen) >= cpus
        return has_cpus and sum(room.memory_bytes for room in chosen) >= memory_bytes

    def worth(room: _Room) -> float:
        return min(1, room.cpus / cpus) + min(1, room.memory_bytes / max(1, memory_bytes))

    sizes = range(1, len(rooms) + 1)
    exact = chain.from_iterable(combinations(rooms, size) for size in sizes)
    largest = sorted(rooms, key=worth, reverse=True)
    tried = chain(islice(exact, _MOST_COMBINATIONS), (tuple(largest[:size]) for size in sizes))
    return list(next(chosen for chosen in tried if suffices(chosen)))


def _pick(rooms: list[_Room], count: int) -> list[tuple[int, Cpu]]:
    """A job's threads are of as few cores as can be, and it takes idle cores before used ones."""
    picked: list[tuple[int, Cpu]] = []
    for room in rooms:
        for core in sorted(room.cores, key=len, reverse=True):
            picked += ((room.number, cpu) for cpu in core)
            if len(picked) >= count:
                return picked[:count]
    return picked
