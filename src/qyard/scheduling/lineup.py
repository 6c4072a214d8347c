"""The order in which one user's waiting jobs get their turn.

A shape is all that matching can see of a job. A lane is the waiting jobs of one submission that
share a shape and a template. Lanes that can only fare alike form a file, and stand behind its head.
A line is the heads of one user in one tier.
"""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Container, Iterator, Set
from enum import IntEnum
from functools import cached_property
from math import inf
from operator import attrgetter

from qyard.classad import Ad
from qyard.model.attempts import Template
from qyard.model.matching import reachable
from qyard.model.ranges import RangeSet
from qyard.model.resources import Amounts, times_it_fits
from qyard.model.spec import JobSpec, Parallel
from qyard.scheduling.accounts import Account
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.fitting import Extras

Order = tuple[float, ...]
FIRST: Order = ()
LAST: Order = (float("inf"),)

_order = attrgetter("order")


class Tier(IntEnum):
    BOOSTED = 0
    NORMAL = 1
    PREEMPTIBLE = 2


def travels(job: JobSpec) -> bool:
    """Whether it can run where its submit directory cannot be seen."""
    return job.transfer is not None and job.transfer.may_run_anywhere


def why_homebound(job: JobSpec, *, is_foreground: bool) -> str:
    """Why it goes to no site, if so."""
    if job.universe:
        return "its universe runs on the submit host"
    if job.parallel or is_foreground:
        return f"{'parallel' if job.parallel else 'foreground'} jobs do not travel to sites"
    if not travels(job):
        return "it needs the submit host's file system; with --sandbox or --input it would travel"
    return ""


class Shape:
    def __init__(
        self, number: int, ad: Ad, text: str, job: JobSpec, withheld: set[str], extras: Extras
    ) -> None:
        self.id, self.ad, self.text, self.extras = number, ad, text, extras
        self.requests, self.exclusive = job.requests, job.exclusive
        self.least = {"cpus": 0} if extras.is_local else job.requests  # On any node.
        self.withheld, self.travels = withheld, travels(job)
        self.is_homebound = False  # It goes to no site.
        self.lane_count = 0

    @cached_property
    def read_by_rank(self) -> set[str]:
        return reachable(self.ad, ["rank"])

    @cached_property
    def taste(self) -> str:
        """What its Rank can read of it. Shapes that have the same rank the nodes alike."""
        return str(Ad({n: self.ad[n] for n in sorted(self.read_by_rank) if n in self.ad}))


class Lane:
    __slots__ = (
        *("cluster", "file", "is_lined_up", "key", "line", "order", "origin", "reads_history"),
        *("shape", "template", "waiting"),
    )

    def __init__(
        self, line: "Line", cluster: Cluster, shape: Shape, template: Template, first: int
    ) -> None:
        self.line, self.cluster, self.shape, self.template = line, cluster, shape, template
        self.waiting = RangeSet()
        self.is_lined_up = False
        self.key: tuple[object, ...] = ()  # In the backlog.
        self.reads_history = False  # Its jobs that have run before are matched one by one.
        self.origin: Lane | None = None  # The lane with attributes withheld that it came out of.
        # A submission at its own limit must not hold up others of the same shape, nor a job that is
        # too long to be backfilled one that is not.
        limited, job = cluster if cluster.is_limited else None, template.job
        self.file: File = line, shape, limited, job.time_limit_s, job.parallel
        # Somebody sits and waits for a foreground job, so it goes before others of its priority.
        priority = inf if shape.extras.is_local else template.job.priority
        place = (-priority, template.callback is None, cluster.id)
        within = (cluster.part_number(first), bool(shape.withheld), first, template.id)
        self.order: Order = place + within

    @property
    def is_passer(self) -> bool:
        job = self.template.job
        return bool(job.time_limit_s or job.parallel or self.shape.extras.is_local)

    def available(self) -> int:
        return min(len(self.waiting), self.cluster.room())

    def may_pass(self, other: "Lane") -> bool:
        """Whether it may take what is being gathered for the other."""
        if self.line is other.line:
            return self.file == other.file or self.order < other.order
        return self.line.tier < other.line.tier


File = tuple["Line", Shape, Cluster | None, float | None, Parallel | None]


