"""The attempts that are open on nodes: making them, repeating what had no answer, closing them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from qyard.model import messages
from qyard.model.attempts import Attempt, Result
from qyard.model.records import Placement, Record, SerialRecord
from qyard.model.states import Outcome
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.jobs import Jobs
from qyard.scheduling.lineup import Lane
from qyard.scheduling.node_view import NodeView, OpenAttempt, Stance
from qyard.scheduling.roster import Roster

ANSWER_WITHIN_MS = 80
REVOKE_AFTER_MS = 1_000
PAUSE_AFTER_REFUSAL_MS = 200

_T = TypeVar("_T")


class Assignments:
    def __init__(
        self,
        jobs: Jobs,
        backlog: Backlog,
        roster: Roster,
        save: Callable[[Record], None],
        next_serial: int,
    ) -> None:
        self._jobs, self._backlog, self._roster, self._save = jobs, backlog, roster, save
        self._next_serial = next_serial

    def assign(self, node: NodeView, lane: Lane, count: int, now_ms: int, *, ahead: bool) -> None:
        made = []
        for proc in self._backlog.take(lane, count):
            placement = Placement(self._next_serial, node.name, node.incarnation)
            self._next_serial += 1
            self._jobs.place(lane.cluster, proc, placement)
            made.append(self._open(node, lane, proc, placement, now_ms, ahead))
        self._save(SerialRecord(self._next_serial))
        self._send(node, made, now_ms)

    def restore(self, cluster: Cluster, proc: int, placement: Placement, now_ms: int) -> None:
        node = self._roster.nodes[placement.node]
        self._open(node, self._backlog.lane_for(cluster, proc), proc, placement, now_ms, False)
        if placement.started_at:
            del node.unstarted[placement.serial]
        if placement.stopping:
            node.stopping.add(placement.serial)

    def stop(self, placements: Iterable[Placement], now_ms: int) -> None:
        by_node: dict[str, list[int]] = {}
        for placement in placements:
            by_node.setdefault(placement.node, []).append(placement.serial)
        for name, serials in by_node.items():
            node = self._roster.nodes[name]
            node.stopping.update(serials)
            self._tell(node, messages.Stop, serials)
            self._await_answer(node, now_ms)

    def reconcile(
        self, node: NodeView, holdings: messages.Holdings, now_ms: int, wall_s: int
    ) -> None:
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
        self.hear(node, messages.Report(started=holdings.started), now_ms, wall_s)
        self._await_answer(node, now_ms)

    def hear(self, node: NodeView, report: messages.Report, now_ms: int, wall_s: int) -> None:
        node.repeat.tries = 0
        for serial in (*report.committed, *report.started, *report.vacated):
            node.commit(serial)
        for serial in (*report.started, *report.vacated):
            if opened := node.unstarted.pop(serial, None):
                self._jobs.start(opened.lane.cluster, opened.attempt.proc, wall_s)
        for serial in report.vacated:
            if opened := node.attempts.get(serial):
                node.vacate(opened)
                self._roster.changed[node] = None
        self._tell(
            node,
            messages.Stop,
            [s for s in (*report.committed, *report.started) if s not in node.attempts],
        )
        for result in report.results:
            if opened := node.attempts.get(result.serial):
                self._learn(node, opened.lane, result, now_ms)
                self.close(node, result)
        self._tell(node, messages.Ack, [result.serial for result in report.results])

    def close(self, node: NodeView, result: Result) -> None:
        opened = node.close(result.serial)
        self._jobs.finish(opened.lane.cluster, opened.attempt.proc, result)
        self._roster.changed[node] = None

    def close_all(self, node: NodeView, outcome: Outcome, message: str = "") -> None:
        for serial in list(node.attempts):
            self.close(node, Result(serial, outcome, message=message))

    def repeat(self, node: NodeView, now_ms: int) -> None:
        if not (node.uncommitted or node.unstarted or node.stopping):
            node.repeat.reset()
            return
        node.repeat.again(now_ms)
        unanswered = [
            opened
            for serial, opened in node.uncommitted.items()
            if now_ms - opened.sent_ms >= ANSWER_WITHIN_MS and serial not in node.stopping
        ]
        for opened in unanswered:
            node.templates.pop(opened.attempt.template, None)  # The node may have dropped it.
        self._send(node, unanswered, now_ms)
        self._tell(node, messages.Stop, sorted(node.stopping))
        waiting = {s: opened for s, opened in node.unstarted.items() if s not in node.uncommitted}
        if any(now_ms - opened.sent_ms >= REVOKE_AFTER_MS for opened in waiting.values()):
            # They are stuck behind a job that is not short after all, or their start was not heard.
            self._tell(node, messages.Revoke, list(waiting))
            for opened in waiting.values():
                opened.lane.cluster.run_ms = None

    def _open(
        self, node: NodeView, lane: Lane, proc: int, placement: Placement, now_ms: int, ahead: bool
    ) -> OpenAttempt:
        part, index = lane.cluster.locate(proc)
        attempt = Attempt(placement.serial, lane.template.id, proc, ahead, *part.row(index))
        opened = OpenAttempt(attempt, lane, placement.incarnation, now_ms)
        node.open(opened)
        return opened

    def _learn(self, node: NodeView, lane: Lane, result: Result, now_ms: int) -> None:
        if result.outcome is Outcome.REFUSED:
            if pairing := node.pairings.get(lane.shape.id):
                pairing.stance, pairing.until_ms = Stance.PARKED, now_ms + PAUSE_AFTER_REFUSAL_MS
                self._roster.set_alarm(node, pairing.until_ms)
        elif result.outcome <= Outcome.CANNOT_START:
            # It rises at once and falls slowly: sending too few ahead costs less than too many.
            sample_ms, cluster = result.wall_ms + 1, lane.cluster
            cluster.run_ms = max(sample_ms, 0.8 * (cluster.run_ms or 0) + 0.2 * sample_ms)

    def _send(self, node: NodeView, opened: Sequence[OpenAttempt], now_ms: int) -> None:
        for batch in _batches(opened, messages.ATTEMPTS_PER_MESSAGE):
            templates = {
                one.attempt.template: one.lane.template
                for one in batch
                if one.attempt.template not in node.templates
            }
            attempts, floor = tuple(one.attempt for one in batch), next(iter(node.uncommitted))
            self._roster.send(node, messages.Assign(attempts, floor, tuple(templates.values())))
        self._await_answer(node, now_ms)

    def _tell(
        self,
        node: NodeView,
        kind: type[messages.Stop | messages.Revoke | messages.Ack],
        serials: Sequence[int],
    ) -> None:
        for batch in _batches(serials, messages.SERIALS_PER_MESSAGE):
            self._roster.send(node, kind(tuple(batch)))

    def _await_answer(self, node: NodeView, now_ms: int) -> None:
        if node.session is not None:
            node.repeat.start(now_ms)
            self._roster.set_alarm(node, node.repeat.due_ms or now_ms)


def _batches(entries: Sequence[_T], size: int) -> Iterator[Sequence[_T]]:
    return (entries[start : start + size] for start in range(0, len(entries), size))
