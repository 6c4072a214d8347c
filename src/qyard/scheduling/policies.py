"""Enforcing jobs' policies: a look when something happens to a job, and at the date that it names.

Jobs that are alike get one look between them. Nothing here is stored, since a manager that starts
again looks at them all.
"""

import heapq
import math
from collections.abc import Iterator

from qyard.model.attempts import Use
from qyard.model.history import Cause
from qyard.model.orders import FOREVER_MS
from qyard.model.policy import RECHECK_S, Step, Verdict
from qyard.model.ranges import RangeSet
from qyard.model.states import LIVE, STARTED, Action, State
from qyard.scheduling.accounts import Accounts
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.budget import Budget, OverBudgetError
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.hearings import Finding
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.roster import Roster
from qyard.scheduling.rules import Present

MOVE_US, US_PER_RECORD, US_PER_RANGE, US_PER_HISTORY = 100, 30, 1, 5
US_PER_STORED_RANGE = 0.1
SPARE_ALARMS, EXACT_WITHIN_S = 1_000, 64

_ACTIONS = {
    Step.HOLD: Action.HOLD,
    Step.RELEASE: Action.RELEASE,
    Step.REMOVE: Action.CANCEL,
    Step.SKIP: Action.CANCEL,
}


class _Alarms:
    """The dates at which jobs are due for a look. One that has become needless is harmless."""

    def __init__(self) -> None:
        self._due: dict[tuple[int, int], RangeSet] = {}  # By date and submission.
        self._heap: list[tuple[int, int]] = []
        self._tidy_above = SPARE_ALARMS

    @property
    def first(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def set(self, date: int, cluster: Cluster, procs: RangeSet, now: float) -> None:
        if (
            len(self._heap) > SPARE_ALARMS
        ):  # Distant ones then share an earlier date, and ask again.
            date -= date % (1 << (int(max(0, date - now)) // EXACT_WITHIN_S).bit_length())
        if (key := (date, cluster.id)) not in self._due:
            self._due[key] = RangeSet()
            heapq.heappush(self._heap, key)
        self._due[key].add_all(procs)

    def ring(self, date: float) -> Iterator[tuple[int, RangeSet]]:
        while self._heap and self._heap[0][0] <= date:
            key = heapq.heappop(self._heap)
            yield key[1], self._due.pop(key)

    def tidy(self, live: dict[int, Cluster]) -> None:
        if len(self._heap) > self._tidy_above:
            self._due = {key: procs for key, procs in self._due.items() if key[1] in live}
            self._heap = sorted(self._due)
            self._tidy_above = 2 * len(self._heap) + SPARE_ALARMS


class Policies:
    def __init__(
        self,
        present: Present,
        jobs: Jobs,
        assignments: Assignments,
        roster: Roster,
        accounts: Accounts,
    ) -> None:
        self.wake_at_ms = FOREVER_MS
        self._present, self._jobs, self._hearings = present, jobs, jobs.hearings
        self._assignments, self._roster, self._accounts = assignments, roster, accounts
        self._docket, self._alarms = jobs.docket, _Alarms()

    def enforce(self) -> bool:
        """Whether it looked at any job."""
        self.wake_at_ms = FOREVER_MS
        if not self._docket.by_owner and self._alarms.first is None:
            return False
        present, jobs, before_us = self._present, self._jobs, self._hearings.work_us
        for number, procs in self._alarms.ring(present.wall_s):
            if cluster := jobs.clusters.get(number):
                self._docket.add(cluster, procs)
        for owner, clusters in list(self._docket.by_owner.items()):
            budget = self._accounts[owner].policing
            try:
                while clusters:
                    budget.check(present.now_ms)
                    self._review(cluster := next(iter(clusters)), clusters.pop(cluster), budget)
                del self._docket.by_owner[owner]
            except OverBudgetError as error:
                self.wake_at_ms = min(self.wake_at_ms, error.until_ms)
        if (date := self._alarms.first) is not None:
            self._alarms.tidy(jobs.clusters)
            wait_s = min(date - present.wall_s, RECHECK_S)  # Somebody may set the clock.
            self.wake_at_ms = min(self.wake_at_ms, present.now_ms + math.ceil(wait_s * 1000))
        return self._hearings.work_us > before_us

    def finding(self, cluster: Cluster, proc: int) -> Finding:
        return self._hearings.periodic(
            cluster, proc, cluster.state_of(proc), self._use_of(cluster, proc)
        )

    def _review(self, cluster: Cluster, procs: RangeSet, budget: Budget) -> None:
        """Looks at as many as the budget allows, and puts the rest behind the owner's others."""
        procs, now_ms = cluster.among(LIVE, procs), self._present.now_ms
        moves: dict[tuple[Step, Cause], RangeSet] = {}
        stuck = RangeSet()
        try:
            for alike, finding in self._findings(cluster, procs, budget):
                procs.remove_all(alike)
                verdict = finding.verdict
                if verdict.step and verdict.cause:
                    if (move := (verdict.step, verdict.cause)) not in moves:
                        budget.spend(_price_of_move(cluster), now_ms)
                    moves.setdefault(move, RangeSet()).add_all(alike)
                    continue
                cluster.reads_usage |= finding.reads_usage
                if verdict.due_at:
                    self._alarms.set(verdict.due_at, cluster, alike, self._present.wall_s)
                if verdict.released_at is None:
                    stuck.add_all(cluster.releasing & alike)
                else:
                    cluster.releasing.add_all(alike)
                if not verdict.starts_at:
                    self._admit(cluster, cluster.kept_back & alike, verdict)
        finally:
            if stuck:
                self._jobs.give_up_on(cluster, stuck)
                budget.spend(_price_of_move(cluster), now_ms)
            for (step, cause), moving in moves.items():
                self._take(cluster, step, cause, moving)
            self._docket.add(cluster, procs)

    def _findings(
        self, cluster: Cluster, procs: RangeSet, budget: Budget
    ) -> Iterator[tuple[RangeSet, Finding]]:
        """The caller takes each set that it is given out of `procs`."""

        def look(proc: int, more_us: float) -> Finding:
            budget.check(self._present.now_ms)
            before_us = self._hearings.work_us
            finding = self.finding(cluster, proc)
            budget.spend(self._hearings.work_us - before_us + more_us, self._present.now_ms)
            return finding

        # Those that have run come first: there are few of them, and they take up nodes.
        for job in cluster.records_among(procs):
            yield RangeSet.span(job.proc, job.proc + 1), look(job.proc, US_PER_RECORD)
        while procs:
            first = procs.bounds[0]
            alike = cluster.like_first(procs) & cluster.states[cluster.state_of(first)]
            alike = cluster.histories.like_first(alike)
            ranges = len(procs.bounds) + len(cluster.histories) + len(cluster.edits)
            if not (finding := look(first, US_PER_RANGE * ranges)).is_particular:
                yield alike, finding
                continue
            for proc in alike:
                yield RangeSet.span(proc, proc + 1), finding if proc == first else look(proc, 0)

    def _admit(self, cluster: Cluster, procs: RangeSet, verdict: Verdict) -> None:
        if procs and verdict.spacing_s:
            if len(cluster.states[State.IDLE]) > len(cluster.kept_back):
                return  # Another is next, and its start brings these back here.
            if (at := cluster.last_start_s + verdict.spacing_s) > self._present.wall_s:
                self._alarms.set(math.ceil(at), cluster, procs, self._present.wall_s)
                return
            procs = procs.head(1)
        self._docket.admit(cluster, procs)

    def _take(self, cluster: Cluster, step: Step, cause: Cause, procs: RangeSet) -> None:
        if step is Step.VACATE:
            stopped = [one for proc in procs for one in self._jobs.preempt(cluster, proc, cause)]
        else:
            stopped = self._jobs.control(cluster, _ACTIONS[step], procs, cause=cause)
        self._assignments.stop(stopped)

    def _use_of(self, cluster: Cluster, proc: int) -> Use | None:
        job = cluster.jobs.get(proc)
        if not (job and job.placement and job.state in STARTED):
            return None
        return self._roster.use_of(job.placement)


def _price_of_move(cluster: Cluster) -> float:
    """Each one stores the states of the whole submission."""
    ranges = sum(len(procs.bounds) for procs in cluster.states.values())
    return MOVE_US + US_PER_STORED_RANGE * ranges + US_PER_HISTORY * len(cluster.histories)
