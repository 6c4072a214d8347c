"""Which of a user's jobs wait for nothing but a node, read off the scheduler's files of lanes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

from qyard.grid.foresight import Foresight
from qyard.grid.plan import Seat, Want
from qyard.model import resources
from qyard.model.limits import MAX_JOBS
from qyard.scheduling.lineup import Lane
from qyard.scheduling.manager import Manager
from qyard.scheduling.matcher import is_barred
from qyard.scheduling.node_view import NodeView

MAX_FILES = 1_000  # Of those that some pilot could run, from the front of the user's lines.
MAX_LANES_COUNTED = 20_000  # In one file.
MAX_PAIRS = 20_000  # Of a file and a node with room.


def heads_of(core: Manager, owner: str) -> list[Lane]:
    lines = sorted(
        (o for o in core.backlog.lines if o.account.owner == owner), key=lambda o: o.tier
    )
    return [lane for line in lines for lane in line.heads]


def wants_of(core: Manager, owner: str, foresights: Mapping[str, Foresight]) -> list[Want]:
    """A lane that has yet to be judged is left for the next look."""
    return list(islice(_Census(core, owner).wants(foresights), MAX_FILES))


class _Census:
    def __init__(self, core: Manager, owner: str) -> None:
        self._core, self._owner = core, owner
        self._drawn: Counter[object] = Counter()  # From submissions' limits and from quotas.
        nodes = (node for node in core.roster.sessions.values() if node.free.get("cpus", 0) > 0)
        self._free = {
            node: node.free.copy()
            for node in nodes
            if node.serves and node.only_owner in ("", owner)
        }
        self._pairs_left = MAX_PAIRS

    def wants(self, foresights: Mapping[str, Foresight]) -> Iterator[Want]:
        for lane in heads_of(self._core, self._owner):
            found = {source: one.seat(lane) for source, one in foresights.items()}
            if not (seats := {source: seat for source, seat in found.items() if seat}):
                continue
            parallel = lane.template.job.parallel
            members = parallel.members if parallel else 1
            jobs = self._allowed(lane, next(iter(seats.values())), members)
            most_each = jobs if parallel and parallel.placement == "spread" else 0
            if left := self._less_free_room(lane, jobs * members, most_each):
                pool = self._core.rules.resources
                yield Want(left, {s: seat.on_node(pool) for s, seat in seats.items()}, most_each)

    def _allowed(self, head: Lane, seat: Seat, members: int) -> int:
        """How many of the file's jobs no limit would stop."""
        jobs = head.line.available_in_file(head, MAX_LANES_COUNTED)
        if jobs == MAX_LANES_COUNTED:
            jobs = max(jobs, head.available())
        draws = self._core.quotas.draws(head.line.account, seat.takes)
        limits: list[tuple[object, int, int]] = [
            (quota, quota.free_for(None), each * members) for quota, each in draws
        ]
        room = head.cluster.room() if head.cluster.is_limited else MAX_JOBS
        limits.append((head.cluster, room, 1))
        jobs = max(0, min(jobs, *((free - self._drawn[key]) // n for key, free, n in limits)))
        self._drawn.update({key: jobs * each for key, _, each in limits})
        return jobs

    def _less_free_room(self, lane: Lane, count: int, most_each: int) -> int:
        """Those that nodes will take as soon as they have answered the offer."""
        for node, free in list(islice(self._free.items(), self._pairs_left)):
            if not count:
                break
            self._pairs_left -= 1
            if needs := self._needs(lane, node):
                times = min(count, most_each or count, resources.times_it_fits(needs, free))
                count -= times
                for _ in range(times):
                    resources.take(free, resources.claim(needs, free))
                if free["cpus"] <= 0:
                    del self._free[node]
        return count

    def _needs(self, lane: Lane, node: NodeView) -> dict[str, int] | None:
        is_kept = node.reservation and node.reservation.lane.file != lane.file
        if is_kept or is_barred(node, lane) or not self._core.matcher.would_take(node, lane):
            return None
        return node.pairings[lane.shape.id].needs
