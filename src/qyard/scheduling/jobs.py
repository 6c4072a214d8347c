"""What happens to jobs: they are submitted, placed, started and ended, and users act on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from qyard.model.attempts import Result
from qyard.model.changes import Changes
from qyard.model.gangs import is_ending, with_turns
from qyard.model.history import Cause
from qyard.model.policy import triggers
from qyard.model.progress import Course, Stage
from qyard.model.ranges import RangeSet
from qyard.model.records import DeliveryRecord, Gang, JobRecord, Placement, Record, ResultRecord
from qyard.model.states import (
    ENDED,
    LIVE,
    NEVER_STARTED,
    SOURCES,
    STARTED,
    TARGETS,
    Action,
    Outcome,
    State,
)
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.chronicle import Chronicle
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.dependencies import Dependencies
from qyard.scheduling.docket import Docket
from qyard.scheduling.effects import Befell
from qyard.scheduling.endings import EXITS, ask_anew, grow, hold_for_cut_offs, judge, overrule
from qyard.scheduling.hearings import Hearings
from qyard.scheduling.paces import Series
from qyard.scheduling.rules import Present


class Jobs:
    def __init__(
        self, present: Present, backlog: Backlog, save: Callable[[Record | Befell], None]
    ) -> None:
        self.clusters: dict[int, Cluster] = {}
        self._highest = 0  # Of the ids that have been among those.
        self.docket, self.hearings = Docket(present, backlog), Hearings(present)
        self._present, self._backlog, self._save = present, backlog, save
        self._dependencies, self._series = Dependencies(), Series()
        self._chronicle = Chronicle(save)

    def submit(self, cluster: Cluster) -> None:
        self._save(cluster.record)
        self._save(cluster.snapshot())
        self.adopt(cluster)
        if cluster.logged:
            self._chronicle.submitted(cluster, cluster.logged)

    def adopt(self, cluster: Cluster) -> None:
        self._enter(cluster)
        if cluster.size == 1 and not (cluster.record.origin or cluster.record.node):
            cluster.pace = self._series.pace_of(cluster.record)
        placed = RangeSet.of(proc for proc, job in cluster.jobs.items() if job.placement)
        cluster.open_attempts = len(placed)
        self.docket.queue(cluster, cluster.states[State.IDLE] - placed)
        if cluster.policy:
            self.docket.adopt(cluster)
        if cluster.parents:
            self._dependencies.expect(cluster)

    def in_order(self, first: int) -> Iterator[Cluster]:
        """The live ones from that id on. Sorting them all for each page would be quadratic."""
        numbers: Sequence[int] = range(max(0, first), self._highest + 1)
        if len(numbers) > 4 * len(self.clusters):
            numbers = sorted(number for number in self.clusters if number >= first)
        return filter(None, map(self.clusters.get, numbers))

    def end_waits(self) -> None:
        for cluster, ready, doomed in self._dependencies.decide():
            cluster.move_all(ready, [State.WAITING], State.IDLE)
            cluster.move_all(doomed, [State.WAITING], State.FAILED)
            self.docket.queue(cluster, ready)
            self._dependencies.note(cluster, doomed)
            self._chronicle.doomed(cluster, doomed)
            if doomed or (ready and not cluster.states[State.WAITING]):
                self._save(cluster.snapshot())
            if not cluster.live:
                self._retire(cluster)

    def give_up_on(self, cluster: Cluster, procs: RangeSet) -> None:
        """Their policy will not release these held jobs."""
        cluster.releasing.remove_all(procs)
        self._save(cluster.snapshot())  # It wakes those who wait for them.

    def conduct(self, cluster: Cluster, course: Course, target: State | None) -> None:
        """Notes how far a workflow has come, and moves the job that stands for it."""
        cluster.course, own = course, RangeSet.span(0, 1)
        if target:
            cluster.move_all(own, [cluster.state_of(0)], target)
            cluster.histories.move(own, target, None, int(self._present.wall_s))
        self._dependencies.note(cluster, own)
        self._save(cluster.snapshot())
        if not cluster.live and cluster.id in self.clusters:
            self._retire(cluster)

    def note_delivery(self, cluster: Cluster, proc: int) -> None:
        cluster.undelivered.remove(proc, proc + 1)
        self._dependencies.note(cluster, RangeSet.span(proc, proc + 1))

    def place(self, cluster: Cluster, proc: int, placement: Placement) -> None:
        job = cluster.jobs.get(proc) or JobRecord(cluster.id, proc, State.IDLE)
        cluster.open_attempts += 1
        self._update(cluster, replace(job, placement=placement))

    def revise(self, cluster: Cluster, proc: int, placement: Placement) -> None:
        self._update(cluster, replace(cluster.jobs[proc], placement=placement))

    def start(self, cluster: Cluster, proc: int, wall_s: int) -> None:
        job = cluster.jobs[proc]
        if job.placement and not job.placement.started_at:
            job = replace(job, placement=replace(job.placement, started_at=wall_s or 1))
            self._update(cluster, job, State.RUNNING if job.state is State.IDLE else None)
            if cluster.policy:
                self.docket.note_start(cluster)

    def note_pause(self, cluster: Cluster, proc: int, suspended: bool) -> None:
        job, target = cluster.jobs[proc], State.SUSPENDED if suspended else State.RUNNING
        if job.state in STARTED and job.state is not target:
            self._update(cluster, job, target)

    def turn(self, cluster: Cluster, procs: RangeSet, suspended: bool) -> list[Placement]:
        """Notes that jobs are to be suspended or resumed, and returns those to be told."""
        turned = []
        for proc in cluster.among(STARTED, procs):
            job = cluster.jobs[proc]
            if job.placement and job.placement.turn % 2 != suspended:
                placement = replace(job.placement, turn=job.placement.turn + 1)
                turned.append(with_turns(placement, lambda _: suspended))
                self._update(cluster, replace(job, placement=turned[-1]))
        return turned

    def preempt(self, cluster: Cluster, proc: int, cause: Cause | None = None) -> list[Placement]:
        job = cluster.jobs[proc]
        if job.placement is None or is_ending(job.placement):
            return []
        placement = replace(job.placement, stopping=True, preempted=True)
        history = replace(cluster.history(proc, job), cause=cause) if cause else job.history
        self._update(cluster, replace(job, placement=placement, history=history))
        return [placement]

    def finish(self, cluster: Cluster, proc: int, result: Result, *, excused: bool = False) -> None:
        """Closes the job's open attempt with its one result. An excused failure is the node's."""
        job = before = cluster.jobs[proc]
        placement = job.placement
        if placement is None:
            raise LookupError(f"{cluster.id}.{proc} has no open attempt")
        cluster.open_attempts -= 1
        if (is_guest := cluster.record.origin is not None) and excused:
            result = replace(result, outcome=Outcome.LOST, message="its node was broken")
        job, outcome = judge(cluster, job, placement, result, excused)
        if is_guest and outcome is State.IDLE and result.outcome not in NEVER_STARTED:
            outcome = State.CANCELLED  # Whether it runs again is decided upstream.
        job = replace(job, matched=placement.matched) if placement.matched else job
        may_grow = result.outcome is Outcome.OUT_OF_MEMORY and job.state is not State.CANCELLED
        if has_grown := may_grow and grow(cluster, proc, placement):
            job, outcome = replace(job, failures=job.failures - (not excused)), State.IDLE
        cause = None
        has_say = not is_guest and (cluster.policy or result.outcome is Outcome.TIMED_OUT)
        if has_say and not (has_grown or excused or job.state is State.CANCELLED):
            outcome, cause = overrule(self.hearings, cluster, job, result, outcome)
            if cause and result.outcome not in EXITS:  # Such a hold uses up no retry.
                job = replace(job, failures=job.failures - 1)
        goes_on = result.cut_off and outcome is State.IDLE and job.state in (State.IDLE, *STARTED)
        if goes_on and (cause := hold_for_cut_offs(job, result)):
            job, outcome = replace(job, cut_offs=0), State.HELD
        if result.outcome not in NEVER_STARTED and placement.gang:  # Each member's is saved.
            job = replace(job, last_hosts=tuple(one.node for one in placement.gang.members))
        elif result.outcome not in NEVER_STARTED:
            self._save(ResultRecord(cluster.id, proc, placement.node, result))
        if job.state is State.CANCELLED or (job.state is State.HELD and outcome is State.IDLE):
            outcome = job.state
        if outcome in LIVE and result.started_at and not has_grown:
            has_grown = ask_anew(self.hearings, cluster, job, placement)
        has_run = result.outcome not in NEVER_STARTED and job.state is State.IDLE
        job = self._update(cluster, job, outcome, cause, has_run=has_run)
        if has_run and cluster.policy:  # Its result is the first that is heard of it.
            self.docket.note_start(cluster)
        if cluster.logged:
            self._chronicle.finished(cluster, before, job, result)
        if has_grown:
            self._save(cluster.snapshot())
        is_over = cause or outcome in (State.DONE, State.FAILED)
        if is_over and not is_guest and (result.parcel or placement.gang):
            self._post(cluster, proc, result, placement.gang)
        if outcome is State.IDLE and cluster.policy:
            self.docket.queue(cluster, RangeSet.span(proc, proc + 1))
        elif outcome is State.IDLE:
            self._backlog.add_one(cluster, proc)
        self._backlog.attempt_closed(cluster)
        if not cluster.open_attempts and not cluster.live:
            self._save(cluster.snapshot())
            self._retire(cluster)

    def control(
        self,
        cluster: Cluster,
        action: Action,
        procs: RangeSet,
        failed: Iterable[JobRecord] = (),
        changes: Changes | None = None,
        cause: Cause | None = None,
    ) -> list[Placement]:
        """Applies an action, and returns the attempts that must now be stopped.

        A cause that has a result ends the jobs as if they had run.
        """
        sources, target = SOURCES[action], TARGETS[action]
        if cluster.course and action is Action.RETRY:
            sources = ENDED
        if cause and cause.result:
            target = State.DONE if cause.result.succeeded else State.FAILED
        procs = cluster.among(sources, procs)
        if not procs:
            return []
        self._enter(cluster)
        for job in failed:
            if job.proc in procs:
                cluster.jobs[job.proc] = replace(job, failures=0, losses=0, completions=0)
        if changes and changes != Changes():
            cluster.edits = cluster.edited(procs, changes)
            cluster.note_triggers(triggers(changes.attrs))
        if action is Action.RETRY:  # What they concluded from its failure must stand.
            for child in self._dependencies.children_of(cluster):
                self._save(child.snapshot())
        started = cluster.among(STARTED, procs)
        cluster.move_all(procs, sources, target)
        records, date = cluster.records_among(procs), int(self._present.wall_s)
        dispatched = RangeSet.of(sorted(job.proc for job in records))
        cluster.histories.move(procs - dispatched, target, cause, date)
        self.docket.note_move(cluster, procs, target, cause)
        if cluster.logged:
            self._chronicle.commanded(cluster, action, procs, started, cause)
        self._dependencies.note(cluster, procs)
        has_begun = cluster.course and cluster.course.stage is not Stage.NEW
        if target is State.IDLE and cluster.record.submission.after and not has_begun:
            cluster.move_all(procs - dispatched, [State.IDLE], State.WAITING)
            self._dependencies.expect(cluster)
            procs = dispatched

        placements = {}
        for job in records:
            placement = job.placement and replace(job.placement, stopping=True, preempted=False)
            history = cluster.history(job.proc, job).moved(job.state, target, cause, date)
            self._update(cluster, replace(job, state=target, placement=placement, history=history))
            if placement:
                placements[job.proc] = placement
        if target is State.IDLE:
            # A released job's next attempt waits for the confirmed end of its last.
            self.docket.queue(cluster, procs - RangeSet.of(placements))
        else:
            self._backlog.remove(cluster, procs)
        self._save(cluster.snapshot())
        if not cluster.live:
            self._retire(cluster)
        return list(placements.values())

    def edit(self, cluster: Cluster, procs: RangeSet, changes: Changes) -> list[Placement]:
        """Returns the attempts that were made under the old terms."""
        cluster.edits = cluster.edited(procs, changes)
        cluster.note_triggers(triggers(changes.attrs))
        self.docket.add(cluster, procs)
        self._save(cluster.snapshot())
        jobs = cluster.jobs.items()
        placed = {proc: job.placement for proc, job in jobs if job.placement and proc in procs}
        if waiting := (cluster.states[State.IDLE] & procs) - RangeSet.of(placed):
            self._backlog.remove(cluster, waiting)
            self.docket.queue(cluster, waiting)
        return list(placed.values())

    def _update(
        self,
        cluster: Cluster,
        job: JobRecord,
        target: State | None = None,
        cause: Cause | None = None,
        *,
        has_run: bool = False,
    ) -> JobRecord:
        is_dated = cluster.policy or job.history or cause or target is State.SUSPENDED
        if is_dated and target and (has_run or target is not job.state):
            history, date = cluster.history(job.proc, job), int(self._present.wall_s)
            job = replace(job, history=history.moved(job.state, target, cause, date))
            self.docket.note_move(cluster, RangeSet.span(job.proc, job.proc + 1), target, cause)
        if target and target is not job.state:
            cluster.move(job.proc, job.proc + 1, job.state, target)
            source, job = job.state, replace(job, state=target)
            if cluster.logged:
                self._chronicle.moved(cluster, job, source)
        if job.placement or job.state in LIVE:
            cluster.jobs[job.proc] = job
        else:
            del cluster.jobs[job.proc]
        if job.placement and job.state is State.CANCELLED:
            cluster.lingering[job.proc] = None
        elif cluster.lingering:
            cluster.lingering.pop(job.proc, None)
        if cluster.window:
            cluster.window.note(job)
            self._backlog.attempt_closed(cluster)
        if self._dependencies.is_watched(cluster):
            self._dependencies.note(cluster, RangeSet.span(job.proc, job.proc + 1))
        self._save(job)
        return job

    def _post(self, cluster: Cluster, proc: int, result: Result, gang: Gang | None) -> None:
        """Notes that the outputs await delivery. A checkpoint is none."""
        parcels = enumerate(one and one.parcel for one in (gang.results if gang else [result]))
        if outputs := {rank: parcel for rank, parcel in parcels if parcel and not parcel.role}:
            job = (cluster.id, proc, cluster.record.owner, cluster.record.submission.courier)
            note, first = result.message * (result.outcome is Outcome.EXITED), outputs.pop(0, None)
            self._save(DeliveryRecord(*job, result.serial, first, note, others=(*outputs.items(),)))
            cluster.undelivered.add(proc, proc + 1)

    def _enter(self, cluster: Cluster) -> None:
        self.clusters[cluster.id], self._highest = cluster, max(self._highest, cluster.id)

    def _retire(self, cluster: Cluster) -> None:
        del self.clusters[cluster.id]
        self._backlog.drop(cluster)
        self._dependencies.forget(cluster)
        cluster.parents = {}
