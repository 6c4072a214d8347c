"""Whether a source's pilots could run a job: by what was asked for, until some have joined."""

from collections.abc import Generator, Iterable, Iterator
from itertools import accumulate, islice
from random import Random
from typing import cast

from qyard.classad import Ad
from qyard.grid.plan import Seat
from qyard.model.limits import MAX_REQUEST
from qyard.model.messages import Profile
from qyard.model.pilot_terms import longest_job_s
from qyard.model.pilots import Source, SourceState
from qyard.model.records import NodeRecord
from qyard.model.resources import GPU_PREFIX, WHOLE_GPU, as_attributes, times_it_fits
from qyard.model.units import format_seconds
from qyard.scheduling.diagnosis import NODE, POOL, Diagnosis, Refusal
from qyard.scheduling.lineup import Lane
from qyard.scheduling.manager import Manager
from qyard.scheduling.matcher import without
from qyard.scheduling.node_view import NodeView

MAX_LEARNED = 8
MAX_LEARNED_CHARS = 256_000  # Of all their ads, though the newest is kept whatever its size.
MAX_JUDGED_AT_ONCE = 2_000  # The rest follow at the next looks.
STARTING_S = 2
LESSON_LASTS_S = 86_400  # For jobs that are submitted later, a pilot goes to look again.
SAMPLES = 16  # Of jobs whose Requirements differ within one lane.

_UNKNOWN = MAX_REQUEST
_KIND = ("Arch", "OpSysAndVer", "CpuModel", "FileSystemDomain", "Cpus", "Memory", "GPUs")

Learned = tuple[tuple[str, dict[str, int]], ...]
Verdict = Seat | str  # Or why not.


def with_lesson(learned: Learned, node: NodeView) -> Learned:
    """The newest of each kind of node comes first."""
    kind = _kind(node.ad)
    others = (one for one in learned if _kind(_node(*one).ad) != kind)
    lessons = ((str(node.ad), dict(node.profile.resources)), *others)[:MAX_LEARNED]
    totals = accumulate(len(text) for text, _ in lessons)
    return lessons[: max(1, sum(total <= MAX_LEARNED_CHARS for total in totals))]