def head_of(file: File) -> Lane | None:
    """The file's first lane, if that can give a job."""
    lanes = file[0].files.get(file)
    return lanes[0] if lanes and lanes[0].available() > 0 else None


class Line:
    def __init__(self, tier: Tier, account: Account) -> None:
        self.tier, self.account = tier, account
        self.heads: list[Lane] = []
        self.withholding: list[Lane] = []  # The heads whose shapes leave something out.
        self.earliest_new = LAST  # Of the lanes that have joined since the caller last reset it.
        self.is_marked = False  # Nodes note how far down it they have found nothing.
        self.passers = 0  # How many of its heads may get room that is kept for another line.
        self.files: dict[File, list[Lane]] = {}
        self._requested: dict[str, list[int]] = {}  # By the heads, sorted.
        self._subjects: Counter[object] = Counter()  # The heads' shapes and clusters.

    def standing(self) -> Order:
        """The lowest goes first, and of two that are level the one that has waited longer."""
        return self.tier, *self.account.standing(), self.heads[0].cluster.id if self.heads else 0

    @property
    def has_local(self) -> bool:
        return bool(self.heads) and self.heads[0].shape.extras.is_local

    def is_in(self, news: Set[object]) -> bool:
        return self in news or not self._subjects.keys().isdisjoint(news)

    def refresh(self, lane: Lane) -> None:
        """Takes note that the lane may have become empty, or ceased to be."""
        if bool(lane.waiting) == lane.is_lined_up:
            return
        lane.is_lined_up = not lane.is_lined_up
        file = self.files.setdefault(lane.file, [])
        if file:
            self._remove_head(file[0])
        if lane.is_lined_up:
            insort(file, lane, key=_order)
            if file[0] is lane:
                self.earliest_new = min(self.earliest_new, lane.order)
        else:
            del file[bisect_left(file, lane.order, key=_order)]
        if file:
            self._add_head(file[0])
        else:
            del self.files[lane.file]

    def available_in_file(self, head: Lane, at_most: int) -> int:
        count = sum(len(lane.waiting) for lane in self.files.get(head.file, [])[:at_most])
        return min(count, at_most, head.cluster.room() if head.cluster.is_limited else count)

    def heads_from(self, start: Order) -> Iterator[Lane]:
        for place in range(bisect_left(self.heads, start, key=_order), len(self.heads)):
            yield self.heads[place]

    def ready_from(self, start: Order) -> Iterator[Lane]:
        """The heads that can give a job. If one is emptied, its successor comes in its turn."""
        place = bisect_left(self.heads, start, key=_order)
        while place < len(self.heads):
            lane = self.heads[place]
            passed = (*lane.order[:3], *LAST)  # A submission's lanes stand together.
            if lane.cluster.room() > 0:
                passed = lane.order
                yield lane
            place = bisect_right(self.heads, passed, key=_order)

    def may_fit(self, free: Amounts, of_pool: Container[str]) -> bool:
        """False if there is a resource of which every waiting job wants more."""
        for name, amounts in self._requested.items():
            is_common = len(amounts) == len(self.heads) and amounts[0] and name not in of_pool
            is_short = is_common and free.get(name, 0) < amounts[0]  # Or it is a kind of GPU.
            if is_short and not times_it_fits({name: amounts[0]}, free):
                return False
        return bool(self.heads)

    def _add_head(self, lane: Lane) -> None:
        insort(self.heads, lane, key=_order)
        self._subjects.update((lane.shape, lane.cluster))
        self.passers += lane.is_passer
        if lane.shape.withheld:
            insort(self.withholding, lane, key=_order)
        for name, amount in lane.shape.least.items():
            insort(self._requested.setdefault(name, []), amount)

    def _remove_head(self, lane: Lane) -> None:
        del self.heads[bisect_left(self.heads, lane.order, key=_order)]
        self.passers -= lane.is_passer
        for subject in (lane.shape, lane.cluster):
            self._subjects[subject] -= 1
            if not self._subjects[subject]:
                del self._subjects[subject]
        if lane.shape.withheld:
            del self.withholding[bisect_left(self.withholding, lane.order, key=_order)]
        for name, amount in lane.shape.least.items():
            amounts = self._requested[name]
            del amounts[bisect_right(amounts, amount) - 1]
            if not amounts:
                del self._requested[name]
