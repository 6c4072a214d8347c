"""The attempts that are open on nodes: making them, repeating what had no answer, closing them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random

from msgspec.structs import replace

from qyard.model import messages, resources
from qyard.model.attempts import Member, Result
from qyard.model.gangs import is_ending, open_members
from qyard.model.records import Gang, Placement, Record, SerialRecord
from qyard.model.states import Outcome, State
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.charges import Charges
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.envelopes import assigns, batches
from qyard.scheduling.fitting import with_gpus
from qyard.scheduling.health import Health
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.lineup import Lane
from qyard.scheduling.locality import nearest
from qyard.scheduling.matcher import without
from qyard.scheduling.members import Members
from qyard.scheduling.node_view import NodeView, OpenAttempt, Pairing, Stance, one_copy
from qyard.scheduling.roster import Roster

ANSWER_WITHIN_MS = 80
SITE_ANSWERS_WITHIN_MS = 500
REVOKE_AFTER_MS = 1_000
PAUSE_AFTER_RETURN_MS = 1_000  # So that another than the same site gets the job.
PAUSE_AFTER_REFUSAL_MS = 200
TURNS_PER_MESSAGE = 60
# At a time. A node that is only slow would be buried under its own backlog.
MOST_REPEATED = 4 * messages.ATTEMPTS_PER_MESSAGE


class Assignments:
    def __init__(
        self,
        jobs: Jobs,
        backlog: Backlog,
        roster: Roster,
        charges: Charges,
        health: Health,
        save: Callable[[Record], None],
        next_serial: int,
        secrets: Random,
    ) -> None:
        self._jobs, self._backlog, self._roster, self._save = jobs, backlog, roster, save
        self._charges, self._health, self._present = charges, health, charges.present
        self._next_serial, self._secrets = next_serial, secrets
        self._members = Members(jobs, roster, save)
        self._unsent: dict[NodeView, list[OpenAttempt]] = {}
        self._restored: dict[int, list[OpenAttempt]] = {}  # By the date of their start.

    def assign(
        self, node: NodeView, lane: Lane, pairing: Pairing, count: int, *, ahead: bool
    ) -> None:
        """Opens attempts, which `flush` then sends."""
        unsent = self._unsent.setdefault(node, [])
        for opened in unsent if ahead else ():
            if opened.lane is lane:  # Or it would be refused, were its datagram overtaken.
                opened.ahead = True
        for proc in self._backlog.take(lane, count, nearest(node.cached, lane, count)):
            takes = pairing.takes if node.is_site else resources.claim(pairing.takes, node.free)
            placement = self._placement(node, lane, proc, pairing, takes)
            self._jobs.place(lane.cluster, proc, placement)
            opened = self._open(node, lane, proc, placement, takes)
            opened.ahead = ahead
            opened.rank, opened.rank_until_ms = pairing.node_rank, pairing.judged_until_ms
            self._charges.open(opened, pairing.rate, pairing.draws)
            unsent.append(opened)

    def assign_gang(self, lane: Lane, seats: Sequence[tuple[NodeView, Pairing]]) -> None:
        """Opens an attempt for each member. One record holds them all."""
        (proc,) = self._backlog.take(lane, 1)
        free, members = {node: dict(node.free) for node, _ in seats}, []
        for node, pairing in seats:
            resources.take(free[node], takes := resources.claim(pairing.takes, free[node]))
            members.append(self._placement(node, lane, proc, pairing, takes))
        gang = Gang(self._secrets.randbytes(32).hex(), tuple(members), (None,) * len(members))
        self._jobs.place(lane.cluster, proc, placement := replace(members[0], gang=gang))
        for (node, opened, _), (_, pairing) in zip(
            self._open_all(lane, proc, placement), seats, strict=True
        ):
            opened.rank, opened.rank_until_ms = pairing.node_rank, pairing.judged_until_ms
            self._charges.open(opened, pairing.rate, pairing.draws)
            self._unsent.setdefault(node, []).append(opened)
        self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._save(SerialRecord(self._next_serial))
        for node, made in self._unsent.items():
            self._send(node, made)
        self._unsent.clear()

    def restore(self, cluster: Cluster) -> None:
        lane, is_uniform = None, len(cluster.parts) == 1 and not cluster.edits
        for proc, job in cluster.jobs.items():
            if (placement := job.placement) is None:
                continue
            if lane is None or not is_uniform:
                lane = self._backlog.lane_for(cluster, proc)
            for node, opened, one in self._open_all(lane, proc, placement):
                self._charges.reopen(opened)
                if placement.started_at:
                    node.start(one.serial)
                    self._charges.start(opened)
                    node.has_worked = True
                    self._restored.setdefault(placement.started_at, []).append(opened)
                if is_ending(placement):
                    node.stopping.add(one.serial)
                if one.turn:
                    node.turning[one.serial] = one.turn

    def backdate(self) -> None:
        """Once the date is known: time limits did not start again with the manager."""
        while self._restored:
            started_at, attempts = self._restored.popitem()
            sent_ms = attempts[0].sent_ms - int(max(0, self._present.wall_s - started_at) * 1000)
            for opened in attempts:
                opened.sent_ms = sent_ms

    def stop(self, placements: Iterable[Placement]) -> None:
        for node, chosen in self._by_node(placements):
            serials = [placement.serial for placement in chosen]
            node.stopping.update(serials)
            self._send_stops(node, serials)
            self._await_answer(node)

    def preempt(self, victims: Iterable[OpenAttempt]) -> None:
        stopped = (self._jobs.preempt(one.lane.cluster, one.proc) for one in victims)
        self.stop([placement for placements in stopped for placement in placements])

    def turn(self, placements: Iterable[Placement]) -> None:
        for node, chosen in self._by_node(placements):
            node.turning |= {one.serial: one.turn for one in chosen if one.turn}
            self._send_turns(node)
            self._await_answer(node)

    def revoke(self, node: NodeView, attempts: Iterable[OpenAttempt]) -> None:
        """Asks once. If that is lost, they start, or `repeat` finds them stuck."""
        fresh = [opened for opened in attempts if not opened.revoked]
        for opened in fresh:
            opened.revoked = True
        self._tell(node, messages.Revoke, [opened.serial for opened in fresh])

    def recall(self, placements: Iterable[Placement]) -> None:
        for node, chosen in self._by_node(placements):
            self.revoke(node, filter(None, (node.unstarted.get(one.serial) for one in chosen)))

    def reconcile(self, node: NodeView, holdings: messages.Holdings) -> None:
        """Compares what a node holds as it registers with what was assigned to it."""
        node.incarnation = holdings.incarnation
        held = set(holdings.serials)
        node.uncommitted = {}
        for serial, opened in sorted(node.attempts.items()):
            if serial in held:
                continue
            if opened.incarnation == holdings.incarnation:
                node.uncommitted[serial] = opened  # It never arrived: send it again as it was.
            else:
                self.close(node, Result(serial, Outcome.LOST, message="its node was restarted"))
        self._tell(node, messages.Stop, sorted(held - node.attempts.keys()))
        self.hear(node, messages.Report(started=holdings.started))
        self._await_answer(node)

    def hear(self, node: NodeView, report: messages.Report) -> None:
        node.repeat.tries = 0
        for serial in (*report.committed, *report.started, *report.vacated):
            node.commit(serial)
        for serial in (*report.started, *report.vacated):
            self._start(node, serial)
        for serial in report.vacated:
            if opened := node.attempts.get(serial):
                node.vacate(opened)
                self._roster.changed[node] = None
        self._tell(
            node,
            messages.Stop,
            [s for s in (*report.committed, *report.started) if s not in node.attempts],
        )
        self._tell(node, messages.Ack, [r.serial for r in report.results if self._accept(node, r)])

    def hear_pauses(self, node: NodeView, pauses: Iterable[messages.Pause]) -> None:
        gangs: dict[int, OpenAttempt] = {}
        for pause in pauses:
            if opened := node.attempts.get(pause.serial):
                node.commit(pause.serial)
                self._start(node, pause.serial)
                if member := opened.member:
                    opened.pause, gangs[member.gang] = pause, opened
                else:
                    self._jobs.note_pause(opened.lane.cluster, opened.proc, pause.suspended)
                if node.turning.get(pause.serial, 0) <= pause.turn:
                    node.turning.pop(pause.serial, None)
        for opened in gangs.values():
            self.turn(self._members.pause(opened))

    def settle_doubts(self) -> None:
        settled, self._health.settled = self._health.settled, []
        closed: dict[NodeView, list[int]] = {}
        for node, opened, excused in settled:
            if opened.doubted and opened.serial in node.attempts:
                self.close(node, opened.doubted, excused=excused)
                closed.setdefault(node, []).append(opened.serial)
        for node, serials in closed.items():
            self._tell(node, messages.Ack, serials)
            if node.set_aside:
                self.revoke(node, node.unstarted.values())

    def close(self, node: NodeView, result: Result, *, excused: bool = False) -> None:
        opened = node.close(result.serial)
        result = opened.doubted or result
        if not excused:
            self._learn(node, opened.lane, result)
        node.has_worked |= bool(result.started_at)
        self._charges.close(opened, result)
        if opened.member:
            self.stop(self._members.finish(opened, result, int(self._present.wall_s)))
        else:
            self._jobs.finish(opened.lane.cluster, opened.proc, result, excused=excused)
        self._roster.changed[node] = None

    def close_all(
        self, node: NodeView, outcome: Outcome, message: str = "", cut_off: int = 0
    ) -> None:
        for serial in list(node.attempts):
            self.close(node, Result(serial, outcome, message=message, cut_off=cut_off))

    def repeat(self, node: NodeView) -> None:
        now_ms = self._present.now_ms
        if not (node.uncommitted or node.unstarted or node.stopping or node.turning):
            node.repeat.reset()
            return
        node.repeat.again(now_ms)
        within_ms = SITE_ANSWERS_WITHIN_MS if node.is_site else ANSWER_WITHIN_MS
        within_ms += self._present.lag_ms
        unanswered = [
            opened
            for serial, opened in node.uncommitted.items()
            if now_ms - opened.sent_ms >= within_ms and serial not in node.stopping
        ]
        del unanswered[MOST_REPEATED:]
        for opened in unanswered:
            node.templates.pop(opened.lane.template.id, None)  # The node may have dropped it.
        self._send(node, unanswered)
        self._send_turns(node)
        self._send_stops(node, sorted(node.stopping))
        waiting = {s: opened for s, opened in node.unstarted.items() if s not in node.uncommitted}
        if node.is_site:  # `Postings` decides when they have waited long enough.
            late = {s: one for s, one in waiting.items() if now_ms - one.sent_ms >= REVOKE_AFTER_MS}
            self._tell(node, messages.Revoke, [s for s, one in late.items() if one.revoked])
            self._tell(node, messages.Inquire, [s for s, one in late.items() if not one.revoked])
        elif any(now_ms - opened.sent_ms >= REVOKE_AFTER_MS for opened in waiting.values()):
            # They are stuck behind a job that is not short after all, or their start was not heard.
            self._tell(node, messages.Revoke, list(waiting))
            for opened in waiting.values():
                opened.lane.cluster.pace.forget()

    def _placement(
        self, node: NodeView, lane: Lane, proc: int, pairing: Pairing, takes: dict[str, int]
    ) -> Placement:
        claim = None if takes == lane.cluster.locate(proc)[0].job.requests else takes
        placement = Placement(self._next_serial, node.name, node.incarnation, claim=claim)
        self._next_serial += 1
        if (job := lane.template.job).references and not node.is_site:
            matched = with_gpus(pairing.matched, job, resources.gpus_in(takes))
            return replace(placement, matched=matched)
        return placement

    def _open_all(
        self, lane: Lane, proc: int, placement: Placement
    ) -> Iterator[tuple[NodeView, OpenAttempt, Placement]]:
        gang, first = placement.gang, placement.serial
        hosts = tuple(one.node for one in gang.members) if gang else ()
        for one in open_members(placement):
            node = self._roster.nodes[one.node]
            takes = one.claim or lane.cluster.locate(proc)[0].job.requests
            opened = self._open(node, lane, proc, one, takes)
            if gang:
                opened.member = Member(first, one.serial - first, hosts, gang.secret)
            yield node, opened, one

    def _open(
        self, node: NodeView, lane: Lane, proc: int, placement: Placement, takes: dict[str, int]
    ) -> OpenAttempt:
        present = self._present
        claim = {"cpus": takes["cpus"]} if node.is_site else without(takes, present.rules.resources)
        if lane.template.job.transfer:
            part, index = lane.cluster.locate(proc)
            node.cached.note(lane.template.owner, part.inputs_of(index))
        opened = OpenAttempt(
            placement.serial, proc, lane, placement.incarnation, present.now_ms, takes, claim
        )
        node.open(opened)
        return opened

    def _start(self, node: NodeView, serial: int) -> None:
        if opened := node.start(serial):
            node.has_worked = True
            self._charges.start(opened)
            if node.is_site:
                node.recalls.pop((opened.lane.shape.id, True), None)
                node.recalls.pop((opened.lane.shape.id, False), None)
                self._roster.changed[node] = None
            wall_s = one_copy(int(self._present.wall_s))
            if opened.member:
                self._members.start(opened, wall_s)
            else:
                self._jobs.start(opened.lane.cluster, opened.proc, wall_s)

    def _accept(self, node: NodeView, result: Result) -> bool:
        """Whether the result is now recorded, and can be acknowledged."""
        if (opened := node.attempts.get(result.serial)) is None:
            return True
        if result.serial in node.stopping or opened.member:
            self.close(node, result)
        elif opened.doubted:
            return False
        elif self._health.excuses(node, opened, result):
            self.close(node, result, excused=True)
        elif self._health.doubts(node, opened, result):
            opened.doubted = result
            node.commit(result.serial)
            self._start(node, result.serial)
            node.vacate(opened)
            self._roster.changed[node] = None
            return False
        else:
            self.close(node, result)
        return True

    def _learn(self, node: NodeView, lane: Lane, result: Result) -> None:
        is_back = node.is_site and result.outcome is Outcome.RETURNED
        if is_back or result.outcome is Outcome.REFUSED:
            if pairing := node.pairings.get(lane.shape.id):
                pairing.stance = Stance.PARKED
                pause_ms = PAUSE_AFTER_RETURN_MS if node.is_site else PAUSE_AFTER_REFUSAL_MS
                pairing.until_ms = self._present.now_ms + pause_ms
                self._roster.set_alarm(node, pairing.until_ms)
        elif result.outcome <= Outcome.CANNOT_START:
            lane.cluster.pace.learn(result.wall_ms + 1)

    def _send(self, node: NodeView, opened: Sequence[OpenAttempt]) -> None:
        for assign in assigns(node, opened, self._present.rules):
            self._roster.send(node, assign)
        self._await_answer(node)

    def _send_stops(self, node: NodeView, serials: Iterable[int]) -> None:
        by_fate: dict[State | None, list[int]] = {}
        for serial in serials:
            opened = node.attempts.get(serial)
            job = opened.lane.cluster.jobs[opened.proc] if opened else None
            by_fate.setdefault(job.state if job else None, []).append(serial)
        for fate, chosen in by_fate.items():
            for batch in batches(chosen, messages.SERIALS_PER_MESSAGE):
                self._roster.send(node, messages.Stop(tuple(batch), fate))

    def _send_turns(self, node: NodeView) -> None:
        for batch in batches(list(node.turning.items()), TURNS_PER_MESSAGE):
            self._roster.send(node, messages.Suspend(tuple(batch)))

    def _tell(
        self,
        node: NodeView,
        kind: type[messages.Stop | messages.Revoke | messages.Ack | messages.Inquire],
        serials: Sequence[int],
    ) -> None:
        for batch in batches(serials, messages.SERIALS_PER_MESSAGE):
            self._roster.send(node, kind(tuple(batch)))

    def _await_answer(self, node: NodeView) -> None:
        if node.session is not None:
            node.repeat.start(self._present.now_ms)
            self._roster.set_alarm(node, node.repeat.due_ms or self._present.now_ms)

    def _by_node(
        self, placements: Iterable[Placement]
    ) -> Iterable[tuple[NodeView, list[Placement]]]:
        by_node: dict[NodeView, list[Placement]] = {}
        for placement in placements:
            for one in open_members(placement):
                by_node.setdefault(self._roster.nodes[one.node], []).append(one)
        return by_node.items()
