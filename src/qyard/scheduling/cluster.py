"""One submission and the states of its jobs. Only `Cluster.move` and `move_all` change a state."""

from bisect import bisect_right
from collections.abc import Iterable, Set
from itertools import accumulate, pairwise

from qyard.model.changes import Changes, merge, with_changes
from qyard.model.history import History
from qyard.model.job_ad import status_attributes, submitted_attributes
from qyard.model.policy import triggers
from qyard.model.progress import Course
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, StatesRecord, StoredCluster, SubmissionRecord
from qyard.model.spec import DISCARD, JobSpec, Part
from qyard.model.states import LIVE, MOVES, WORKFLOW_MOVES, State
from qyard.model.text import fill, variables
from qyard.model.workflow_ad import course_attributes
from qyard.scheduling.histories import Histories
from qyard.scheduling.paces import Pace
from qyard.scheduling.window import Window


class IllegalMoveError(Exception):
    """A fault in qyard. The manager stops rather than record it."""


Edits = dict[str, tuple[Changes, RangeSet]]  # By the text of the changes. No job is in two.


class _Nothing(RangeSet):
    """Most of a submission's states have no job, and all of those share one set."""

    __slots__ = ()

    def _paint(self, start: int, stop: int, *, inside: bool) -> None:
        raise IllegalMoveError(f"there is no job {start} in that state")

    def _paint_all(self, other: RangeSet, *, inside: bool) -> None:
        raise IllegalMoveError("the set of no jobs cannot be changed")


_NOTHING = _Nothing()
_NO_JOBS: dict[State, RangeSet] = dict.fromkeys(State, _NOTHING)
_NO_POLICY = frozenset[str]()


