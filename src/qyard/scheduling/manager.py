"""qm's core: events in, effects out. It has no socket, clock or randomness of its own.

A shell steps it with a batch of events and then with `Ticked`, which dispatches.
"""

from random import Random

from msgspec import Struct

from qyard.model import messages
from qyard.model.changes import Changes
from qyard.model.guest_leases import heartbeat_interval_ms
from qyard.model.history import Cause
from qyard.model.orders import FOREVER_MS
from qyard.model.pilot_terms import LIGHT_CUT_OFF
from qyard.model.progress import Course
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, Recovered
from qyard.model.states import Action, Outcome, State
from qyard.scheduling.accounts import Accounts
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.charges import Charges
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.dispatch import Dispatcher
from qyard.scheduling.effects import Effect, Log
from qyard.scheduling.health import Health
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.matcher import Matcher
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.policies import Policies
from qyard.scheduling.quotas import Quotas
from qyard.scheduling.roster import Hello, Roster
from qyard.scheduling.rules import Present, Rules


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
    cause: Cause | None = None  # The user's own words.


class Delivered(Struct, frozen=True):
    cluster: Cluster
    proc: int


class Conducted(Struct, frozen=True):
    """A workflow has gone on."""

    cluster: Cluster
    course: Course
    target: State | None = None


class Expelled(Struct, frozen=True):
    """The session's token was revoked. The node's jobs wait out its lease."""

    session: int


class Forgotten(Struct, frozen=True):
    """An admin frees the name of a node that has no open attempts, or vouches that they ended."""

    name: str
    is_lost: bool = False


class Reaped(Struct, frozen=True):
    """A batch system vouches that every process of this pilot is gone."""

    name: str


class Drained(Struct, frozen=True):
    """An admin stops new jobs going to a node, or lets them go there again."""

    name: str
    drained: bool
    now: bool = False  # Also preempt those that it has.


class Evicted(Struct, frozen=True):
    """The upstream wants a guest stopped, or given back if it has not started."""

    cluster: Cluster
    even_running: bool


class Located(Struct, frozen=True):
    """The pool is a site, and its nodes are to say so."""

    sites: tuple[str, ...]


class Leased(Struct, frozen=True):
    """The pool is a site, and its nodes are to know how long guests may run."""

    until_ms: tuple[int, ...]
    is_urgent: bool  # It cannot wait for their next heartbeats.


class Ticked(Struct, frozen=True):
    wall_s: float  # For dates in ads and policies that read the clock, and nothing else.


Event = (
    Hello
    | Heard
    | Submitted
    | Commanded
    | Delivered
    | Conducted
    | Rules
    | Expelled
    | Forgotten
    | Reaped
    | Drained
    | Evicted
    | Located
    | Leased
    | Ticked
)


