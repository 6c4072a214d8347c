"""Which of a user's jobs wait for nothing but a node, read off the scheduler's files of lanes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from math import ceil, inf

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
WORTH_A_SLOT_MS = 60_000  # Short jobs call for one slot for each such stretch of work.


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
        jobs = sum(map(self._at_once, head.line.files.get(head.file, [])[:MAX_LANES_COUNTED]))
        draws = self._core.quotas.draws(head.line.account, seat.takes)
        limits: list[tuple[object, int, int]] = [
            (quota, quota.free_for(None), each * members) for quota, each in draws
        ]
        room = head.cluster.room() if head.cluster.is_limited else MAX_JOBS
        limits.append((head.cluster, room, 1))
        jobs = max(0, min(jobs, *((free - self._drawn[key]) // n for key, free, n in limits)))
        self._drawn.update({key: jobs * each for key, _, each in limits})
        return jobs

    def _at_once(self, lane: Lane) -> int:
        """How many more slots its jobs call for. Those that are known to be short take turns."""
        job, jobs = lane.template.job, len(lane.waiting)
        run_ms = min(lane.cluster.pace.run_ms or inf, 1000 * (job.time_limit_s or inf))
        if run_ms >= WORTH_A_SLOT_MS or job.parallel:
            return jobs
        slots, oldest_ms = self._running.get(lane, (0, 0))
        if oldest_ms >= WORTH_A_SLOT_MS:
            return jobs  # Those that have ended were no guide.
        return max(0, ceil(jobs * max(run_ms, oldest_ms) / WORTH_A_SLOT_MS) - slots)

    @cached_property
    def _running(self) -> dict[Lane, tuple[int, int]]:
        """The slots that each lane has, and the age of its oldest attempt."""
        slots: Counter[Lane] = Counter()
        ages_ms: dict[Lane, int] = {}
        for node in self._core.roster.sessions.values():
            for lane, count in node.by_lane.items():  # With those that were sent ahead.
                each = max(1, lane.shape.requests.get("cpus", 1))
                slots[lane] += min(count, node.profile.resources.get("cpus", 0) // each)
            for opened in node.occupants():
                age_ms = self._core.present.now_ms - opened.sent_ms
                ages_ms[opened.lane] = max(age_ms, ages_ms.get(opened.lane, 0))
        return {lane: (slots[lane], age_ms) for lane, age_ms in ages_ms.items()}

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