class Cluster:
    __slots__ = (
        *("__weakref__", "course", "edits", "has_files", "has_outputs", "histories", "id"),
        *("is_limited", "jobs", "kept_back", "last_start_s", "lingering", "logged", "offsets"),
        *("open_attempts", "pace", "parents", "parts", "policy", "reads_usage", "record"),
        *("releasing", "size", "states", "undelivered", "window"),
    )

    def __init__(self, record: SubmissionRecord, course: Course | None = None) -> None:
        self.record = record
        self.course = course  # With one, its one job stands for a workflow and goes to no node.
        self.id = record.cluster
        self.parts = record.submission.parts
        self.offsets = list(accumulate((part.count for part in self.parts), initial=0))
        self.size = self.offsets[-1]
        self.is_limited = (record.submission.max_running or self.size) < self.size
        self.window = Window.of(self.parts[0].job, self.size)
        self.is_limited |= bool(self.window)
        transfers = [part.job.transfer for part in self.parts if part.job.transfer]
        self.has_files = bool(transfers)
        self.has_outputs = not record.origin and any(one.may_run_anywhere for one in transfers)
        self.states = _NO_JOBS.copy()
        self.jobs: dict[int, JobRecord] = {}  # Dispatched before, and live or still on a node.
        self.edits: Edits = {}
        self.open_attempts = 0
        self.pace = Pace()
        self.parents: dict[int, Cluster] = {}  # Those that it depends on, while it is live.
        self.lingering: dict[int, None] = {}  # Cancelled, and still on a node.
        self.undelivered = RangeSet()
        self.logged: RangeSet = _NOTHING  # The jobs that have an event log.
        self.histories = Histories(record.submitted_at, ())
        self.policy = _NO_POLICY  # The names of the triggers that any of its jobs has had.
        # The next four are for a policy, and are worked out anew by a manager that starts again.
        self.kept_back: RangeSet = _NOTHING  # Idle, and not yet allowed to look for a node.
        self.releasing: RangeSet = _NOTHING  # Held, and the policy may yet release them.
        self.reads_usage = False
        self.last_start_s = 0.0
        names = {"begintime" for part in self.parts if part.job.begin_at}
        if not (course or record.origin):  # A guest's policy is heard upstream.
            names.update(*(triggers(part.job.attrs) for part in self.parts if part.job.attrs))
        self.note_triggers(names)
        first = State.WAITING if record.submission.after else State.IDLE
        for part, (start, stop) in zip(self.parts, pairwise(self.offsets), strict=True):
            self._own(State.HELD if part.job.hold else first).add(start, stop)
            if part.job.log not in ("", DISCARD):
                self.logged = self.logged or RangeSet()
                self.logged.add(start, stop)

    @classmethod
    def restore(cls, stored: StoredCluster) -> "Cluster":
        cluster = cls(stored.record, stored.states.course)
        cluster.states = _NO_JOBS | {s: RangeSet(its) for s, its in stored.states.bounds.items()}
        for target, bounds in stored.newer.items():
            sources = [state for state in stored.states.bounds if state is not target]
            cluster.move_all(RangeSet(bounds), sources, target)
        cluster.jobs = {job.proc: job for job in stored.jobs}
        cluster.lingering = {job.proc: None for job in stored.jobs if job.state not in LIVE}
        if stored.undelivered:
            cluster.undelivered = RangeSet(stored.undelivered)
        for changes, bounds in stored.states.edits:
            cluster.edits[repr(changes)] = changes, RangeSet(bounds)
            cluster.note_triggers(triggers(changes.attrs))
        if stored.states.histories:
            cluster.histories = Histories(stored.record.submitted_at, stored.states.histories)
        if cluster.window:
            cluster.window.note(*stored.jobs)
        return cluster

    def note_triggers(self, names: set[str]) -> None:
        if names and not self.policy:
            self.kept_back, self.releasing = RangeSet(), RangeSet()
        if names:
            self.policy |= names

    def move(self, start: int, stop: int, source: State, target: State) -> None:
        leaving = self.states[source]
        expected = len(leaving) - (stop - start)
        leaving.remove(start, stop)
        if target not in MOVES[source] or len(leaving) != expected:
            raise IllegalMoveError(f"{self.id}.{start} cannot go from {source} to {target}")
        self._own(target).add(start, stop)

    def move_all(self, procs: RangeSet, sources: Iterable[State], target: State) -> None:
        for source in sources:
            if moving := self.states[source] & procs:
                if target not in (WORKFLOW_MOVES if self.course else MOVES)[source]:
                    raise IllegalMoveError(f"jobs of {self.id} cannot go from {source} to {target}")
                self.states[source].remove_all(moving)
                self._own(target).add_all(moving)

    def _own(self, state: State) -> RangeSet:
        if (procs := self.states[state]) is _NOTHING:
            procs = self.states[state] = RangeSet()
        return procs

    @property
    def is_under_way(self) -> bool:
        """A cancelled workflow still has nodes to stop, and its FINAL node to run."""
        return self.course is not None and self.course.is_under_way

    @property
    def live(self) -> bool:
        if self.course and self.course.is_under_way:
            return True
        return self.open_attempts > 0 or any(self.states[state] for state in LIVE)

    def room(self) -> int:
        """How many more attempts its owner allows at once."""
        room = (self.record.submission.max_running or self.size) - self.open_attempts
        return min(room, self.window.room(self.open_attempts)) if self.window else room

    def snapshot(self) -> StatesRecord:
        bounds = {state: tuple(procs.bounds) for state, procs in self.states.items() if procs}
        edits = tuple((changes, tuple(procs.bounds)) for changes, procs in self.edits.values())
        return StatesRecord(self.id, self.live, bounds, edits, self.histories.stored(), self.course)

    def among(self, states: Iterable[State], procs: RangeSet) -> RangeSet:
        found = RangeSet()
        for state in states:
            found |= self.states[state] & procs
        return found

    def records_among(self, procs: RangeSet) -> list[JobRecord]:
        if len(procs) < len(self.jobs):
            return [self.jobs[proc] for proc in procs if proc in self.jobs]
        return [job for proc, job in self.jobs.items() if proc in procs]

    def state_of(self, proc: int) -> State:
        return next(state for state, procs in self.states.items() if proc in procs)

    def part_number(self, proc: int) -> int:
        return bisect_right(self.offsets, proc) - 1

    def locate(self, proc: int) -> tuple[Part, int]:
        """A job's part, and its index within it."""
        number = self.part_number(proc)
        return self.parts[number], proc - self.offsets[number]

    def edited(self, procs: RangeSet, changes: Changes) -> Edits:
        """What `edits` would be with these made on top."""
        pieces: list[tuple[Changes, RangeSet]] = []
        for old, members in self.edits.values():
            common = members & procs
            pieces += ((old, members - common), (merge(old, changes), common))
            procs = procs - common if common else procs
        edits: Edits = {}
        for made, members in (*pieces, (changes, procs)):
            if members:
                same = edits.get(repr(made))
                edits[repr(made)] = made, same[1] | members if same else members
        return edits

    def edit_of(self, proc: int) -> str:
        for key, (_, procs) in self.edits.items():
            if proc in procs:
                return key
        return ""

    def changes(self, proc: int) -> Changes | None:
        return self.edits[key][0] if self.edits and (key := self.edit_of(proc)) else None

    def spec(self, proc: int) -> JobSpec:
        return with_changes(self.parts[self.part_number(proc)].job, self.changes(proc))

    def is_boosted(self, proc: int) -> bool:
        return bool((changes := self.changes(proc)) and changes.boosted)

    def like_first(self, procs: RangeSet) -> RangeSet:
        """Those of the jobs that have the same part and the same edits as the first."""
        first = procs.bounds[0]
        alike = procs.within(first, self.offsets[self.part_number(first) + 1])
        if key := self.edit_of(first):
            return alike & self.edits[key][1]
        for _, edited in self.edits.values():
            alike -= edited & alike
        return alike

    def weight(self, proc: int) -> int:
        """The length of the expressions that must be parsed to make the job's ad."""
        part, index = self.locate(proc)
        job, values = self.spec(proc), variables(self.id, proc, *part.row(index))
        return sum(len(fill(t, values)) for t in (job.requirements, job.rank, *job.attrs.values()))

    def submitted(self, proc: int, job: JobRecord | None = None) -> dict[str, object]:
        """With its record, as the node of its latest attempt filled it in."""
        matched = (job.placement or job).matched if job else None
        return submitted_attributes(
            self.record, *self.locate(proc), proc, self.changes(proc), matched
        )

    def for_matching(self, proc: int, read: Set[str]) -> dict[str, object]:
        """As submitted, less the user's attributes that cannot be reached from those names."""
        return submitted_attributes(
            self.record, *self.locate(proc), proc, self.changes(proc), read=read
        )

    def attributes(self, proc: int, state: State, job: JobRecord | None) -> dict[str, object]:
        return self.submitted(proc, job) | self.status(proc, state, job)

    def status(self, proc: int, state: State, job: JobRecord | None) -> dict[str, object]:
        status = status_attributes(state, job, history := self.history(proc, job))
        if self.course:
            status |= course_attributes(self.course, state, history.entered_at)
        return status

    def history(self, proc: int, job: JobRecord | None) -> History:
        history = (job and job.history) or self.histories.of(proc)
        return history if history.hold else history.as_submitted(held=self.locate(proc)[0].job.hold)
