"""Judging shapes against nodes, once each, and finding the lanes that a node could serve."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf

from qyard.classad import Ad, Expr, Memo, Trace, as_rank, is_true, parse_expr
from qyard.model import concurrency
from qyard.model.matching import CLOCK_RECHECK_MS, domains_of, overlap
from qyard.model.orders import FOREVER_MS
from qyard.model.resources import times_it_fits
from qyard.scheduling.accounts import Accounts
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.budget import US_PER_STEP, Budget, OverBudgetError
from qyard.scheduling.fitting import PLAIN, Extras, Fit
from qyard.scheduling.lineup import FIRST, LAST, Lane, Line
from qyard.scheduling.node_view import NodeView, OpenAttempt, Pairing, Stance
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.roster import Roster
from qyard.scheduling.rules import Present

MAX_LANES_RANKED = 100  # A node's own Rank picks among this many, from the front of each line.
MAX_LANES_PER_CLUSTER = 100_000  # Jobs that were singled out and still wait.
MAX_PAIRINGS_PER_NODE = 4_096
MAX_TASTES_PER_NODE = 20
EVALUATION_US = 8
MARKED_FROM_HEADS = 8  # A shorter line is gone down from its front each time.

_REQUIREMENTS, _RANK = parse_expr("MY.Requirements"), parse_expr("MY.Rank")


class _Hearing:
    """Evaluates attributes of a job and a node against each other, and notes what they read."""

    def __init__(self, matcher: "Matcher", job: Ad, node: NodeView, budget: Budget) -> None:
        self._memo, self._present = matcher.memo, matcher.present
        self._job, self._node, self._budget = job, node, budget
        self.of_job = {"filesystemdomain", *node.read_while_running}
        self.holds_until_ms = FOREVER_MS
        budget.check(self._present.now_ms)

    def ask(self, expr: Expr, *, of_node: bool) -> object:
        return self.trace(expr, self._node.ad, of_node).value

    def trace(self, expr: Expr, node: Ad, of_node: bool = False) -> Trace:
        now_ms, ads = self._present.now_ms, (self._job, node)
        trace = self._memo.trace(expr, ads[of_node], ads[not of_node], now=self._present.wall_s)
        self._budget.spend(EVALUATION_US + US_PER_STEP * trace.steps, now_ms)
        read = (trace.mine, trace.theirs)
        self.of_job |= read[of_node]
        if trace.reads_clock or overlap(read[not of_node], self._node.reading_names):
            self.holds_until_ms = now_ms + CLOCK_RECHECK_MS
        return trace


class Matcher:
    def __init__(
        self, present: Present, backlog: Backlog, roster: Roster, accounts: Accounts, quotas: Quotas
    ) -> None:
        self.present, self.memo = present, Memo()
        self.resting: dict[Line, int] = {}  # Over their owner's budget, and until when.
        self._backlog, self._roster = backlog, roster
        self._accounts, self._quotas = accounts, quotas

    def wake_rested(self) -> None:
        for line in [line for line, at_ms in self.resting.items() if at_ms <= self.present.now_ms]:
            del self.resting[line]
            self._backlog.changed.add(line)

    def lines(self, among: Iterable[Line]) -> list[Line]:
        """In the order of their turns."""
        lines = [line for line in among if line.heads and line not in self.resting]
        return sorted(lines, key=Line.standing) if lines[1:] else lines

    def prepare(self, lines: Iterable[Line], nodes: Iterable[NodeView]) -> None:
        """Brings the nodes' places in the lines up to date."""
        long = (
            line
            for line in lines
            if line.is_marked or line.withholding or len(line.heads) >= MARKED_FROM_HEADS
        )
        for line in self.lines(long):
            if not line.withholding and len(line.heads) < MARKED_FROM_HEADS // 2:
                self._unmark(line)
                continue
            line.is_marked = True
            try:
                self._rewind(line)
                if line.withholding:
                    for node in nodes:
                        self._single_out(node, line)
            except OverBudgetError as error:
                # What was singled out so far can still be placed.
                for node in nodes:
                    self._roster.set_alarm(node, error.until_ms)
            self._rewind(line)
            try:
                for node in nodes:
                    self._pass_parked(node, line)
            except OverBudgetError as error:
                self.resting[line] = error.until_ms

    def pairing(self, node: NodeView, lane: Lane) -> Pairing | None:
        """None while the pair is parked."""
        now_ms, pairing = self.present.now_ms, node.pairings.get(lane.shape.id)
        if pairing is None or (pairing.stance is Stance.PARKED and now_ms >= pairing.until_ms):
            pairing = self._judge(node, lane, None)
        elif now_ms >= pairing.judged_until_ms and pairing.stance is not Stance.PARKED:
            pairing = self._judge(node, lane, pairing)
        if pairing.stance is Stance.PARKED:
            self._roster.set_alarm(node, pairing.until_ms)
            return None
        return pairing

    def unparked(self, node: NodeView, line: Line) -> Iterator[tuple[Lane, Pairing]]:
        try:
            for lane in line.ready_from(node.parked_before.get(line, FIRST)):
                if pairing := self.pairing(node, lane):
                    yield lane, pairing
        except OverBudgetError as error:
            self.resting[line] = error.until_ms

    def in_turn(self, node: NodeView, lines: Iterable[Line]) -> Iterator[tuple[Lane, Pairing]]:
        """The lanes near the front, in the order in which the node would serve them."""
        fronts = (islice(self.unparked(node, line), MAX_LANES_RANKED) for line in self.lines(lines))
        pairs = (pair for front in fronts for pair in front if not is_barred(node, pair[0]))
        return iter(sorted(pairs, key=lambda p: -p[1].node_rank)) if node.is_ranked else pairs

    def rank_of(self, node: NodeView, opened: OpenAttempt) -> float:
        """The node's Rank of a job that it has. Its shape may date from another policy."""
        if node.is_ranked and self.present.now_ms >= opened.rank_until_ms:
            job = Ad(opened.lane.cluster.submitted(opened.proc))
            hearing = _Hearing(self, job, node, opened.lane.line.account.matching)
            opened.rank = as_rank(hearing.ask(_RANK, of_node=True))
            opened.rank_until_ms = hearing.holds_until_ms
        return opened.rank if node.is_ranked else 0.0

    def job_rank(self, node: NodeView, lane: Lane) -> float | None:
        """The lane's Rank of the node, if all shapes of its taste agree on that."""
        if node.is_site:
            return None
        shape, known = lane.shape, node.job_ranks.get(lane.shape.taste)
        if known and self.present.now_ms < known[1]:
            return known[0]
        hearing = _Hearing(self, shape.ad, node, lane.line.account.matching)
        trace = hearing.trace(_RANK, node.ad)
        if not trace.mine <= shape.read_by_rank:  # The node's own expressions look at the job.
            return None
        if len(node.job_ranks) >= MAX_TASTES_PER_NODE:
            del node.job_ranks[next(iter(node.job_ranks))]
        node.job_ranks[shape.taste] = known = as_rank(trace.value), hearing.holds_until_ms
        return known[0]

    def would_take(self, node: NodeView, lane: Lane) -> bool:
        """A guess at the answer to an offer."""
        try:
            if self.pairing(node, lane) is None:
                return False
            hearing = _Hearing(self, lane.shape.ad, node, lane.line.account.matching)
            return is_true(hearing.ask(_REQUIREMENTS, of_node=True))
        except OverBudgetError:
            return False

    def _judge(self, node: NodeView, lane: Lane, standing: Pairing | None) -> Pairing:
        """Whether an offer could succeed. The node's own Requirements are for it to judge."""
        shape, rules, total = lane.shape, self.present.rules, node.profile.resources
        hearing = _Hearing(self, shape.ad, node, lane.line.account.matching)
        if node.is_site:
            return self._keep(node, lane, self._for_site(node, lane, hearing))
        takes, fit = shape.requests, None
        if shape.extras is not PLAIN:
            takes = (fit := Fit(shape.extras, takes, node.ad, total, hearing.trace)).takes
        if shape.exclusive:
            takes = takes | {"cpus": max(takes["cpus"], total.get("cpus", 0))}
        pairing = standing or Pairing(takes, without(takes, rules.resources))
        is_allowed = node.only_owner in ("", lane.template.owner)
        if fit:
            pairing.takes, pairing.needs = takes, without(takes, rules.resources)
            pairing.matched = fit.matched
        is_void = fit is not None and overlap(hearing.of_job, shape.withheld)
        is_possible = is_allowed and (is_void or times_it_fits(pairing.needs, total) > 0)
        is_near = rules.shared_files or shape.travels or shape.extras.is_local
        is_near = (is_near or share_files(shape.ad, node.ad)) and not (fit and fit.lacking)
        is_match = is_possible and is_near and is_true(hearing.ask(_REQUIREMENTS, of_node=False))
        if is_match:
            pairing.job_rank = as_rank(hearing.ask(_RANK, of_node=False))
            pairing.node_rank = as_rank(hearing.ask(_RANK, of_node=True)) if node.is_ranked else 0
            pairing.draws = self._quotas.draws(lane.line.account, takes, shape.extras.guest)
            pairing.rate = self._accounts.rate(takes, total)
            if shape.withheld:
                hearing.ask(_REQUIREMENTS, of_node=True)
        pairing.wants_detail = is_possible and overlap(hearing.of_job, shape.withheld)
        pairing.judged_until_ms = hearing.holds_until_ms
        if pairing.wants_detail or not is_match:
            pairing.stance, pairing.until_ms = Stance.PARKED, hearing.holds_until_ms
        return self._keep(node, lane, pairing)

    def _for_site(self, site: NodeView, lane: Lane, hearing: _Hearing) -> Pairing:
        """Only the site can say whether its nodes would do, and how the job ranks them."""
        shape, takes = lane.shape, lane.shape.requests
        if shape.extras.has_limits:
            takes = Fit(Extras(has_limits=True), takes, site.ad, {}, hearing.trace).takes
        pairing = Pairing(takes, {"cpus": takes["cpus"]})
        pairing.reason = (site.pairings.get(shape.id) or pairing).reason
        pairing.draws = self._quotas.draws(lane.line.account, takes, shape.extras.guest)
        pairing.rate = self._accounts.rate(takes, {})
        rank = shape.ad.get("Rank")  # Until it has answered, it may be the best.
        pairing.job_rank = inf if isinstance(rank, Expr) else as_rank(rank)
        if shape.is_homebound or site.only_owner not in ("", lane.template.owner):
            pairing.stance = Stance.PARKED
        elif overlap(hearing.of_job, shape.withheld):
            pairing.stance, pairing.wants_detail = Stance.PARKED, True
        return pairing

    def _keep(self, node: NodeView, lane: Lane, pairing: Pairing) -> Pairing:
        shape = lane.shape
        node.pairings.pop(shape.id, None)
        if len(node.pairings) >= MAX_PAIRINGS_PER_NODE:
            del node.pairings[next(iter(node.pairings))]
        node.pairings[shape.id] = pairing
        return pairing

    def _unmark(self, line: Line) -> None:
        line.is_marked = False
        for node in self._roster.sessions.values():
            node.parked_before.pop(line, None)

    def _rewind(self, line: Line) -> None:
        earliest, line.earliest_new = line.earliest_new, LAST
        if earliest != LAST:
            for node in self._roster.sessions.values():
                if node.parked_before.get(line, FIRST) > earliest:
                    node.parked_before[line] = earliest

    def _pass_parked(self, node: NodeView, line: Line) -> None:
        if self.present.now_ms >= node.parked_until_ms:
            node.unpark()
        for lane in line.heads_from(node.parked_before.get(line, FIRST)):
            node.parked_before[line] = lane.order
            if self.pairing(node, lane):
                break
            node.parked_until_ms = min(node.parked_until_ms, node.pairings[lane.shape.id].until_ms)
        else:
            node.parked_before[line] = LAST
        self._roster.set_alarm(node, node.parked_until_ms)

    def _single_out(self, node: NodeView, line: Line) -> None:
        """Where the node must see jobs one by one, makes sure that it has enough to choose from."""
        enough = 1 + max(0, node.free.get("cpus", 0)) + MAX_LANES_RANKED * node.is_ranked
        for origin in line.withholding[:MAX_LANES_RANKED]:
            if self.pairing(node, origin) or not node.pairings[origin.shape.id].wants_detail:
                continue
            lacking = enough
            for lane in line.heads_from(max(node.parked_before.get(line, FIRST), origin.order[:4])):
                if lacking <= 0 or lane.order >= origin.order:
                    break
                lacking -= len(lane.waiting) if self.pairing(node, lane) else 0
            while lacking > 0 and origin.waiting:
                if self._backlog.count_lanes(origin.cluster) >= MAX_LANES_PER_CLUSTER:
                    break
                lacking -= self.pairing(node, self._backlog.single_out(origin)) is not None
            if not origin.waiting:
                self._roster.changed[node] = None  # Another may stand behind it.


def without(amounts: dict[str, int], names: dict[str, int]) -> dict[str, int]:
    """What is taken of a node: neither the pool's resources nor concurrency limits."""
    if names.keys().isdisjoint(amounts) and concurrency.PREFIX not in "".join(amounts):
        return amounts
    of_node = (name for name in amounts if not name.startswith(concurrency.PREFIX))
    return {name: amounts[name] for name in of_node if name not in names}


def share_files(job: Ad, node: Ad) -> bool:
    return job.get("FileSystemDomain") in domains_of(node)


def is_barred(node: NodeView, lane: Lane) -> bool:
    return bool(node.barred) and not node.barred.isdisjoint((lane.template.owner, kin_of(lane)))


def kin_of(lane: Lane) -> object:
    """What tells the jobs that should fare alike: one submission's, or one user's of a program."""
    template = lane.template
    return template.cluster if lane.cluster.size > 1 else (template.owner, template.job.argv[0])
