"""qm's core: events in, effects out. It has no socket, clock or randomness of its own.

A shell steps it with a batch of events and then with `Ticked`, which dispatches.
"""

from random import Random

from msgspec import Struct

from qyard.model import messages
from qyard.model.matching import reachable
from qyard.model.ranges import RangeSet
from qyard.model.records import Changes, JobRecord, Recovered
from qyard.model.states import Action, Outcome
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.dispatch import Dispatcher
from qyard.scheduling.effects import Effect, Log
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.roster import Hello, Roster

LONGEST_HEARTBEAT_MS = 10_000


class Rules(Struct, frozen=True):
    lease_ms: int = 600_000
    shared_files: bool = False

    @property
    def heartbeat_ms(self) -> int:
        return min(LONGEST_HEARTBEAT_MS, self.lease_ms // 8)


class Heard(Struct, frozen=True):
    session: int
    message: messages.ToManager


class Submitted(Struct, frozen=True):
    cluster: Cluster


class Commanded(Struct, frozen=True):
    """A user's action. A retry brings the failed jobs, which have left memory."""

    cluster: Cluster
    action: Action
    procs: RangeSet
    failed: tuple[JobRecord, ...] = ()
    changes: Changes | None = None


class Expelled(Struct, frozen=True):
    """The session's token was revoked. The node's jobs wait out its lease."""

    session: int


class Forgotten(Struct, frozen=True):
    """An admin frees the name of a node that has no open attempts."""

    name: str


class Ticked(Struct, frozen=True):
    wall_s: float  # For dates in ads and policies that read the clock, and nothing else.


Event = Hello | Heard | Submitted | Commanded | Rules | Expelled | Forgotten | Ticked


class Manager:
    def __init__(self, rules: Rules, recovered: Recovered, rng: Random, now_ms: int) -> None:
        self.rules = rules
        self._effects: list[Effect] = []
        self._wall_s = 0.0
        emit = self._effects.append
        self.backlog = Backlog()
        self.jobs = Jobs(self.backlog, emit)
        self.roster = Roster(emit, rng)
        self._assignments = Assignments(
            self.jobs, self.backlog, self.roster, emit, recovered.next_serial
        )
        self._dispatcher = Dispatcher(self.backlog, self.roster, self._assignments)
        self._dispatcher.shared_files = rules.shared_files
        for record in recovered.nodes:
            self.roster.restore(record, now_ms)
        for stored in recovered.clusters:
            cluster = Cluster.restore(stored)
            self.jobs.adopt(cluster)
            for job in stored.jobs:
                if job.placement:
                    self._assignments.restore(cluster, job.proc, job.placement, now_ms)

    def step(self, event: Event, now_ms: int) -> list[Effect]:
        match event:
            case Heard(session, message):
                if node := self._speaker(session, message, now_ms):
                    self._hear(node, message, now_ms)
            case Ticked(wall_s):
                self._wall_s = wall_s
                self._tick(now_ms)
            case Hello():
                self.roster.greet(event)
            case Submitted(cluster):
                self.jobs.submit(cluster)
            case Commanded(cluster, action, procs, failed, changes):
                placements = self.jobs.control(cluster, action, procs, failed, changes)
                self._assignments.stop(placements, now_ms)
            case Rules():
                self.rules, self._dispatcher.shared_files = event, event.shared_files
                for node in self.roster.sessions.values():
                    node.unpair()
                    self.roster.changed[node] = None
            case Expelled(session) if session in self.roster.sessions:
                self.roster.hang_up(self.roster.sessions[session])
            case Forgotten(name) if not self.roster.nodes[name].attempts:
                self.roster.forget(self.roster.nodes[name])
        effects = self._effects.copy()
        self._effects.clear()
        return effects

    def wake_at_ms(self) -> int | None:
        return self.roster.wake_at_ms()

    def _speaker(self, session: int, message: messages.ToManager, now_ms: int) -> NodeView | None:
        if session not in self.roster.pending:
            return self.roster.sessions.get(session)
        if not (isinstance(message, messages.Heartbeat) and message.holdings and message.profile):
            return None
        if node := self.roster.confirm(session):
            self._effects.append(Log(f"node {node.name} has registered"))
            self._assignments.reconcile(node, message.holdings, now_ms, int(self._wall_s))
        return node

    def _hear(self, node: NodeView, message: messages.ToManager, now_ms: int) -> None:
        node.heard_ms = now_ms
        match message:
            case messages.Report():
                self._assignments.hear(node, message, now_ms, int(self._wall_s))
            case messages.Volunteer() | messages.Decline():
                self._dispatcher.hear(node, message, now_ms)
            case messages.Heartbeat(sent_ms, version, profile):
                if profile and version > node.version:
                    node.describe(version, profile)
                    self.backlog.nodes_read(reachable(node.ad))
                    self.roster.changed[node] = None
                lease_ms = self.roster.renew(node, self.rules.lease_ms, now_ms)
                renewal = messages.Renewal(sent_ms, node.version, lease_ms, self.rules.heartbeat_ms)
                self.roster.send(node, renewal)
            case messages.Goodbye():
                # All that it took has been reported, so what is still open never arrived.
                self._assignments.close_all(node, Outcome.RETURNED)
                self.roster.send(node, messages.Farewell())
                self.roster.hang_up(node)
                self._effects.append(Log(f"node {node.name} has left"))

    def _tick(self, now_ms: int) -> None:
        for node in self.roster.due(now_ms):
            if now_ms >= node.expires_ms:
                self._expire(node)
            else:
                self._attend(node, now_ms)
        while self.backlog.retired:
            shape = self.backlog.retired.pop()
            for node in self.roster.sessions.values():
                node.pairings.pop(shape, None)
        self._dispatcher.run(now_ms, self._wall_s)

    def _expire(self, node: NodeView) -> None:
        if node.session is not None or node.attempts:
            self._effects.append(Log(f"node {node.name} is lost, with {len(node.attempts)} jobs"))
        # Or a delayed assignment could start beside its successor, under the next lease.
        self.roster.hang_up(node)
        self._assignments.close_all(node, Outcome.LOST, "its node stopped answering")

    def _attend(self, node: NodeView, now_ms: int) -> None:
        if node.repeat.is_due(now_ms):
            self._assignments.repeat(node, now_ms)
        self.roster.changed[node] = None  # Dispatching sets the alarms of offers and parked pairs.
        for at_ms in (node.expires_ms, node.repeat.due_ms or 0, node.answer_due_ms):
            if at_ms > now_ms:
                self.roster.set_alarm(node, at_ms)
