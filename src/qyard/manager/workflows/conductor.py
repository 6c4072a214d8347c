"""Keeps each live workflow in step with its own job and with its nodes' jobs.

It goes by states and not by events, so a manager that starts again only has to look at them all.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from qyard.host.loop import crash
from qyard.manager.catalog import Catalog
from qyard.manager.engine import Engine
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.store import Store
from qyard.manager.workflows import node_jobs
from qyard.model.history import Cause
from qyard.model.progress import Course, Phase, Stage, Standing
from qyard.model.ranges import RangeSet
from qyard.model.states import Action, State
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Commanded, Conducted
from qyard.workflow.flow import Flow
from qyard.workflow.graph import Graph

LONGEST_TURN_S = 0.02
ROOM_AGAIN_S = 1


class Run:
    """A workflow in memory."""

    def __init__(self, cluster: Cluster, flow: Flow) -> None:
        self.cluster, self.flow = cluster, flow
        self.jobs: dict[int, Cluster] = {}  # Of the queued nodes, by place.
        self.unseen: set[int] = set()  # Those that have changed since the last look.
        self.obstacles: dict[int, str] = {}
        self.lacks_room = False  # Its owner has reached max_queued.
        self.alarm: asyncio.TimerHandle | None = None

    @property
    def is_cancelled(self) -> bool:
        return bool(self.cluster.states[State.CANCELLED])

    def heed_cancel(self) -> None:
        """It comes before any other news, which must not start a retry or end the workflow."""
        if self.is_cancelled:
            self.flow.cancel()

    def name(self, place: int) -> str:
        return f"{self.cluster.id}/{self.flow.graph.nodes[place].name}"

    def standing(self, place: int) -> Standing:
        standing = self.flow.board.standings[place]
        has_no_future = standing is Standing.WAITING and not self.cluster.live
        return Standing.CANCELLED if has_no_future else standing

    def standings(self) -> list[Standing]:
        if self.cluster.live:
            return self.flow.board.standings.copy()
        return [*map(self.standing, range(len(self.flow.graph.nodes)))]


def load(cluster: Cluster, store: Store) -> Run:
    workflow, rows = store.graph(cluster.id)
    return Run(cluster, Flow(cluster.id, Graph(workflow), cluster.course or Course(), rows))


class Conductor:
    def __init__(
        self, engine: Engine, catalog: Catalog, undelivered: Undelivered, store: Store
    ) -> None:
        self._engine, self._catalog, self._undelivered = engine, catalog, undelivered
        self.runs: dict[int, Run] = {}
        # One object for each workflow while anyone holds it, so that none is ever stale.
        self.known: WeakValueDictionary[int, Run] = WeakValueDictionary()
        self.on_change: Callable[[Run], None] = lambda run: None
        self._due: dict[Run, None] = {}
        self._reading: dict[int, asyncio.Task[None]] = {}  # By the job whose failures are read.
        engine.before_tick, engine.wants_tick = self._tick, lambda: bool(self._due)
        for cluster in [one for one in catalog.live.values() if one.course]:
            self.take_on(run := load(cluster, store))
            for row in run.flow.board.rows.values():
                if row.phase is Phase.QUEUED and (stored := store.cluster(row.job)):
                    self.follow(run, row.place, catalog.note(Cluster.restore(stored)))

    def take_on(self, run: Run) -> None:
        self.runs[run.cluster.id] = self.known[run.cluster.id] = run
        self._engine.followers[run.cluster.id] = partial(self._hear, run.cluster)
        self.wake(run)

    def follow(self, run: Run, place: int, job: Cluster) -> None:
        run.jobs[place] = job
        self._engine.followers[job.id] = partial(self._hear, job)
        self._hear(job)

    def wake(self, run: Run) -> None:
        self._due[run] = None
        self._engine.tick_soon()

    def jobs_within(self, workflow: Cluster) -> Iterator[Cluster]:
        """Of its queued nodes, and of theirs."""
        run = self.runs.get(workflow.id)
        for job in run.jobs.values() if run else ():
            yield job
            yield from self.jobs_within(job)

    def pause_submits(self, run: Run) -> None:
        def resume() -> None:
            run.lacks_room = False
            self.wake(run)

        if not run.lacks_room:
            run.lacks_room = True
            asyncio.get_running_loop().call_later(ROOM_AGAIN_S, resume)

    def record(self, run: Run) -> None:
        """Has what the workflow has done join the commit of what it followed from."""
        flow, cluster = run.flow, run.cluster
        changed, flow.board.changed = flow.board.changed, {}
        for row in changed.values():
            self._engine.save(row)
            if row.stop is not None and row.place in run.jobs:
                run.unseen.add(row.place)
                self.wake(run)
        course = replace(flow.course, stuck=self._stuck(run))
        if (target := _target(cluster.state_of(0), course)) or course != cluster.course:
            self._engine.step(Conducted(cluster, course, target))
        self.on_change(run)

    def obstacle(self, run: Run, place: int) -> str:
        """None while its HOLD script may yet clear it."""
        return run.obstacles.get(place, "") * (~place not in run.flow.board.busy)

    def _stuck(self, run: Run) -> str:
        found = ((place, self.obstacle(run, place)) for place in run.obstacles)
        nodes = run.flow.graph.nodes
        return next((f"node {nodes[place].name} {what}" for place, what in found if what), "")

    def _hear(self, cluster: Cluster) -> None:
        if own := self.runs.get(cluster.id):
            self.wake(own)
        if (node := cluster.record.node) and (run := self.runs.get(node.workflow)):
            run.unseen.add(node.place)
            self.wake(run)

    def _tick(self) -> None:
        deadline_s = time.monotonic() + LONGEST_TURN_S
        while self._due and time.monotonic() < deadline_s:
            del self._due[run := next(iter(self._due))]
            if run.cluster.id in self.runs:
                self.conduct(run)

    def conduct(self, run: Run) -> None:
        flow, cluster, state = run.flow, run.cluster, run.cluster.state_of(0)
        run.heed_cancel()
        unseen, run.unseen = run.unseen, set()
        for place in sorted(unseen):
            if place in run.jobs:
                self._look_at(run, place, run.jobs[place])
        may_go_on = cluster.live and state not in (State.WAITING, State.HELD)
        if may_go_on and flow.advance(time.time(), may_submit=not run.lacks_room):
            self.wake(run)
        self.record(run)
        if run.alarm:
            run.alarm.cancel()
        if may_go_on and (at_s := flow.wake_at_s):
            delay_s = max(0.01, at_s - time.time())
            run.alarm = asyncio.get_running_loop().call_later(delay_s, self.wake, run)
        if not cluster.live:
            self.runs.pop(cluster.id, None)
            self._let_go(cluster)
            self.on_change(run)

    def _look_at(self, run: Run, place: int, job: Cluster) -> None:
        flow, is_wanted = run.flow, run.flow.board.rows[place].stop is None
        if any(node_jobs.activity(job)) and (not is_wanted or node_jobs.has_faltered(job)):
            why = "another job of its node failed" if is_wanted else "its workflow stopped its node"
            whole = RangeSet.span(0, job.size)
            self._engine.step(Commanded(job, Action.CANCEL, whole, cause=Cause(why)))
        flow.observe(place, node_jobs.activity(job))
        if place == flow.graph.provisioner and node_jobs.has_provisioned(job):
            flow.note_provisioned()
        if what := is_wanted and node_jobs.obstacle(job, self._undelivered):
            run.obstacles[place] = what
        else:
            run.obstacles.pop(place, None)
        if not node_jobs.is_at_home(job, self._undelivered, is_wanted=is_wanted):
            return
        if ending := node_jobs.plain_ending(job):
            self._let_go(run.jobs.pop(place))
            flow.finish(place, ending)
            run.lacks_room = False
        elif job.id not in self._reading:
            self._reading[job.id] = asyncio.create_task(self._finish_failed(run, place, job))

    async def _finish_failed(self, run: Run, place: int, job: Cluster) -> None:
        try:
            ending = await node_jobs.read_ending(job, self._catalog)
            del self._reading[job.id]
            self._let_go(run.jobs.pop(place))
            run.obstacles.pop(place, None)
            run.heed_cancel()
            run.flow.finish(place, ending)
            self.wake(run)
        except Exception as error:  # Its node would wait for ever.
            crash(error)

    def _let_go(self, cluster: Cluster) -> None:
        """A SUBDAG is followed both as a workflow and as a node's job."""
        node = cluster.record.node
        parent = self.runs.get(node.workflow) if node else None
        is_awaited = node and parent and parent.jobs.get(node.place) is cluster
        if not (is_awaited or cluster.id in self.runs):
            self._engine.followers.pop(cluster.id, None)


def _target(state: State, course: Course) -> State | None:
    """Where the workflow's own job has to go."""
    if course.stage is Stage.OVER and state in (State.IDLE, State.RUNNING, State.HELD):
        return State.FAILED if course.exit_code else State.DONE
    return State.RUNNING if state is State.IDLE and course.is_under_way else None