class Foresight:
    def __init__(self, core: Manager, source: Source, state: SourceState) -> None:
        self.learned, self._core, self._source = state.learned, core, source
        self.learned_at = state.learned_at
        self._nodes = [_node(*one) for one in state.learned or [_foreseen(source)]]
        self.size = self._nodes[0].profile.resources
        self.is_behind = False
        self._verdicts: dict[object, Verdict] = {}
        self._passing: set[object] = set()  # Those that hold for only some of a lane's jobs.

    def seat(self, lane: Lane) -> Seat | None:
        verdict = self._verdicts.get(_key(lane))
        return verdict if isinstance(verdict, Seat) else None

    def study(self, heads: Iterable[Lane]) -> Iterator[None]:
        """Judges the lanes that are new, and forgets those that are gone. It pauses often."""
        lanes = {_key(lane): lane for lane in heads}
        kept = self._verdicts.keys() & lanes.keys() - self._passing
        self._verdicts, self._passing = {key: self._verdicts[key] for key in kept}, set()
        new = [key for key in lanes if key not in kept]
        self.is_behind = len(new) > MAX_JUDGED_AT_ONCE
        for key in new[:MAX_JUDGED_AT_ONCE]:
            lane = lanes[key]
            for proc in _samples(lane):
                diagnosis = Diagnosis(self._core, lane.cluster, proc)
                self._verdicts[key] = verdict = yield from self.judge(diagnosis)
                if isinstance(verdict, Seat) or not diagnosis.is_particular():
                    break
                self._passing.add(key)

    def judge(self, diagnosis: Diagnosis) -> Generator[None, None, Verdict]:
        job, source = diagnosis.spec, self._source
        if job.universe:
            return "its universe runs on the submit host"
        if (job.time_limit_s or 0) > (usable_s := longest_job_s(source.time_s, STARTING_S)):
            asked, left = map(format_seconds, (job.time_limit_s or 0, max(0, usable_s)))
            return f"it may take {asked}, and a pilot has {left} for jobs"
        causes = []
        for node in self._nodes:
            yield from diagnosis.examine(node)
            # A pilot's own policy is about its remaining time, which a new one has afresh.
            found = [r for r in diagnosis.refusals[node] if r.side != NODE and not r.is_passing]
            if hard := [one for one in found if self._is_sure(one, diagnosis, node)]:
                causes.append(_told(hard[0]))
            else:
                is_guess = not self.learned and job.requests.get("memory") and not source.memory
                return self._seat(diagnosis, node, is_certain=not (found or is_guess))
        return causes[0]

    def _seat(self, diagnosis: Diagnosis, node: NodeView, *, is_certain: bool) -> Verdict:
        job, takes = diagnosis.spec, diagnosis.takes[node]
        takes = {name: n for name, n in ({"cpus": 1} | takes).items() if n}
        if job.exclusive:
            takes["cpus"] = node.profile.resources["cpus"]
        each = times_it_fits(without(takes, diagnosis.pool_resources), node.profile.resources)
        if parallel := job.parallel:
            most = self._source.most * (1 if parallel.placement == "spread" else each)
            if parallel.members > most:
                return f"it has {parallel.members:,} members, and --max leaves room for {most:,}"
        # Where a larger kind of node suits it, it is counted as filling a pilot of the usual kind.
        usual = {n: min(a, self.size.get(n) or a) for n, a in takes.items()}
        return Seat(usual, is_certain)

    def _is_sure(self, refusal: Refusal, diagnosis: Diagnosis, node: NodeView) -> bool:
        if refusal.resource and not self._may_get_more(refusal.resource, diagnosis.takes[node]):
            return True
        if self.learned:
            since_s = cast(int, diagnosis.job["QDate"]) - int(self.learned_at)
            # Those pilots could not yet tell whether they see the files of another login node.
            is_new_host = diagnosis.job.get("FileSystemDomain") != self._source.host
            return since_s < (0 if refusal.side == POOL and is_new_host else LESSON_LASTS_S)
        if refusal.side == POOL or refusal.clause is None:
            return False
        read = diagnosis.trace(refusal.clause, refusal.side, node).theirs
        return all(name in node.ad for name in read)

    def _may_get_more(self, resource: str, takes: dict[str, int]) -> bool:
        """An amount that was not asked for is whatever that pilot's node happened to have."""
        asked = {"memory": self._source.memory or _UNKNOWN, "disk": _UNKNOWN}
        return bool(self.learned) and 0 < takes.get(resource, 0) <= asked.get(resource, 0)


def _foreseen(source: Source) -> tuple[str, dict[str, int]]:
    size = {"cpus": source.cpus} | ({"memory": source.memory} if source.memory else {})
    size |= {f"{GPU_PREFIX}{n}": WHOLE_GPU for n in range(source.gpus)}
    facts: dict[str, object] = {"OpSys": "LINUX", "HasFileTransfer": True}
    facts |= {"GPUs": 0, **as_attributes(size)}
    if source.system.shares_files and not source.ssh:
        facts["FileSystemDomain"] = source.host
    return str(Ad(facts)), {"memory": _UNKNOWN, "disk": _UNKNOWN, **size}


def _node(ad: str, size: dict[str, int]) -> NodeView:
    node = NodeView(NodeRecord("a pilot", b"", 0), Random(0))
    node.describe(1, Profile(ad, size))
    return node


def _kind(ad: Ad) -> list[str]:
    return [str(ad.get(name)) for name in _KIND]


def _key(lane: Lane) -> object:
    job, own = lane.template.job, lane.template.id if lane.shape.withheld else 0
    return lane.shape.id, job.time_limit_s, job.parallel, own


def _samples(lane: Lane) -> list[int]:
    if not lane.shape.withheld:
        return lane.waiting.bounds[:1]
    waiting = lane.waiting
    if len(waiting) <= SAMPLES:
        return list(waiting)
    first, stop = waiting.bounds[0], waiting.bounds[-1]
    starts = range(first, stop, max(1, (stop - first) // SAMPLES) | 1)
    return [waiting.within(start, stop).bounds[0] for start in islice(starts, SAMPLES)]


def _told(refusal: Refusal) -> str:
    if refusal.side == POOL:
        return "its pilots do not see the submit directory; --sandbox carries the files"
    return f"a pilot does not meet {refusal.text[:200]}" if not refusal.problem else refusal.problem
