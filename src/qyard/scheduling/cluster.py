"""One submission and the states of its jobs. Only `Cluster.move` changes a state."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from qyard.model.job_ad import status_attributes, submitted_attributes
from qyard.model.ranges import RangeSet
from qyard.model.records import Changes, JobRecord, StatesRecord, StoredCluster, SubmissionRecord
from qyard.model.spec import Part
from qyard.model.states import LIVE, MOVES, State


class IllegalMoveError(Exception):
    """A fault in qyard. The manager stops rather than record it."""


class Cluster:
    def __init__(self, record: SubmissionRecord) -> None:
        self.record = record
        self.id = record.cluster
        self.parts = record.submission.parts
        self.offsets = list(accumulate((part.count for part in self.parts), initial=0))
        self.size = self.offsets[-1]
        self.is_limited = (record.submission.max_running or self.size) < self.size
        self.states = {state: RangeSet() for state in State}
        self.jobs: dict[int, JobRecord] = {}  # Dispatched before, and live or still on a node.
        self.open_attempts = 0
        self.run_ms: float | None = None  # How long its jobs have taken lately.
        for part, start in zip(self.parts, self.offsets, strict=False):
            self.states[State.HELD if part.job.hold else State.IDLE].add(start, start + part.count)

    @classmethod
    def restore(cls, stored: StoredCluster) -> "Cluster":
        cluster = cls(stored.record)
        cluster.states = {state: RangeSet(stored.states.bounds.get(state, ())) for state in State}
        for target, bounds in stored.newer.items():
            cluster.move_all(RangeSet(bounds), set(State) - {target}, target)
        cluster.jobs = {job.proc: job for job in stored.jobs}
        return cluster

    def move(self, start: int, stop: int, source: State, target: State) -> None:
        leaving = self.states[source]
        expected = len(leaving) - (stop - start)
        leaving.remove(start, stop)
        if target not in MOVES[source] or len(leaving) != expected:
            raise IllegalMoveError(f"{self.id}.{start} cannot go from {source} to {target}")
        self.states[target].add(start, stop)

    def move_all(self, procs: RangeSet, sources: Iterable[State], target: State) -> None:
        for source in sources:
            for start, stop in (self.states[source] & procs).spans():
                self.move(start, stop, source, target)

    @property
    def live(self) -> bool:
        return self.open_attempts > 0 or any(self.states[state] for state in LIVE)

    def room(self) -> int:
        """How many more attempts its owner allows at once."""
        return (self.record.submission.max_running or self.size) - self.open_attempts

    def snapshot(self) -> StatesRecord:
        bounds = {state: tuple(procs.bounds) for state, procs in self.states.items() if procs}
        return StatesRecord(self.id, self.live, bounds)

    def among(self, states: Iterable[State], procs: RangeSet) -> RangeSet:
        found = RangeSet()
        for state in states:
            found |= self.states[state] & procs
        return found

    def state_of(self, proc: int) -> State:
        return next(state for state, procs in self.states.items() if proc in procs)

    def part_number(self, proc: int) -> int:
        return bisect_right(self.offsets, proc) - 1

    def locate(self, proc: int) -> tuple[Part, int]:
        """A job's part, and its index within it."""
        number = self.part_number(proc)
        return self.parts[number], proc - self.offsets[number]

    def by_part(self, procs: RangeSet) -> Iterator[RangeSet]:
        if procs:
            first, last = self.part_number(procs.bounds[0]), self.part_number(procs.bounds[-1] - 1)
            spans = (self.offsets[number : number + 2] for number in range(first, last + 1))
            yield from filter(None, (procs.within(*span) for span in spans))

    def submitted(self, proc: int, changes: Changes | None) -> dict[str, object]:
        return submitted_attributes(self.record, *self.locate(proc), proc, changes)

    def attributes(self, proc: int, state: State, job: JobRecord | None) -> dict[str, object]:
        return self.submitted(proc, job.changes if job else None) | status_attributes(state, job)
