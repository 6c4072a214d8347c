"""What happens to jobs: they are submitted, placed, started and ended, and users act on them."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from qyard.model.attempts import Result
from qyard.model.changes import Changes
from qyard.model.limits import MAX_EDITS
from qyard.model.ranges import RangeSet
from qyard.model.records import DeliveryRecord, JobRecord, Placement, Record, ResultRecord
from qyard.model.states import (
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
from qyard.scheduling.effects import Befell

MAX_LOSSES = 20  # A job that takes its node down must not do so for ever.

_INTERRUPTIONS = (Outcome.LOST, Outcome.STOPPED, Outcome.EVICTED, Outcome.CHECKPOINTED)


class Jobs:
    def __init__(self, backlog: Backlog, save: Callable[[Record | Befell], None]) -> None:
        self.clusters: dict[int, Cluster] = {}
        self._backlog, self._save = backlog, save
        self._dependencies = Dependencies()
        self._chronicle = Chronicle(save)

    def submit(self, cluster: Cluster) -> None:
        self._save(cluster.record)
        self._save(cluster.snapshot())
        self.adopt(cluster)
        if cluster.logged:
            self._chronicle.submitted(cluster, cluster.logged)

    def adopt(self, cluster: Cluster) -> None:
        self.clusters[cluster.id] = cluster
        placed = RangeSet.of(proc for proc, job in cluster.jobs.items() if job.placement)
        cluster.open_attempts = len(placed)
        self._backlog.add(cluster, cluster.states[State.IDLE] - placed)
        if cluster.parents:
            self._dependencies.expect(cluster)

    def end_waits(self) -> None:
        for cluster, ready, doomed in self._dependencies.decide():
            cluster.move_all(ready, [State.WAITING], State.IDLE)
            cluster.move_all(doomed, [State.WAITING], State.FAILED)
            self._backlog.add(cluster, ready)
            self._dependencies.note(cluster, doomed)
            self._chronicle.doomed(cluster, doomed)
            if doomed or (ready and not cluster.states[State.WAITING]):
                self._save(cluster.snapshot())
            if not cluster.live:
                self._retire(cluster)

    def note_delivery(self, cluster: Cluster, proc: int) -> None:
        cluster.undelivered.remove(proc, proc + 1)
        self._dependencies.note(cluster, RangeSet.span(proc, proc + 1))

    def place(self, cluster: Cluster, proc: int, placement: Placement) -> None:
        job = cluster.jobs.get(proc) or JobRecord(cluster.id, proc, State.IDLE)
        cluster.open_attempts += 1
        self._update(cluster, replace(job, placement=placement))

    def start(self, cluster: Cluster, proc: int, wall_s: int) -> None:
        job = cluster.jobs[proc]
        if job.placement and not job.placement.started_at:
            job = replace(job, placement=replace(job.placement, started_at=wall_s or 1))
            self._update(cluster, job, State.RUNNING if job.state is State.IDLE else None)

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
                turned.append(replace(job.placement, turn=job.placement.turn + 1))
                self._update(cluster, replace(job, placement=turned[-1]))
        return turned

    def preempt(self, cluster: Cluster, proc: int) -> list[Placement]:
        job = cluster.jobs[proc]
        if job.placement is None or job.placement.stopping:
            return []
        placement = replace(job.placement, stopping=True, preempted=True)
        self._update(cluster, replace(job, placement=placement))
        return [placement]

    def finish(self, cluster: Cluster, proc: int, result: Result, *, excused: bool = False) -> None:
        """Closes the job's open attempt with its one result. An excused failure is the node's."""
        job = before = cluster.jobs[proc]
        placement = job.placement
        if placement is None:
            raise LookupError(f"{cluster.id}.{proc} has no open attempt")
        cluster.open_attempts -= 1
        job, outcome = _judge(cluster, job, placement, result, excused)
        may_grow = result.outcome is Outcome.OUT_OF_MEMORY and job.state is not State.CANCELLED
        if has_grown := may_grow and _grow(cluster, proc, placement):
            job, outcome = replace(job, failures=job.failures - (not excused)), State.IDLE
        if result.outcome not in NEVER_STARTED:
            self._save(ResultRecord(cluster.id, proc, placement.node, result))
        if job.state is State.CANCELLED or (job.state is State.HELD and outcome is State.IDLE):
            outcome = job.state
        self._update(cluster, job, outcome)
        if cluster.logged:
            self._chronicle.finished(cluster, before, replace(job, state=outcome), result)
        if has_grown:
            self._save(cluster.snapshot())
        if outcome in (State.DONE, State.FAILED) and result.parcel and not result.parcel.role:
            who = (cluster.record.owner, cluster.record.submission.courier)
            note = result.message * (result.outcome is Outcome.EXITED)
            self._save(DeliveryRecord(cluster.id, proc, *who, result.serial, result.parcel, note))
            cluster.undelivered.add(proc, proc + 1)
        if outcome is State.IDLE:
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
    ) -> list[Placement]:
        """Applies a user's action, and returns the attempts that must now be stopped."""
        sources, target = SOURCES[action], TARGETS[action]
        procs = cluster.among(sources, procs)
        if not procs:
            return []
        self.clusters[cluster.id] = cluster
        for job in failed:
            if job.proc in procs:
                cluster.jobs[job.proc] = replace(job, failures=0, losses=0)
        if changes and changes != Changes():
            cluster.edits = cluster.edited(procs, changes)
        if action is Action.RETRY:  # What they concluded from its failure must stand.
            for child in self._dependencies.children_of(cluster):
                self._save(child.snapshot())
        started = cluster.among(STARTED, procs)
        cluster.move_all(procs, sources, target)
        if cluster.logged:
            self._chronicle.commanded(cluster, action, procs, started)
        self._dependencies.note(cluster, procs)
        if target is State.IDLE and cluster.record.submission.after:
            dispatched = RangeSet.of(sorted(cluster.jobs)) & procs
            cluster.move_all(procs - dispatched, [State.IDLE], State.WAITING)
            self._dependencies.expect(cluster)
            procs = dispatched

        placements = {}
        for job in [job for proc, job in cluster.jobs.items() if proc in procs]:
            placement = job.placement and replace(job.placement, stopping=True, preempted=False)
            self._update(cluster, replace(job, state=target, placement=placement))
            if placement:
                placements[job.proc] = placement
        if target is State.IDLE:
            # A released job's next attempt waits for the confirmed end of its last.
            self._backlog.add(cluster, procs - RangeSet.of(placements))
        else:
            self._backlog.remove(cluster, procs)
        self._save(cluster.snapshot())
        if not cluster.live:
            self._retire(cluster)
        return list(placements.values())

    def edit(self, cluster: Cluster, procs: RangeSet, changes: Changes) -> list[Placement]:
        """Returns the attempts that were made under the old terms."""
        cluster.edits = cluster.edited(procs, changes)
        self._save(cluster.snapshot())
        jobs = cluster.jobs.items()
        placed = {proc: job.placement for proc, job in jobs if job.placement and proc in procs}
        if waiting := (cluster.states[State.IDLE] & procs) - RangeSet.of(placed):
            self._backlog.remove(cluster, waiting)
            self._backlog.add(cluster, waiting)
        return list(placed.values())

    def _update(self, cluster: Cluster, job: JobRecord, target: State | None = None) -> None:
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
            cluster.lingering.add(job.proc)
        elif cluster.lingering:
            cluster.lingering.discard(job.proc)
        if self._dependencies.is_watched(cluster):
            self._dependencies.note(cluster, RangeSet.span(job.proc, job.proc + 1))
        self._save(job)

    def _retire(self, cluster: Cluster) -> None:
        del self.clusters[cluster.id]
        self._backlog.drop(cluster)
        self._dependencies.forget(cluster)
        cluster.parents = {}