class Manager:
    def __init__(
        self,
        rules: Rules,
        recovered: Recovered,
        rng: Random,
        now_ms: int,
        secrets: Random | None = None,
    ) -> None:
        self.present = present = Present(rules, now_ms)
        self._effects: list[Effect] = []
        emit = self._effects.append
        self.accounts = Accounts(present, emit, recovered.usage)
        self.backlog = Backlog(present, self.accounts)
        self.quotas = Quotas(present, self.backlog.changed)
        self.jobs = Jobs(present, self.backlog, emit)
        self.roster = roster = Roster(emit, rng)
        self.matcher = Matcher(present, self.backlog, roster, self.accounts, self.quotas)
        self.charges = Charges(present, self.accounts, self.quotas)
        self._health = Health(roster, self.matcher, self.quotas, emit)
        self._assignments = Assignments(
            self.jobs,
            self.backlog,
            roster,
            self.charges,
            self._health,
            emit,
            recovered.next_serial,
            secrets or rng,
        )
        self._dispatcher = Dispatcher(
            self.backlog, roster, self.matcher, self.quotas, self._assignments
        )
        self.gangs = self._dispatcher.gangs
        self.policies = Policies(present, self.jobs, self._assignments, roster, self.accounts)
        for record in recovered.nodes:
            roster.restore(record, now_ms)
        known = {
            stored.record.cluster: Cluster.restore(stored)
            for stored in (*recovered.clusters, *recovered.ended)
        }
        for stored in recovered.clusters:
            cluster = known[stored.record.cluster]
            after = cluster.record.submission.after
            cluster.parents = {one.cluster: known[one.cluster] for one in after}
            self.jobs.adopt(cluster)
            self._assignments.restore(cluster)

    @property
    def rules(self) -> Rules:
        return self.present.rules

    @property
    def is_stirred(self) -> bool:
        """Whether something has been heard that the next tick will act on."""
        return bool(self.roster.changed or self.backlog.changed or self.jobs.docket.by_owner)

    def step(self, event: Event, now_ms: int) -> list[Effect]:
        self.present.wall_s += (now_ms - self.present.now_ms) / 1000  # The last tick may be old.
        self.present.now_ms = now_ms
        match event:
            case Heard(session, message):
                if node := self._speaker(session, message):
                    self._hear(node, message, now_ms)
            case Ticked(wall_s):
                self.present.wall_s = wall_s
                self._tick(now_ms)
            case Hello():
                self.roster.greet(event)
            case Submitted(cluster):
                self.jobs.submit(cluster)
            case Commanded():
                self._obey(event)
            case Delivered(cluster, proc):
                self.jobs.note_delivery(cluster, proc)
            case Conducted(cluster, course, target):
                self.jobs.conduct(cluster, course, target)
            case Rules():
                self._configure(event)
            case Drained():
                self._drain(event)
            case Evicted(cluster, True):
                self._assignments.stop(self.jobs.preempt(cluster, 0))
            case Evicted(cluster, False):
                self._assignments.recall(filter(None, [cluster.jobs[0].placement]))
            case Located(sites):
                self.present.sites = sites
                self._tell_all_nodes()
            case Leased(until_ms, is_urgent):
                self.present.guests_until_ms = until_ms
                if is_urgent:
                    self._tell_all_nodes()
            case Expelled(session) if session in self.roster.sessions:
                self.roster.hang_up(self.roster.sessions[session])
            case Reaped(name) if name in self.roster.nodes:
                self._expire(self.roster.nodes[name])
            case Forgotten(name, True):
                self._expire(self.roster.nodes[name])
                self.roster.forget(self.roster.nodes[name])
            case Forgotten(name) if not self.roster.nodes[name].attempts:
                self.roster.forget(self.roster.nodes[name])
        effects = self._effects.copy()
        self._effects.clear()
        return effects

    def wake_at_ms(self) -> int | None:
        if self.roster.changed:  # The last pass left something for the next.
            return self.present.now_ms + 1
        alarm_ms = self.roster.wake_at_ms()
        times = [self.backlog.wake_at_ms, self._health.wake_at_ms, self.gangs.rests.wake_at_ms]
        times += self.matcher.resting.values()
        at_ms = min(FOREVER_MS if alarm_ms is None else alarm_ms, self.policies.wake_at_ms, *times)
        return None if at_ms == FOREVER_MS else at_ms

    def _obey(self, command: Commanded) -> None:
        cluster, action, procs = command.cluster, command.action, command.procs
        if action is Action.EDIT:
            self._assignments.recall(self.jobs.edit(cluster, procs, command.changes or Changes()))
        elif action in (Action.SUSPEND, Action.RESUME):
            self._assignments.turn(self.jobs.turn(cluster, procs, action is Action.SUSPEND))
        else:
            stopped = self.jobs.control(
                cluster, action, procs, command.failed, command.changes, command.cause
            )
            self._assignments.stop(stopped)

    def _configure(self, rules: Rules) -> None:
        before, self.present.rules = self.present.rules, rules
        if before.other_groups_of or rules.other_groups_of:
            self.backlog.line_up_again()
        self.accounts.configure()
        nodes = self.roster.nodes.values()
        self.charges.recount(opened for node in nodes for opened in node.attempts.values())
        for node in self.roster.sessions.values():
            node.unpair()
            self.roster.changed[node] = None

    def _drain(self, order: Drained) -> None:
        node = self.roster.nodes[order.name]
        self.roster.drain(node, order.drained)
        if not order.drained:
            self._health.restore(node)
        elif order.now:
            self._assignments.preempt(node.occupants())
        else:
            self._assignments.revoke(node, node.unstarted.values())

    def _speaker(self, session: int, message: messages.ToManager) -> NodeView | None:
        if session not in self.roster.pending:
            return self.roster.sessions.get(session)
        if not (isinstance(message, messages.Heartbeat) and message.holdings and message.profile):
            return None
        if node := self.roster.confirm(session):
            self._effects.append(Log(f"node {node.name} has registered", node.name, "registered"))
            self._assignments.reconcile(node, message.holdings)
        return node

    def _hear(self, node: NodeView, message: messages.ToManager, now_ms: int) -> None:
        node.heard_ms = now_ms
        match message:
            case messages.Report():
                self._assignments.hear(node, message)
            case messages.Volunteer() | messages.Decline():
                self._dispatcher.offers.hear(node, message)
            case messages.Heartbeat(sent_ms, version, profile):
                if profile and version > node.version:
                    self.backlog.nodes_read(node.describe(version, profile))
                    self.roster.note_kind(node, is_pilot=profile.is_pilot)
                    self.charges.reprice(node)
                    self.roster.changed[node] = None
                if sent_ms > node.beat_ms:
                    node.beat_ms, node.beat_heard_ms = sent_ms, now_ms
                    if node.measure(message.readings):
                        self.roster.changed[node] = None
                    self._assignments.hear_pauses(node, message.pauses)
                length_ms, _ = self._terms_of_lease(node)
                self._send_renewal(node, sent_ms, self.roster.renew(node, length_ms, now_ms))
            case messages.Usage(uses):
                node.note_uses(uses)
                for opened in filter(None, (node.attempts.get(use.serial) for use in uses)):
                    if opened.lane.cluster.reads_usage:
                        self.jobs.docket.add(opened.lane.cluster, RangeSet.of([opened.proc]))
            case messages.Goodbye():
                # All that it took has been reported, so what is still open never arrived.
                self._assignments.close_all(node, Outcome.RETURNED)
                self.roster.send(node, messages.Farewell())
                self.roster.hang_up(node)
                self._effects.append(Log(f"node {node.name} has left", node.name, "left"))

    def _terms_of_lease(self, node: NodeView) -> tuple[int, int]:
        return self.rules.terms_of_lease(is_pilot=node.record.is_pilot, is_site=node.is_site)

    def _send_renewal(self, node: NodeView, sent_ms: int, lease_ms: int | None) -> None:
        _, interval_ms = self._terms_of_lease(node)
        left_ms = tuple(
            max(0, min(end, FOREVER_MS) - node.beat_heard_ms)
            for end in self.present.guests_until_ms
        )
        interval_ms = heartbeat_interval_ms(left_ms, interval_ms)
        terms = (node.version, lease_ms, interval_ms, self.present.sites, left_ms)
        self.roster.send(node, messages.Renewal(sent_ms, *terms))

    def _tell_all_nodes(self) -> None:
        for node in self.roster.sessions.values():
            self._send_renewal(node, node.beat_ms, 0)  # It adds nothing to the lease.

    def _tick(self, now_ms: int) -> None:
        self._assignments.backdate()
        for node in self.roster.due(now_ms):
            if now_ms >= node.expires_ms:
                self._expire(node)
            else:
                self._attend(node, now_ms)
        while self.backlog.shapes.retired:
            shape = self.backlog.shapes.retired.pop()
            for node in self.roster.sessions.values():
                node.pairings.pop(shape, None)
                if node.recalls:
                    del node.recalls[shape, True], node.recalls[shape, False]
        self._health.review()
        self._assignments.settle_doubts()
        self.jobs.end_waits()
        while self.policies.enforce():
            self.jobs.end_waits()
        self.accounts.tick()
        self._dispatcher.run()

    def _expire(self, node: NodeView) -> None:
        if node.session is not None or node.attempts:
            text = f"node {node.name} is lost, with {len(node.attempts)} jobs"
            self._effects.append(Log(text, node.name, "lost"))
        # Or a delayed assignment could start beside its successor, under the next lease.
        self.roster.hang_up(node)
        if node.record.is_pilot:
            self._assignments.close_all(node, Outcome.EVICTED, "its pilot vanished", LIGHT_CUT_OFF)
            self.roster.forget(node)
        else:
            self._assignments.close_all(
                node, Outcome.LOST, f"its {'site' if node.is_site else 'node'} stopped answering"
            )

    def _attend(self, node: NodeView, now_ms: int) -> None:
        if node.repeat.is_due(now_ms):
            self._assignments.repeat(node)
        if node.is_site:
            self._dispatcher.postings.take_back(node)
        self.roster.changed[node] = None  # Dispatching sets the alarms of offers and parked pairs.
        for at_ms in (node.expires_ms, node.repeat.due_ms or 0, node.answer_due_ms):
            if at_ms > now_ms:
                self.roster.set_alarm(node, at_ms)
