"""The routes that change the queue."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from qyard.classad import Expr
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.doors.access import Access
from qyard.manager.engine import Engine
from qyard.manager.files.intake import Draft, Intake
from qyard.manager.pacing import Turns
from qyard.manager.queue import parents
from qyard.manager.queue.allowances import Allowances
from qyard.manager.queue.forewarning import AwaitsPilots, warnings
from qyard.manager.queue.listings import JOBS_PER_PAGE, Json, constraint, matching
from qyard.manager.queue.waiting import until
from qyard.manager.requests import Command
from qyard.manager.workflows.steering import Steering
from qyard.manager.workflows.steps import Steps
from qyard.model.changes import Changes
from qyard.model.edits import with_attributes
from qyard.model.errors import InputError, NoRoomError, RefusedError
from qyard.model.gangs import open_members
from qyard.model.history import HELD_BY_OWNER, Cause
from qyard.model.limits import MAX_EDITS
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, NodeOf, Placement, SubmissionRecord
from qyard.model.sharing import Sharing
from qyard.model.spec import Submission
from qyard.model.states import SOURCES, STARTED, Action
from qyard.model.validation import check_changes
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Commanded, Submitted
from qyard.workflow.flow import Flow

# So that in the usual case the processes are gone when `qs cancel` returns, or stopped when
# `qs suspend` does.
AWAIT_NODES_S = 2
MAX_KINDS_CHECKED = 100


class Commands:
    def __init__(
        self,
        engine: Engine,
        catalog: Catalog,
        intake: Intake,
        steps: Steps,
        steering: Steering,
        last_cluster: int,
    ) -> None:
        self._steps, self._steering = steps, steering
        self._engine, self._catalog, self._last_cluster = engine, catalog, last_cluster
        self._intake, self._spool = intake, intake.spool
        self.awaits_pilots: AwaitsPilots
        self.allowances = Allowances(catalog)
        self._submitting, self._retrying = asyncio.Lock(), asyncio.Lock()
        self._retries = 0  # Requests that are under way.
        self._sharing = Sharing()
        self._uncommitted_keys: dict[tuple[str, str], int] = {}

    async def submit(
        self, submission: Submission, caller: Caller, size: int, flow: Flow | None = None
    ) -> Json:
        """`size` is that of the request, in bytes."""
        draft = None
        if submission.after and not await self._with_key(submission, caller):
            submission = await parents.pin(submission, self._catalog, caller)
        if any(part.job.transfer for part in submission.parts):
            draft = Draft(self._spool, caller.name, submission)
            is_new = not await self._with_key(submission, caller)
            if is_new:
                self._admit(submission, caller)  # Before any upload.
                self._engine.journal.require_room(size)
                if lacking := await self._intake.gather(draft):
                    return lacking
        # A caller who hangs up must not leave a hold on its way to a number that another gets.
        cluster, earlier = await asyncio.shield(self._accept(submission, draft, flow, caller, size))
        if not earlier or (caller.name, submission.key) in self._uncommitted_keys:
            await self._await_commit(cluster)
        warned = (
            []
            if earlier or flow or submission.step
            else await warnings(self._engine.core, cluster, self.awaits_pilots)
        )
        if flow and not (earlier or submission.step):
            warned = self._steps.twins(cluster)
        answer = {"cluster": cluster.id, "count": cluster.size, "repeated": earlier}
        return {**answer, "warnings": warned}

    async def act(self, command: Command, caller: Caller) -> Json:
        self._retries += (is_retry := command.action is Action.RETRY)
        try:
            return await self._act(command, caller)
        finally:
            self._retries -= is_retry

    @contextlib.asynccontextmanager
    async def nothing_reviving(self) -> AsyncIterator[bool]:
        """Whether no request holds an ended submission that it may retry, or come to depend on."""
        async with self._submitting:
            yield not self._retries

    async def _act(self, command: Command, caller: Caller) -> Json:
        if not command.ids and command.where is None:
            raise InputError("no jobs are named", fix="give job ids, or --where true for all")
        action, changes = command.action, _changes(command, caller)
        cause = _cause(command)
        condition, sources = constraint(command.where), SOURCES[action]
        chosen, history = {}, action is Action.RETRY
        ids, nodes = await self._steering.split(command, caller)
        async for cluster, named in self._catalog.walk(ids, caller, history=history):
            if command.ids and not ids:
                break
            if self._steering.is_apart(cluster, command):
                continue
            if cluster.record.origin and action in (Action.EDIT, Action.RETRY):
                if not command.ids:
                    continue
                fix = f"{action} it there"
                raise RefusedError(f"{cluster.id} is a guest from the upstream pool", fix=fix)
            if procs := await self._narrow(cluster, cluster.among(sources, named), condition):
                chosen[cluster] = procs
                await _check(cluster, procs, changes)  # Of all, before any is changed.
        count, started = await self._steering.act(action, nodes, changes, self.allowances), 0
        awaited: dict[int, list[int]] = {run.cluster.id: [] for run in nodes}
        for cluster, named in chosen.items():
            if action is Action.RETRY:
                count += await self._retry(cluster, named, changes, bool(command.ids))
            elif procs := _concerned(cluster, action, named):
                count += len(procs)
                started += len(cluster.among(STARTED, procs))
                self._engine.step(Commanded(cluster, action, procs, (), changes, cause))
                is_requeue = command.requeue and action is Action.HOLD
                if is_requeue and (held := _concerned(cluster, Action.RELEASE, procs)):
                    self._engine.step(Commanded(cluster, Action.RELEASE, held))
                if action not in (Action.RELEASE, Action.EDIT):
                    awaited[cluster.id] = [proc for proc in cluster.jobs if proc in procs]
        await until(self._engine, awaited, AWAIT_NODES_S, lambda _: self._have_obeyed(awaited))
        await self._engine.journal.durable()
        return {"count": count, "started": started}

    async def number_guest(self, draft: Draft | None, admit: Callable[[int], None]) -> None:
        async with self._submitting:
            self._engine.journal.require_room(0)
            if draft:
                await self._spool.run(partial(draft.commit, self._last_cluster + 1))
            self._last_cluster += 1
            admit(self._last_cluster)

    async def end_revoked_streams(self, access: Access) -> None:
        """A foreground job's streams need not pass through qm, so only its end ends them."""
        async with self._submitting:
            attended = [c for c in self._catalog.live.values() if c.record.submission.callback]
        for cluster in attended:
            if await access.is_revoked(cluster.record.owner, cluster.record.token):
                everything = RangeSet.span(0, cluster.size)
                self._engine.step(Commanded(cluster, Action.CANCEL, everything))

    async def _with_key(self, submission: Submission, caller: Caller) -> int | None:
        key = (caller.name, submission.key)
        if not submission.key or key in self._uncommitted_keys:
            return self._uncommitted_keys.get(key)
        return await self._catalog.read_committed(lambda store: store.cluster_with_key(*key))

    async def _await_commit(self, cluster: Cluster) -> None:
        try:
            await self._engine.journal.durable()
        except NoRoomError:
            trouble, number = self._engine.journal.trouble, cluster.id
            cause = f"{trouble}, and submission {number} was taken but is not yet stored"
            fix = (
                "it is queued once there is room, unless qm is restarted first; "
                f"see qs jobs {number} before you submit it again"
            )
            raise NoRoomError(cause, fix=fix) from None

    async def _accept(
        self,
        submission: Submission,
        draft: Draft | None,
        flow: Flow | None,
        caller: Caller,
        size: int,
    ) -> tuple[Cluster, bool]:
        """The cluster, and whether an earlier submission made it."""
        async with self._submitting:
            if earlier := await self._with_key(submission, caller):
                return await self._catalog.cluster(earlier, caller), True
            self._admit(submission, caller)
            if flow:
                self._steps.require_room(caller.name, len(flow.graph.nodes))
            awaited = await parents.load(submission, self._catalog)
            self._engine.journal.require_room(size)
            if draft:
                await self._spool.run(partial(draft.commit, self._last_cluster + 1))
                submission = draft.submission
            return self._enqueue(submission, awaited, flow, caller), False

    def _admit(self, submission: Submission, caller: Caller) -> NodeOf | None:
        node = self._steps.node_of(submission, caller, self.allowances)
        self.allowances.require(caller.name, _size(submission))
        return node

    def _enqueue(
        self, submission: Submission, awaited: dict[int, Cluster], flow: Flow | None, caller: Caller
    ) -> Cluster:
        number = self._last_cluster + 1
        node = self._admit(submission, caller) if submission.step else None  # It may have closed.
        submission = self._steps.adapted(submission, caller, is_workflow=bool(flow))
        date, submission = int(time.time()), self._sharing.submission(submission, caller.name)
        record = SubmissionRecord(number, caller.name, date, submission, caller.token, node)
        cluster = Cluster(record, flow.course if flow else None)
        self.allowances.note(caller.name, cluster.size)
        self._last_cluster, cluster.parents = number, awaited
        self._engine.step(Submitted(self._catalog.note(cluster)))
        self._steps.accept(cluster, flow, caller)
        if submission.key:
            key = (caller.name, submission.key)
            self._uncommitted_keys[key] = number
            self._engine.journal.then(lambda: self._uncommitted_keys.pop(key))
        return cluster

    async def _narrow(self, cluster: Cluster, procs: RangeSet, condition: Expr | None) -> RangeSet:
        if condition is None:
            return procs
        kept = RangeSet()
        while page := procs.head(JOBS_PER_PAGE):
            procs.remove(0, page.bounds[-1])
            async for proc, _ in matching(await self._catalog.ads(cluster, page), condition):
                kept.add(proc, proc + 1)
        return kept

    async def _retry(
        self, cluster: Cluster, procs: RangeSet, changes: Changes | None, is_named: bool
    ) -> int:
        if cluster.course:
            return await self._steering.retry_whole(cluster, changes, self.allowances)
        if cluster.record.submission.callback:
            if not is_named:
                return 0
            raise RefusedError(f"{cluster.id} ran in the foreground", fix="repeat its qs run")
        # Only a retry moves a failed job, so under this lock the records cannot go stale.
        async with self._retrying:
            procs = cluster.among(SOURCES[Action.RETRY], procs)
            failed: list[JobRecord] = await self._catalog.read(lambda s: s.jobs(cluster.id, procs))
            if cluster.has_files and not os.path.exists(self._spool.hold_of(cluster)):
                cause = f"the pool no longer keeps the files of {cluster.id}"
                raise RefusedError(cause, fix="submit it again")
            awaited = await parents.load(cluster.record.submission, self._catalog)
            async with self._submitting:  # One that has passed the limit may be yet to count.
                self.allowances.require(cluster.record.owner, len(procs))
                self.allowances.note(cluster.record.owner, len(procs))
                cluster.parents = awaited if procs else cluster.parents
                self._engine.step(Commanded(cluster, Action.RETRY, procs, tuple(failed), changes))
        return len(procs)

    def _have_obeyed(self, awaited: dict[int, list[int]]) -> bool:
        for number, procs in awaited.items():
            if self._steering.is_stopping(number):
                return False
            if cluster := self._catalog.live.get(number):
                jobs = (cluster.jobs.get(proc) for proc in procs)
                if any(job and job.placement and self._is_awaited(job.placement) for job in jobs):
                    return False
        return True

    def _is_awaited(self, placement: Placement) -> bool:
        nodes, members = self._engine.core.roster.nodes, open_members(placement)
        return placement.stopping or any(one.serial in nodes[one.node].turning for one in members)


