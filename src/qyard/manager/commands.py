"""The routes that change the queue."""

import asyncio
import time
from collections import Counter

from qyard.classad import Expr
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.listings import JOBS_PER_PAGE, Json, constraint, is_silent, matching
from qyard.manager.requests import Command, NodeName
from qyard.manager.waiting import until
from qyard.model.errors import InputError, RefusedError
from qyard.model.limits import MAX_JOBS_MATCHED_SINGLY
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord, SubmissionRecord
from qyard.model.spec import Submission
from qyard.model.states import ACTIONS, Action
from qyard.model.validation import check_requests
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Commanded, Forgotten, Submitted

# So that in the usual case the processes are gone when `qs cancel` returns.
AWAIT_STOP_S = 2


class Commands:
    def __init__(self, engine: Engine, catalog: Catalog, last_cluster: int) -> None:
        self._engine, self._catalog, self._last_cluster = engine, catalog, last_cluster
        self._submitting, self._retrying = asyncio.Lock(), asyncio.Lock()
        self._uncommitted_keys: dict[tuple[str, str], int] = {}

    async def submit(self, submission: Submission, caller: Caller) -> Json:
        key = (caller.name, submission.key)
        async with self._submitting:
            earlier = self._uncommitted_keys.get(key)
            if submission.key and not earlier:
                earlier = await self._catalog.read_committed(lambda s: s.cluster_with_key(*key))
            if not earlier:
                cluster = self._enqueue(submission, caller)
        warnings = [] if earlier else self._warnings(cluster)
        await self._engine.journal.durable()
        if earlier:
            cluster = await self._catalog.cluster(earlier, caller)
        answer = {"cluster": cluster.id, "count": cluster.size, "repeated": bool(earlier)}
        return {**answer, "warnings": warnings}

    async def act(self, command: Command, caller: Caller) -> Json:
        if not command.ids and command.where is None:
            raise InputError("no jobs are named", fix="give job ids, or --where true for all")
        if command.changes:
            check_requests(command.changes.requests, command.changes.time_limit_s)
        condition, sources = constraint(command.where), ACTIONS[command.action][0]
        is_retry = command.action is Action.RETRY
        count, stopping = 0, {}
        async for cluster, named in self._catalog.walk(command.ids, caller, history=is_retry):
            procs = await self._narrow(cluster, cluster.among(sources, named), condition)
            if is_retry:
                count += await self._retry(cluster, procs, command)
            elif procs := cluster.among(sources, procs):
                count += len(procs)
                self._engine.step(Commanded(cluster, command.action, procs))
                if command.action is not Action.RELEASE:
                    stopping[cluster.id] = [proc for proc in cluster.jobs if proc in procs]
        await until(self._engine, stopping, AWAIT_STOP_S, lambda _: self._have_stopped(stopping))
        await self._engine.journal.durable()
        return {"count": count}

    async def forget_node(self, request: NodeName, caller: Caller) -> Json:
        name = request.name
        node = self._engine.core.roster.nodes.get(name)
        if not caller.is_admin:
            raise RefusedError("only the pool's admin can forget a node")
        if node is None:
            raise RefusedError(f"no node is called {name}")
        if node.attempts or (node.session and not is_silent(node, self._engine)):
            fix = "stop it, or wait until its lease has run out"
            raise RefusedError(f"{name} may still be running jobs", fix=fix)
        self._engine.step(Forgotten(name))
        await self._engine.journal.durable()
        return {}

    def _enqueue(self, submission: Submission, caller: Caller) -> Cluster:
        number = self._last_cluster + 1
        cluster = Cluster(SubmissionRecord(number, caller.name, int(time.time()), submission))
        if cluster.size > MAX_JOBS_MATCHED_SINGLY:
            singly = self._engine.core.backlog.count_matched_singly(cluster)
            if singly > MAX_JOBS_MATCHED_SINGLY:
                cause = f"matching reads an attribute that differs among {singly:,} of these jobs"
                fix = f"the limit is {MAX_JOBS_MATCHED_SINGLY:,}: submit them in smaller pieces"
                raise InputError(cause, fix=fix)
        self._last_cluster = number
        self._engine.step(Submitted(self._catalog.note(cluster)))
        if submission.key:
            key = (caller.name, submission.key)
            self._uncommitted_keys[key] = number
            self._engine.journal.then(lambda: self._uncommitted_keys.pop(key))
        return cluster

    def _warnings(self, cluster: Cluster) -> list[str]:
        core = self._engine.core
        if (shape := core.backlog.first_shape(cluster)) is None:
            return []
        obstacles: Counter[str] = Counter()
        for node in core.roster.sessions.values():
            if not (obstacle := node.obstacle(shape, core.rules.shared_files, time.time())):
                return []
            obstacles[obstacle] += 1
        reasons = "; ".join(f"{obstacle} ({count})" for obstacle, count in obstacles.most_common())
        return [f"no node in the pool now can run it, so it will wait: {reasons}"] * bool(reasons)

    async def _narrow(self, cluster: Cluster, procs: RangeSet, condition: Expr | None) -> RangeSet:
        if condition is None:
            return procs
        kept = RangeSet()
        while page := procs.head(JOBS_PER_PAGE):
            procs.remove(0, page.bounds[-1])
            async for proc, _ in matching(await self._catalog.ads(cluster, page), condition):
                kept.add(proc, proc + 1)
        return kept

    async def _retry(self, cluster: Cluster, procs: RangeSet, command: Command) -> int:
        if cluster.record.submission.callback:
            if not command.ids:
                return 0
            raise RefusedError(f"{cluster.id} ran in the foreground", fix="repeat its qs run")
        # Only a retry moves a failed job, so under this lock the records cannot go stale.
        async with self._retrying:
            procs = cluster.among(ACTIONS[Action.RETRY][0], procs)
            failed: list[JobRecord] = await self._catalog.read(lambda s: s.jobs(cluster.id, procs))
            retry = Commanded(cluster, Action.RETRY, procs, tuple(failed), command.changes)
            self._engine.step(retry)
        return len(procs)

    def _have_stopped(self, stopping: dict[int, list[int]]) -> bool:
        for number, procs in stopping.items():
            if cluster := self._catalog.live.get(number):
                jobs = (cluster.jobs.get(proc) for proc in procs)
                if any(job and job.placement and job.placement.stopping for job in jobs):
                    return False
        return True