def _grow(cluster: Cluster, proc: int, placement: Placement) -> bool:
    """Edits a job that ran out of memory to ask for its next size. False if it has none."""
    had = (placement.claim or cluster.locate(proc)[0].job.requests).get("memory", 0)
    spec = cluster.spec(proc)
    if (size := next((size for size in spec.retry_memory if size > had), None)) is None:
        return False
    size = max(size, spec.requests.get("memory", 0))  # Its owner may have raised it meanwhile.
    edits = cluster.edited(RangeSet.span(proc, proc + 1), Changes({"memory": size}))
    if len(edits) > MAX_EDITS:
        return False
    cluster.edits = edits
    return True


def _judge(
    cluster: Cluster, job: JobRecord, placement: Placement, result: Result, excused: bool
) -> tuple[JobRecord, State]:
    """The job without its attempt, and where the result alone would take it."""
    if result.outcome in NEVER_STARTED:
        return replace(job, placement=None), State.IDLE
    if result.parcel and result.parcel.role == "checkpoint":
        job = replace(job, checkpoint=(result.serial, result.parcel))
    interrupted = excused or result.outcome in _INTERRUPTIONS
    # What was merely sent to a node that vanished costs the job nothing.
    started = bool(result.started_at or placement.started_at) or not interrupted
    failures = job.failures + (not interrupted and not result.succeeded)
    gave_way = placement.stopping or result.outcome in (Outcome.EVICTED, Outcome.CHECKPOINTED)
    losses = job.losses + (interrupted and started and not gave_way)
    was_asked = placement.stopping and not placement.preempted
    was_asked |= result.outcome is Outcome.CHECKPOINTED
    if result.succeeded:
        outcome = State.DONE
    elif not interrupted:
        outcome = State.IDLE if failures <= cluster.spec(job.proc).retries else State.FAILED
    elif was_asked or (cluster.spec(job.proc).rerun and losses < MAX_LOSSES):
        outcome = State.IDLE
    else:
        outcome = State.FAILED
    last = result if result.kept == (b"", b"") else replace(result, kept=(b"", b""))
    if placement.preempted and result.outcome is Outcome.STOPPED:
        last = replace(last, message=f"it was preempted on {placement.node}")
    counts = (job.starts + started, failures, losses)
    checkpoint = None if outcome is State.DONE else job.checkpoint
    history = (placement.node, last, checkpoint)
    return JobRecord(job.cluster, job.proc, job.state, None, *counts, *history), outcome
