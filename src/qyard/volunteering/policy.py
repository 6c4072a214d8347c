"""A node's own verdict on a shape of job, and its ruling on a job that runs."""

from collections.abc import Collection
from enum import Enum
from functools import lru_cache

from msgspec import Struct

from qyard.classad import Ad, Memo, ParseError, is_true, parse_ad, parse_expr, unparse
from qyard.model.matching import (
    RUN_TIME,
    RUNNING_POLICY,
    SITE,
    SITES,
    SUSPEND_TIME,
    WITHHELD,
    overlap,
)

MAX_QUOTED_CHARS = 200
MAX_VERDICTS = 256
MAX_MEMO_BYTES = 1 << 20


class Verdict(Enum):
    YES = 1
    NO = 2  # Until the node's profile changes.
    NOT_NOW = 3


class Ruling(Struct, frozen=True):
    eviction: str  # The reason, or nothing.
    restrained: bool
    reads_time: bool
    reads_readings: bool


@lru_cache(maxsize=256)
def _parsed(text: str) -> Ad:
    return parse_ad(text) if text else Ad()


@lru_cache(maxsize=1)
def at_sites(node_ad: str, sites: tuple[str, ...]) -> str:
    return str(parse_ad(node_ad).overlay({SITE: sites[-1], SITES: [*sites]})) if sites else node_ad


def reads_withheld(job: Ad, read: set[str]) -> bool:
    withheld = job.get(WITHHELD)
    return isinstance(withheld, list) and overlap(read, list(map(str, withheld)))


class _Hearing:
    """Evaluates attributes of a node and a job against each other, and notes what they read."""

    def __init__(self, memo: Memo, node: Ad, job: Ad, wall_s: float) -> None:
        self._memo, self.node, self._job, self._wall_s = memo, node, job, wall_s
        self._of_node: set[str] = set()
        self._of_job: set[str] = set()
        self.read_clock = False

    def node_says(self, name: str) -> bool:
        return self._holds(name, self.node, self._job, self._of_node, self._of_job)

    def job_says(self, name: str) -> bool:
        return self._holds(name, self._job, self.node, self._of_job, self._of_node)

    def read_of_node(self, names: Collection[str]) -> bool:
        return overlap(self._of_node, names)

    def read_withheld(self) -> bool:
        return reads_withheld(self._job, self._of_job)

    def _holds(self, name: str, my: Ad, target: Ad, mine: set[str], theirs: set[str]) -> bool:
        if name not in my:
            return False
        trace = self._memo.trace(parse_expr(f"MY.{name}"), my, target, now=self._wall_s)
        mine |= trace.mine
        theirs |= trace.theirs
        self.read_clock |= trace.reads_clock
        return is_true(trace.value)


class Policy:
    def __init__(self, node_ad: str, readings: str) -> None:
        self._memo = Memo(MAX_MEMO_BYTES)
        self._profile = parse_ad(node_ad)
        self._merged: Ad | None = None
        self._verdicts: dict[str, Verdict] = {}  # By shape, while the ad and the readings stand.
        self.measure(readings)

    @property
    def watches_jobs(self) -> bool:
        return any(name in self._profile for name in RUNNING_POLICY)

    def describe(self, node_ad: str) -> None:
        self._profile, self._merged, self._verdicts = parse_ad(node_ad), None, {}

    def measure(self, readings: str) -> None:
        self._readings = parse_ad(readings) if readings else Ad()
        self._merged, self._verdicts = None, {}
        self.reading_names = frozenset(map(str.lower, self._readings))

    def judge(self, shape_ad: str, wall_s: float) -> Verdict:
        """Whether both sides' Requirements hold, and the job would be left to run."""
        if verdict := self._verdicts.get(shape_ad):
            return verdict
        try:
            job = _parsed(shape_ad)
        except ParseError:
            return Verdict.NO  # A later manager's syntax.
        hearing = _Hearing(self._memo, self._node(), job, wall_s)
        verdict = self._hear(hearing)
        if not hearing.read_clock:
            if len(self._verdicts) >= MAX_VERDICTS:
                self._verdicts.clear()
            self._verdicts[shape_ad] = verdict
        return verdict

    def _hear(self, hearing: _Hearing) -> Verdict:
        willing = hearing.node_says("Requirements") and hearing.job_says("Requirements")
        if willing and self.watches_jobs:
            hearing.node = self._node_running(0, 0)
            willing = not (hearing.node_says("Evict") or hearing.node_says("Suspend"))
        if hearing.read_withheld():
            return Verdict.NOT_NOW
        if willing:
            return Verdict.YES
        may_change = hearing.read_clock or hearing.read_of_node(self.reading_names)
        return Verdict.NOT_NOW if may_change else Verdict.NO

    def rule(
        self, shape_ad: str, restrained: bool, run_ms: int, suspended_ms: int, wall_s: float
    ) -> Ruling:
        node = self._node_running(run_ms, suspended_ms)
        hearing, eviction = _Hearing(self._memo, node, _parsed(shape_ad), wall_s), ""
        if hearing.node_says("Evict"):
            eviction = f"the node's policy evicted it: {unparse(node['Evict'])[:MAX_QUOTED_CHARS]}"
        elif hearing.node_says("Suspend"):
            restrained = True  # Whatever Continue says, or the job would stop and go for ever.
        elif restrained:
            restrained = "Continue" in node and not hearing.node_says("Continue")
        ages = hearing.read_of_node((RUN_TIME.lower(), SUSPEND_TIME.lower()))
        measured = hearing.read_of_node(self.reading_names)
        return Ruling(eviction, restrained, ages or hearing.read_clock, measured)

    def _node(self) -> Ad:
        if self._merged is None:
            self._merged = self._profile.overlay(self._readings)
        return self._merged

    def _node_running(self, run_ms: int, suspended_ms: int) -> Ad:
        ages = {RUN_TIME: run_ms // 1000, SUSPEND_TIME: suspended_ms // 1000}
        return self._node().overlay(Ad(ages))
