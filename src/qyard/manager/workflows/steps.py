"""The route by which a courier gets workflows' steps, and the submissions that settle them."""

import asyncio
import contextlib
import hashlib
import posixpath
import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.queue.allowances import Allowances
from qyard.manager.queue.listings import Json
from qyard.manager.workflows.conductor import Conductor, Run
from qyard.manager.workflows.node_jobs import MAX_PROBLEM_CHARS
from qyard.model import limits
from qyard.model.changes import with_changes
from qyard.model.errors import InputError, RefusedError
from qyard.model.progress import NodeProgress
from qyard.model.records import GraphRecord, NodeOf
from qyard.model.spec import Submission
from qyard.model.steps import Context, Step, StepsAsked, StepsGiven
from qyard.scheduling.cluster import Cluster
from qyard.workflow import briefing
from qyard.workflow.flow import Flow

LONGEST_POLL_S = 10
STEPS_PER_ANSWER = 256


class _Tray:
    """The workflows of one courier that have open steps."""

    def __init__(self) -> None:
        self.tickets: dict[Run, dict[int, bool]] = {}  # And whether each is withdrawn.
        self.told: set[tuple[int, str]] = set()  # The withdrawals in the last answer.
        self.polls: set[asyncio.Event] = set()


class Steps:
    def __init__(self, engine: Engine, conductor: Conductor, pool_mark: int) -> None:
        self._engine, self._conductor, self._pool_mark = engine, conductor, pool_mark
        self._trays: dict[tuple[str, str], _Tray] = {}
        conductor.on_change = self._note

    async def poll(self, asked: StepsAsked, caller: Caller) -> Json:
        if not 0 <= asked.timeout_s <= LONGEST_POLL_S:
            raise InputError(f"timeout_s must be from 0 to {LONGEST_POLL_S}")
        for result in asked.results:
            if run := self._own(result.workflow, caller):
                run.heed_cancel()
                code, said = max(-(1 << 31), min(result.code, 1 << 31)), result.problem
                run.flow.settle(_number(result.ticket), code, said[:MAX_PROBLEM_CHARS], time.time())
                self._conductor.wake(run)
                self._conductor.record(run)
        held, key = set(asked.held), (caller.name, caller.courier)
        tray, stirred = self._trays.setdefault(key, _Tray()), asyncio.Event()
        tray.polls.add(stirred)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(asked.timeout_s):
                    while asked.timeout_s and not any(_news(tray, held)):
                        await stirred.wait()
                        stirred.clear()
            given = self._answer(tray, held, set(asked.known), caller)
        finally:
            tray.polls.remove(stirred)
            self._tidy(key)
        await self._engine.journal.durable()
        return dict(msgspec.to_builtins(given))

    def node_of(self, submission: Submission, caller: Caller, room: Allowances) -> NodeOf | None:
        """Refuses a submission whose step is not open, or that the queue has no room for yet."""
        if submission.step is None:
            return None
        run, row = self._open(submission.step, caller)
        depth = (run.cluster.record.node.depth if run.cluster.record.node else 0) + 1
        if depth > limits.MAX_WORKFLOW_DEPTH:
            raise RefusedError(f"workflows are nested over {limits.MAX_WORKFLOW_DEPTH} deep")
        size = sum(part.count for part in submission.parts)
        try:
            room.require(caller.name, size)
        except RefusedError:
            if room.could_ever_hold(caller.name, size + depth):
                run.flow.take_back(row)
                self._conductor.pause_submits(run)
                self._conductor.record(run)
            raise
        return NodeOf(run.cluster.id, row.place, run.flow.graph.nodes[row.place].name, depth)

    def adapted(self, submission: Submission, caller: Caller, *, is_workflow: bool) -> Submission:
        """With the requests that `qs retry` has changed. Its warnings go to its workflow."""
        changes = None
        if submission.step:
            run, row = self._open(submission.step, caller)
            run.flow.warn(submission.warnings)
            changes = row.changes
        submission = replace(submission, warnings=()) if submission.warnings else submission
        if is_workflow or not changes:
            return submission
        parts = (replace(part, job=with_changes(part.job, changes)) for part in submission.parts)
        return replace(submission, parts=tuple(parts))

    def accept(self, cluster: Cluster, flow: Flow | None, caller: Caller) -> None:
        """Of a submission in the turn of the loop that queues it, so that one commit has both."""
        if flow:
            self._engine.save(GraphRecord(cluster.id, flow.graph.workflow))
            flow.board.cluster = cluster.id
            self._conductor.take_on(Run(cluster, flow))
        if step := cluster.record.submission.step:
            run, row = self._open(step, caller)
            run.flow.attach(row, cluster.id, cluster.size)
            self._conductor.follow(run, row.place, cluster)
            self._conductor.record(run)

    def twins(self, workflow: Cluster) -> list[str]:
        """Warnings of its owner's other live workflows from the same DAG file."""
        run = self._conductor.runs.get(workflow.id)
        if not run or not (file := _dag_file(run)):
            return []
        others = (other for other in self._conductor.runs.values() if other is not run)
        live = (one for one in others if one.cluster.live and _dag_file(one) == file)
        advice = f"if once is enough: qs cancel {workflow.id}"
        return [
            f"this DAG is running already, as workflow {one.cluster.id}; {advice}" for one in live
        ][-1:]

    def require_room(self, owner: str, more: int) -> None:
        runs = (run for run in self._conductor.runs.values() if run.cluster.record.owner == owner)
        if sum(len(run.flow.graph.nodes) for run in runs) + more > limits.MAX_LIVE_NODES:
            cause = f"{owner}'s live workflows would have over {limits.MAX_LIVE_NODES:,} nodes"
            raise RefusedError(cause, fix="wait for some to end, or cancel some")

    def _own(self, number: int, caller: Caller) -> Run | None:
        run = self._conductor.runs.get(number)
        return run if run and run.cluster.record.owner == caller.name else None

    def _open(self, step: tuple[int, str], caller: Caller) -> tuple[Run, NodeProgress]:
        run = self._own(step[0], caller)
        if not (run and (row := run.flow.submitting(_number(step[1])))):
            raise RefusedError(f"no workflow {step[0]} of yours waits for this submission")
        return run, row

    def _answer(
        self, tray: _Tray, held: set[tuple[int, str]], known: set[int], caller: Caller
    ) -> StepsGiven:
        steps, withdrawn, contexts = list[Step](), [], {}
        for run in tray.tickets:
            # The tray's own tickets can be a turn behind.
            for ticket, is_withdrawn in briefing.open_tickets(run.flow).items():
                if ticket not in tray.tickets[run]:
                    continue
                if is_withdrawn:
                    withdrawn.append((run.cluster.id, str(ticket)))
                elif (run.cluster.id, str(ticket)) not in held and len(steps) < STEPS_PER_ANSWER:
                    steps.append(briefing.step(run.flow, ticket))
                    if run.cluster.id not in known:
                        own, settings = run.cluster.record.submission, run.flow.graph.settings
                        contexts[run.cluster.id] = Context(
                            settings, dict(own.environment), own.umask
                        )
        tray.told = set(withdrawn)
        account = hashlib.sha256(f"{self._pool_mark} {caller.name}".encode()).hexdigest()[:16]
        has_any = (caller.name, caller.courier) in map(_courier_of, self._conductor.runs.values())
        return StepsGiven(tuple(steps), tuple(withdrawn), contexts, has_any, account)

    def _note(self, run: Run) -> None:
        key = _courier_of(run)
        tray, tickets = self._trays.setdefault(key, _Tray()), briefing.open_tickets(run.flow)
        if tickets.items() - tray.tickets.pop(run, {}).items():
            for stirred in tray.polls:
                stirred.set()
        if tickets:
            tray.tickets[run] = tickets
        self._tidy(key)

    def _tidy(self, key: tuple[str, str]) -> None:
        if not (self._trays[key].tickets or self._trays[key].polls):
            del self._trays[key]


def _courier_of(run: Run) -> tuple[str, str]:
    return run.cluster.record.owner, run.cluster.record.submission.courier


def _news(tray: _Tray, held: set[tuple[int, str]]) -> Iterator[bool]:
    for run, tickets in tray.tickets.items():
        for ticket, is_withdrawn in tickets.items():
            key = (run.cluster.id, str(ticket))
            yield key not in held or (is_withdrawn and key not in tray.told)


def _number(ticket: str) -> int:
    return int(ticket) if ticket.isascii() and ticket.isdecimal() and len(ticket) < 19 else 0


def _dag_file(run: Run) -> tuple[str, str, str] | None:
    settings, record = run.flow.graph.workflow.settings, run.cluster.record
    path = posixpath.normpath(posixpath.join(settings.directory, settings.file))
    return (record.owner, record.submission.host, path) if settings.file else None
