"""Enters each run that ends, in the commit that records its result."""

import posixpath
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from qyard.host.clock import boot_ms
from qyard.manager.engine import Engine
from qyard.model.attempts import Result
from qyard.model.records import AppetiteRecord, LedgerRecord, Record
from qyard.model.resources import Amounts, as_attributes
from qyard.model.spec import JobSpec
from qyard.model.states import NEVER_STARTED, Outcome
from qyard.model.text import outline
from qyard.scheduling.lineup import Lane
from qyard.scheduling.node_view import OpenAttempt

DAY_MS = 86_400_000
MAX_LABEL_CHARS = 60
MAX_FIGURE = 1 << 50  # A node may report anything, and a column has 64 bits.

_NOT_ITS_FAULT = (Outcome.STOPPED, Outcome.LOST, Outcome.EVICTED, Outcome.CHECKPOINTED)


class Sums:
    """Of one user on one day."""

    __slots__ = ("cpu_ms", "failed", "gpu_ms", "memory_mib_s", "runs", "used_cpu_ms")

    def __init__(self) -> None:
        self.runs = self.failed = 0
        self.cpu_ms = self.used_cpu_ms = self.gpu_ms = self.memory_mib_s = 0.0

    def figures(self) -> list[int]:
        held = (self.cpu_ms, self.used_cpu_ms, self.gpu_ms, self.memory_mib_s)
        return [self.runs, self.failed, *(min(round(one), MAX_FIGURE) for one in held)]


Days = defaultdict[tuple[str, int], Sums]


def spread(days: Days, opened: OpenAttempt, wall_ms: int, used_ms: int, now_ms: int) -> None:
    """Shares a run out over the days that it has taken, up to now."""
    record, takes = opened.lane.cluster.record, opened.takes
    age_ms = max(DAY_MS, now_ms - record.submitted_at * 1000)  # Whatever its node says.
    if (wall_ms := min(wall_ms, age_ms)) <= 0:
        return
    gpus, until_ms, from_ms = _gpus(takes), now_ms, now_ms - wall_ms
    while until_ms > from_ms:
        day = (until_ms - 1) // DAY_MS
        span_ms, sums = until_ms - max(from_ms, day * DAY_MS), days[record.owner, day]
        sums.cpu_ms += span_ms * takes.get("cpus", 0)
        sums.used_cpu_ms += max(0, used_ms) * span_ms / wall_ms
        sums.gpu_ms += span_ms * gpus
        sums.memory_mib_s += span_ms * takes.get("memory", 0) / 1000
        until_ms -= span_ms


def _gpus(takes: Amounts) -> float:
    return as_attributes(takes).get("GPUs", 0) if "gpu" in "".join(takes) else 0


def label_of(job: JobSpec) -> str:
    """Its name, or else its program and first argument, since that is often the real program."""
    words = (posixpath.basename(outline(word)) for word in job.argv[:2])
    return (job.name or " ".join(word for word in words if word[:1] != "-"))[:MAX_LABEL_CHARS]


class Ledger:
    def __init__(self, engine: Engine) -> None:
        self.on_run: Callable[[Result], None] = lambda result: None
        self._closed: list[tuple[OpenAttempt, Result]] = []
        engine.core.charges.on_close = self._closed.append
        engine.journal.last_records = self._enter

    def _enter(self) -> list[Record]:
        if not self._closed:
            return []
        now_ms, days = int(time.time() * 1000), Days(Sums)
        today = now_ms // DAY_MS
        fussy = defaultdict[tuple[Lane, int, int], list[Result]](list)
        for opened, result in self._closed:
            is_lost = result.outcome is Outcome.LOST and not result.wall_ms
            if result.outcome in NEVER_STARTED or (is_lost and opened.started_ms is None):
                continue
            self.on_run(result)
            sums = days[opened.lane.cluster.record.owner, today]
            sums.runs += 1
            sums.failed += not (result.succeeded or result.outcome in _NOT_ITS_FAULT)
            wall_ms = boot_ms() - (opened.started_ms or 0) if is_lost else result.wall_ms
            spread(days, opened, wall_ms, result.user_ms + result.system_ms, now_ms)
            cpus, memory = opened.takes.get("cpus", 0), opened.takes.get("memory", 0)
            if cpus > 1 or memory or opened.lane.template.job.time_limit_s:
                fussy[opened.lane, cpus, memory].append(result)
        self._closed.clear()
        entries: list[Record] = [LedgerRecord(*key, sums.figures()) for key, sums in days.items()]
        return [*entries, *_appetites(fussy, today)]


def _appetites(
    runs: dict[tuple[Lane, int, int], list[Result]], today: int
) -> Iterator[AppetiteRecord]:
    kinds = defaultdict[tuple[str, str, int, int, int], list[Result]](list)
    latest: dict[object, int] = {}
    for (lane, cpus, memory), results in runs.items():
        job, cluster = lane.template.job, lane.cluster
        key = (cluster.record.owner, label_of(job), cpus, memory, int(job.time_limit_s or 0))
        kinds[key] += results
        latest[key] = max(latest.get(key, 0), cluster.id)
    for key, results in kinds.items():
        good = [one for one in results if one.succeeded]
        figures = (
            len(good),
            max(one.peak_kib for one in results),
            max(one.wall_ms for one in results),
            max(1000 * (one.user_ms + one.system_ms) // max(1, one.wall_ms) for one in results),
            any(one.outcome is Outcome.OUT_OF_MEMORY for one in results),
            latest[key],
        )
        bounded = [max(0, min(int(figure), MAX_FIGURE)) for figure in figures]
        yield AppetiteRecord(today, *key, bounded)