def _size(submission: Submission) -> int:
    return sum(part.count for part in submission.parts)


def _cause(command: Command) -> Cause | None:
    if not command.reason:
        return None
    if command.action not in (Action.HOLD, Action.CANCEL):
        raise InputError(f"{command.action} takes no reason")
    return Cause(command.reason, HELD_BY_OWNER.code * (command.action is Action.HOLD))


def _changes(command: Command, caller: Caller) -> Changes | None:
    changes = with_attributes(command.changes, command.attributes)
    if changes.boosted is not None:
        caller.require_admin("boost a job")
    if changes == Changes():
        if command.action is Action.EDIT:
            raise InputError("there is nothing to change", fix="give ATTR=EXPR")
        return None
    if command.action not in (Action.EDIT, Action.RETRY):
        raise InputError(f"{command.action} takes no changes")
    return changes


async def _check(cluster: Cluster, procs: RangeSet, changes: Changes | None) -> None:
    if changes is None:
        return
    if len(cluster.edited(procs, changes)) > MAX_EDITS:
        cause = f"the jobs of {cluster.id} would have over {MAX_EDITS:,} unlike sets of changes"
        raise RefusedError(cause, fix="make the same change to many of them at once")
    turns = Turns()
    for _ in range(MAX_KINDS_CHECKED):
        if procs:
            check_changes(cluster.spec(procs.bounds[0]), changes)
            procs -= cluster.like_first(procs)
            await turns.pause_if_due()


def _concerned(cluster: Cluster, action: Action, procs: RangeSet) -> RangeSet:
    procs = cluster.among(SOURCES[action], procs)
    if action not in (Action.SUSPEND, Action.RESUME):
        return procs
    turns = ((proc, cluster.jobs[proc].placement) for proc in procs)
    wanted = action is Action.SUSPEND
    return RangeSet.of(proc for proc, placed in turns if placed and placed.turn % 2 != wanted)
