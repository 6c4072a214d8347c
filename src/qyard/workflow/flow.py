"""One workflow's state machine.

Its shell tells it what has happened, calls `advance`, and commits `course` with the changed rows
before it shows any step. What a node's job has come to is the pool's to remember, so after a
restart the shell looks at each queued node again.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Literal

from msgspec.structs import replace

from qyard.model.changes import Changes, merge
from qyard.model.progress import OVER, Course, Ending, NodeProgress, Phase, Stage, Standing
from qyard.model.workflow import NOT_SUBMITTED, Hook, Node
from qyard.workflow import verdicts
from qyard.workflow.board import AT_REST, Activity, Board
from qyard.workflow.graph import Graph

MOVES_PER_TURN = 500
MAX_WARNINGS, MAX_WARNING_CHARS = 10, 500

_NOOP = Ending(0, 1, 0, ((0, 1),))


class Flow:
    def __init__(
        self, cluster: int, graph: Graph, course: Course, rows: Mapping[int, NodeProgress]
    ) -> None:
        self.graph, self._course = graph, course
        self.board = Board(cluster, graph, rows)
        self.board.survey(is_halted=bool(course.halt))
        self.status_ticket, self._status_due_s = 0, 0.0  # A restart has it written once more.
        self._latest_s = float("inf")  # The date as last read. Before a restart it may be any.

    @property
    def course(self) -> Course:
        counts = self.board.counts
        return replace(self._course, counts={one: counts[one] for one in Standing if counts[one]})

    @property
    def wake_at_s(self) -> float | None:
        dates = [due_s for due_s, _ in self.board.deferred[:1]]
        return min(dates + [self._status_due_s] * self._wants_status(), default=None)

    def advance(self, now_s: float, *, may_submit: bool = True) -> bool:
        """Does what can be done. True if it has stopped short, and wants another turn."""
        board = self.board
        self._catch_up(now_s)
        while board.deferred and board.deferred[0][0] <= now_s:
            due_s, place = heapq.heappop(board.deferred)
            if (row := board.row(place)).due_s == due_s:
                board.put(replace(row, due_s=0))
        moves = 0
        while not (self._course.ticket or board.rewinding) and self._move():
            if (moves := moves + 1) == MOVES_PER_TURN:
                return True  # Before any step, since one with a higher priority may be to come.
        for phase in (Phase.POST, Phase.HOLD, Phase.PRE, *[Phase.SUBMIT] * may_submit):
            for place in board.throttles.due(phase, partial(self._wants, phase)):
                board.put(replace(board.rows[place], ticket=self._new_ticket()))
        if self._wants_status() and self._status_due_s <= now_s:
            self.status_ticket, board.has_news = self._new_ticket(), False
            self._status_due_s = now_s + self.graph.settings.status_every_s
        return False

    def settle(self, ticket: int, code: int, said: str, now_s: float) -> None:
        """Takes the result of a step. A late or repeated one changes nothing."""
        self._catch_up(now_s)
        if ticket and ticket == self._course.ticket:
            mishap = said or self._course.mishap
            stage = Stage.OVER if self._course.stage is Stage.END else Stage.NODES
            self._course = replace(self._course, stage=stage, ticket=0, mishap=mishap)
        if ticket and ticket == self.status_ticket:
            self.status_ticket = 0
            self._course = replace(self._course, mishap=said or self._course.mishap)
        if (place := self.board.tickets.get(ticket)) is None:
            return
        row, node = replace(self.board.rows[place], ticket=0), self.graph.nodes[max(place, ~place)]
        hook = hook_of(node, row.phase)
        if row.stop is not None:
            self._put_to_rest(row, row.stop)
        elif hook and hook.defer and code == hook.defer[0]:
            self.board.put(replace(row, due_s=now_s + hook.defer[1]))
        elif row.phase is Phase.HOLD:
            self.board.put(replace(row, phase=Phase.WAITING))
        elif row.phase is Phase.PRE:
            always_post = self.graph.settings.always_run_post
            self._follow(verdicts.after_pre(node, row, code, said, always_post))
        elif row.phase is Phase.POST:
            self._follow(verdicts.after_post(node, row, code, said))
        else:
            ending = Ending(NOT_SUBMITTED, problem=f"it could not be submitted: {said}")
            self._follow(verdicts.after_job(node, row, ending))

    def submitting(self, ticket: int) -> NodeProgress | None:
        """The node whose open submit step this is."""
        place = self.board.tickets.get(ticket)
        row = None if place is None else self.board.rows[place]
        return row if row and row.phase is Phase.SUBMIT else None

    def attach(self, row: NodeProgress, job: int, count: int) -> None:
        self.board.put(replace(row, phase=Phase.QUEUED, ticket=0, job=job, is_outdated=False))
        self.board.observe(row.place, Activity(idle=count))

    def take_back(self, row: NodeProgress) -> None:
        """A submit step that the pool has no room for. Its node waits for another turn."""
        self.board.put(replace(row, ticket=0))

    def observe(self, place: int, activity: Activity) -> None:
        self.board.observe(place, activity)
        if self.graph.nodes[place].hold and activity.held != (row := self.board.row(~place)).held:
            is_due = activity.held > row.held and self.board.rows[place].stop is None
            phase = Phase.HOLD if is_due else row.phase
            self.board.put(replace(row, phase=phase, held=activity.held))

    def finish(self, place: int, ending: Ending) -> None:
        """The node's jobs have ended, their processes are gone and their outputs at home."""
        row = self.board.rows[place]
        self.observe(place, Activity())
        if self.board.row(~place).due_s:
            self._stop(~place, Phase.WAITING)
        if row.stop is not None:
            self._put_to_rest(row, row.stop)
        else:
            self._follow(verdicts.after_job(self.graph.nodes[place], row, ending))

    def warn(self, warnings: Sequence[str]) -> None:
        """What many nodes' files have in common is kept with the first of its places."""
        kept: dict[str, str] = {}
        for text in (*self._course.warnings, *warnings[:MAX_WARNINGS]):
            kept.setdefault(text[:MAX_WARNING_CHARS].split(": ", 1)[-1], text[:MAX_WARNING_CHARS])
        self._course = replace(self._course, warnings=tuple(kept.values())[:MAX_WARNINGS])

    def note_provisioned(self) -> None:
        self._course = replace(self._course, is_provisioned=True)

    def cancel(self) -> None:
        if self._course.halt != "cancel" and self._course.is_under_way:
            self._halt("cancel", 2, "it was cancelled")

    def cancel_node(self, place: int) -> bool:
        """It fails, with no POST script and no retry. False if it has ended already."""
        is_live = self._course.stage is not Stage.OVER and self.board.standings[place] not in OVER
        if is_live:
            self._stop(place, Phase.FAILED)
        return is_live

    def retry(self, named: Iterable[int] | None, changes: Changes | None = None) -> int:
        """These and all below them, or else what has failed. Says how many nodes are to run."""
        board, graph, course = self.board, self.graph, self._course
        failed = (p for p, row in board.rows.items() if Phase.FAILED in (row.phase, row.stop))
        chosen = set(failed) - graph.services if named is None else set(named)
        is_cut_short = course.halt and course.halt_code
        if not (chosen or is_cut_short):
            return 0
        below = set() if named is None else graph.descendants(chosen)
        again = chosen | below
        has_stopped = bool(course.halt) or course.stage > Stage.NODES
        if has_stopped:
            again = again.union(graph.services, () if graph.final is None else [graph.final])
        board.forget_unstored()
        for place in again:
            row = board.row(place)
            is_changed = changes is not None and place in chosen
            is_outdated = (
                place in below and graph.nodes[place].role == "subdag"
            ) or row.is_outdated
            if row.phase is not Phase.WAITING or is_changed or is_outdated:
                made = merge(row.changes, changes) if changes and is_changed else row.changes
                board.put(replace(row, is_afresh=True, changes=made, is_outdated=is_outdated))
                self._stop(place, Phase.WAITING)
        stage = min(course.stage, Stage.NODES)
        self._course = replace(course, stage=stage, halt="", mishap="", warnings=())
        self._status_due_s = 0
        board.survey(is_halted=False)
        to_run = sum(count for one, count in board.counts.items() if one not in OVER)
        return max(1, to_run if has_stopped else len(again))

    def _catch_up(self, now_s: float) -> None:
        """If the date has been set back, no pause has more left than its whole length."""
        was_set_back, self._latest_s = now_s < self._latest_s, now_s
        if not was_set_back:
            return
        self._status_due_s = min(self._status_due_s, now_s + self.graph.settings.status_every_s)
        for row in [self.board.row(place) for _, place in self.board.deferred]:
            hook = hook_of(self.graph.nodes[max(row.place, ~row.place)], row.phase)
            if hook and hook.defer and row.due_s > now_s + hook.defer[1]:
                self.board.put(replace(row, due_s=now_s + hook.defer[1]))

    def _move(self) -> bool:
        board, course, final = self.board, self._course, self.graph.final
        if board.noops:
            if self._wants(Phase.SUBMIT, place := board.noops.popleft()):
                self._follow(verdicts.after_job(self.graph.nodes[place], board.rows[place], _NOOP))
        elif course.stage is Stage.NEW:
            self._open(Stage.BEGIN)
        elif course.stage is Stage.NODES:
            if (ready := self._next_to_start()) is not None:
                self._start(ready)
            elif self._only_services_are_busy():
                self._course = replace(course, stage=Stage.FINAL)
            else:
                return False
        elif course.stage is not Stage.FINAL:
            return False
        elif final is not None and board.phase(final) is Phase.WAITING:
            self._start(final)
        else:
            return self._only_services_are_busy() and self._close()
        return True

    def _next_to_start(self) -> int | None:
        board, provisioner = self.board, self.graph.provisioner
        if self._course.halt:
            return None
        is_provided = provisioner is None or board.phase(provisioner) is Phase.DONE
        if provisioner is not None and not (is_provided or self._course.is_provisioned):
            return provisioner if board.may_start(provisioner) else None
        while board.startable:
            if board.may_start(place := board.startable.popleft()):
                return place
        return None

    def _start(self, place: int) -> None:
        # A manager that starts again finds it ready, which comes to the same.
        row = verdicts.new_try(self.graph.nodes[place], self.board.row(place))
        self.board.put(row, is_stored=False)

    def _only_services_are_busy(self) -> bool:
        busy, services = self.board.busy, self.graph.services
        return len(busy) <= 2 * len(services) and all(max(p, ~p) in services for p in busy)

    def _close(self) -> bool:
        board, course, final = self.board, self._course, self.graph.final
        for place in list(board.busy):
            self._stop(place, Phase.DONE if place >= 0 else Phase.WAITING)
        if board.busy or self.status_ticket:
            return False
        code, problem = (course.halt_code, course.problem) if course.halt else (0, "")
        if not course.halt and (failed := board.counts[Standing.FAILED]):
            code, problem = 1, f"{failed:,} of its {board.counts.total():,} nodes failed"
        if final is not None and course.halt != "cancel":
            has_failed = board.phase(final) is Phase.FAILED
            code, problem = int(has_failed), problem or "its FINAL node failed" * has_failed
        self._course = replace(course, exit_code=code, problem=problem)
        self._open(Stage.END)
        return True

    def _open(self, stage: Stage) -> None:
        ticket = self._new_ticket()
        self._course = replace(self._course, stage=stage, ticket=ticket)

    def _new_ticket(self) -> int:
        self._course = replace(self._course, tickets=self._course.tickets + 1)
        return self._course.tickets

    def _wants(self, phase: Phase, place: int) -> bool:
        row = self.board.rows[place]
        return row.phase is phase and not (row.ticket or row.due_s)

    def _wants_status(self) -> bool:
        settings = self.graph.settings
        is_wanted = settings.status_file and (self.board.has_news or settings.status_always)
        is_midway = Stage.BEGIN < self._course.stage < Stage.END
        return bool(is_wanted) and is_midway and not self.status_ticket

    def _follow(self, verdict: verdicts.Verdict) -> None:
        self.board.put(row := verdict.row)
        name = self.graph.nodes[row.place].name
        awaited = None if self._course.is_provisioned else self.graph.provisioner
        if self._course.stage is not Stage.NODES:
            return
        if verdict.abort_code is not None:
            self._halt("abort", verdict.abort_code, f"node {name} aborted it, by ABORT-DAG-ON")
        elif row.place == awaited and row.phase is Phase.FAILED:
            self._halt("abort", 1, f"its PROVISIONER node {name} failed")

    def _halt(self, halt: Literal["abort", "cancel"], code: int, problem: str) -> None:
        self._course = replace(self._course, halt=halt, halt_code=code, problem=problem)
        self.board.forget_unstored()
        for place in list(self.board.busy):
            if self.board.rows[place].stop is None:
                self._stop(place, Phase.FAILED if place == self.graph.final else Phase.WAITING)
        self.board.survey(is_halted=True)

    def _stop(self, place: int, target: Phase) -> None:
        """A script or a job must be heard to have ended. A late submission is simply refused."""
        row = self.board.row(place)
        is_at_script = row.ticket and row.phase is not Phase.SUBMIT
        if row.phase in AT_REST or not (is_at_script or row.phase is Phase.QUEUED):
            self._put_to_rest(row, target)
        elif row.stop is not target:
            self.board.put(replace(row, stop=target))

    def _put_to_rest(self, row: NodeProgress, phase: Phase) -> None:
        job = row.job if phase is not Phase.WAITING or self._course.halt else 0
        problem = "it was cancelled" * (phase is Phase.FAILED)
        self.board.put(replace(verdicts.blank(row, phase), job=job, problem=problem))


def hook_of(node: Node, phase: Phase) -> Hook | None:
    return {Phase.PRE: node.pre, Phase.POST: node.post, Phase.HOLD: node.hold}.get(phase)
