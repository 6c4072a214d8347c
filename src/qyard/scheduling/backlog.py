"""The jobs that wait for a node, in lanes, so that the cost follows shapes and not jobs."""

from collections.abc import Iterable
from itertools import count, islice

from qyard.classad import Ad
from qyard.model.attempts import Template
from qyard.model.job_ad import varying_attributes
from qyard.model.matching import ACCOUNTING_GROUP, reachable
from qyard.model.orders import FOREVER_MS
from qyard.model.ranges import RangeSet
from qyard.scheduling.accounts import Account, Accounts
from qyard.scheduling.budget import OverBudgetError
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.fitting import extras_of
from qyard.scheduling.history import reads_history, with_history
from qyard.scheduling.lineup import Lane, Line, Shape, Tier
from qyard.scheduling.precedents import Precedents, Shaping
from qyard.scheduling.rules import Present
from qyard.scheduling.shapes import Shapes

MAX_ADMITTED_PER_TICK = 400  # Submissions, shared among their owners.
LANE_US = 200
LANE_US_PER_CHAR = 1


class Backlog:
    def __init__(self, present: Present, accounts: Accounts) -> None:
        self.shapes = Shapes()
        self.lines: dict[Line, None] = {}  # Those in which something waits.
        # Shapes, clusters and lines that every node should be considered for.
        self.changed: set[object] = set()
        self.wake_at_ms = FOREVER_MS
        self._present, self._accounts = present, accounts
        self._all_lines: dict[tuple[Tier, Account], Line] = {}
        self._lanes: dict[Cluster, dict[tuple[object, ...], Lane]] = {}
        # Jobs that have no lane yet, since lanes are made only as fast as the budget allows.
        self._arriving: dict[Account, dict[Cluster, RangeSet]] = {}
        self._precedents, self._ids = Precedents(), count(1)

    def add(self, cluster: Cluster, procs: RangeSet) -> None:
        if procs and not cluster.course:
            arriving = self._arriving.setdefault(self._accounts[cluster.record.owner], {})
            earlier = arriving.get(cluster)
            arriving[cluster] = earlier | procs if earlier else RangeSet(procs.bounds)

    def add_one(self, cluster: Cluster, proc: int) -> None:
        lane = self.lane_for(cluster, proc)
        if lane.reads_history:
            self.add(cluster, RangeSet.span(proc, proc + 1))
        else:
            self._line_up(lane, RangeSet.span(proc, proc + 1))

    def admit(self) -> None:
        self.wake_at_ms = FOREVER_MS
        each = max(1, MAX_ADMITTED_PER_TICK // max(1, len(self._arriving)))
        for account, arriving in list(self._arriving.items()):
            try:
                for cluster in list(islice(arriving, each)):
                    self._admit(account, cluster, arriving[cluster])
                    del arriving[cluster]
                if arriving:
                    self.wake_at_ms = self._present.now_ms + 1
                else:
                    del self._arriving[account]
            except OverBudgetError as error:
                self.wake_at_ms = min(self.wake_at_ms, error.until_ms)

    def remove(self, cluster: Cluster, procs: RangeSet) -> None:
        arriving = self._arriving.get(self._accounts[cluster.record.owner], {})
        if cluster in arriving:
            arriving[cluster] -= procs
        for lane in list(self.lanes_of(cluster)):
            lane.waiting -= lane.waiting & procs
            if not lane.waiting:
                self._discard(lane)

    def take(self, lane: Lane, number: int, chosen: RangeSet | None = None) -> RangeSet:
        procs = chosen or lane.waiting.head(number)
        for span in procs.spans():
            lane.waiting.remove(*span)
        if lane.origin and lane.origin.waiting:
            self.changed.add(lane.origin.shape)  # Idle nodes may want more to be singled out.
        if lane.origin and not lane.waiting:
            self._discard(lane)
        else:
            self._refresh(lane)
        return procs

    def single_out(self, origin: Lane) -> Lane:
        """Moves the lane's first job to one whose shape withholds nothing."""
        origin.line.account.shaping.check(self._present.now_ms)
        procs = self.take(origin, 1)
        lane = self.detailed_lane(origin, procs.bounds[0])
        self._line_up(lane, procs)
        return lane

    def attempt_closed(self, cluster: Cluster) -> None:
        if cluster.is_limited and (cluster.window or cluster.room() == 1):
            self.changed.add(cluster)

    def drop(self, cluster: Cluster) -> None:
        self.remove(cluster, RangeSet.span(0, cluster.size))
        self._lanes.pop(cluster, None)

    def nodes_read(self, names: Iterable[str]) -> None:
        """Makes the shapes afresh if a node's policy looks at something new."""
        if self.shapes.nodes_read(names):
            self.line_up_again()

    def account_of(self, cluster: Cluster, attributes: dict[str, object]) -> Account:
        owner, label = cluster.record.owner, None
        if owner in self._present.rules.other_groups_of:
            label = Ad(attributes).get(ACCOUNTING_GROUP)
        return self._accounts.charged(owner, label)

    def line_up_again(self) -> None:
        self._precedents.forget()
        for cluster in list(self._lanes):
            waiting = RangeSet()
            for lane in list(self.lanes_of(cluster)):
                waiting.add_all(lane.waiting)
                self._discard(lane)
            self.add(cluster, waiting)

    def lanes_of(self, cluster: Cluster) -> Iterable[Lane]:
        return self._lanes.get(cluster, {}).values()

    def count_lanes(self, cluster: Cluster) -> int:
        return len(self._lanes.get(cluster, ()))

    def lane_for(self, cluster: Cluster, proc: int) -> Lane:
        key = (cluster.part_number(proc), cluster.edit_of(proc))
        if lane := self._lanes.get(cluster, {}).get(key):
            return lane
        shaping = self._precedents.find(cluster, proc)
        if shaping and self.shapes.has(shaping.shape):
            shaping.account.shaping.spend(LANE_US, self._present.now_ms)
        else:
            shaping = self._shape(cluster, proc, in_detail=False)
        return self._lane(cluster, proc, key, shaping)

    def detailed_lane(self, origin: Lane, proc: int) -> Lane:
        shaping = self._shape(origin.cluster, proc, in_detail=True)
        lane = self._lane(origin.cluster, proc, (*origin.key, shaping.shape), shaping)
        lane.origin = origin
        return lane

    def _shape(self, cluster: Cluster, proc: int, *, in_detail: bool) -> Shaping:
        spec, is_guest = cluster.spec(proc), cluster.record.origin is not None
        read = self.shapes.read_by_nodes | extras_of(spec).roots() | {ACCOUNTING_GROUP.lower()}
        attributes = cluster.for_matching(proc, read)
        has_past = not is_guest and reads_history(spec, attributes)
        if has_past or is_guest:
            attributes = with_history(cluster, proc, first=not in_detail)
        account = self.account_of(cluster, attributes)
        varying = set() if in_detail else varying_attributes(cluster.locate(proc)[0], spec)
        shape = self.shapes.of(spec, attributes, varying, account.wanted_group)
        work_us = LANE_US + LANE_US_PER_CHAR * cluster.weight(proc)
        account.shaping.spend(work_us, self._present.now_ms)
        shaping = Shaping(shape, account, has_past)
        if not (in_detail or has_past):
            self._precedents.note(cluster, proc, shaping, reachable(attributes, read))
        return shaping

    def _lane(self, cluster: Cluster, proc: int, key: tuple[object, ...], shaping: Shaping) -> Lane:
        record, submission, spec = cluster.record, cluster.record.submission, cluster.spec(proc)
        (shape, account, has_past), lanes = shaping, self._lanes.setdefault(cluster, {})
        if key not in lanes:
            tier = Tier.PREEMPTIBLE if spec.preemptible else Tier.NORMAL
            line = self._line(Tier.BOOSTED if cluster.is_boosted(proc) else tier, account)
            environment = submission.environment if spec.inherit_env else {}
            common = (
                environment,
                submission.umask,
                submission.callback,
                shape.text,
                self._domain(shape),
                record.origin.links if record.origin else 0,
            )
            number = (record.origin or record).cluster
            template = Template(next(self._ids), number, record.owner, spec, *common)
            lanes[key] = Lane(line, cluster, shape, template, proc)
            lanes[key].key, lanes[key].reads_history = key, has_past
            self.shapes.hold(shape)
        return lanes[key]

    def _domain(self, shape: Shape) -> str | None:
        is_near = self._present.rules.shared_files or shape.extras.is_local
        return None if is_near else str(shape.ad.get("FileSystemDomain"))

    def _line(self, tier: Tier, account: Account) -> Line:
        if (tier, account) not in self._all_lines:
            self._all_lines[tier, account] = Line(tier, account)
        return self._all_lines[tier, account]

    def _admit(self, account: Account, cluster: Cluster, procs: RangeSet) -> None:
        while procs:
            account.shaping.check(self._present.now_ms)
            alike = cluster.like_first(procs)
            lane = self.lane_for(cluster, alike.bounds[0])
            if lane.reads_history:
                self._admit_veterans(lane, alike, procs)
                alike &= procs
            if alike:
                self._line_up(lane, alike)
            procs.remove_all(alike)

    def _admit_veterans(self, origin: Lane, alike: RangeSet, arriving: RangeSet) -> None:
        """Those that have run before get the shapes that their own pasts give them."""
        known = origin.cluster.jobs
        few = alike if len(alike) < len(known) else sorted(known)
        for proc in [proc for proc in few if proc in known and proc in alike]:
            origin.line.account.shaping.check(self._present.now_ms)
            self._line_up(self.detailed_lane(origin, proc), RangeSet.span(proc, proc + 1))
            arriving.remove(proc, proc + 1)

    def _line_up(self, lane: Lane, procs: RangeSet) -> None:
        lane.waiting.add_all(procs)
        self._refresh(lane)
        self.changed.add(lane.shape)

    def _refresh(self, lane: Lane) -> None:
        lane.line.refresh(lane)
        if lane.line.heads:
            self.lines[lane.line] = None
        else:
            self.lines.pop(lane.line, None)

    def _discard(self, lane: Lane) -> None:
        lane.waiting = RangeSet()
        self._refresh(lane)
        del self._lanes[lane.cluster][lane.key]
        self.shapes.release(lane.shape)
