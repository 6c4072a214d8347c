"""What `qs retry`, `cancel`, `release` and their like mean for workflows and their nodes."""

import shlex
from collections.abc import Iterator

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.queue import parents
from qyard.manager.queue.allowances import Allowances
from qyard.manager.requests import Command
from qyard.manager.workflows.conductor import Conductor, Run
from qyard.manager.workflows.node_names import Named, NodeNames
from qyard.manager.workflows.steps import Steps
from qyard.model.changes import Changes
from qyard.model.errors import RefusedError
from qyard.model.progress import Stage, Standing
from qyard.model.ranges import RangeSet
from qyard.model.spec import JobSpec
from qyard.model.states import ENDED, Action
from qyard.model.validation import check_changes
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Commanded

_FOR_ITS_JOBS = (Action.RELEASE, Action.SUSPEND, Action.RESUME)


class Steering:
    def __init__(
        self, engine: Engine, catalog: Catalog, conductor: Conductor, names: NodeNames, steps: Steps
    ) -> None:
        self._engine, self._catalog, self._conductor = engine, catalog, conductor
        self._names, self._steps = names, steps

    async def split(self, command: Command, caller: Caller) -> tuple[tuple[str, ...], Named]:
        """The ids of the jobs to act on as on any others, and what is left for `act`."""
        ids, action = command.ids, command.action
        if action in (Action.RETRY, Action.CANCEL) and command.where is None:
            return await self._names.split(ids, caller, wholes=action is Action.RETRY)
        if action in _FOR_ITS_JOBS:
            for cluster in await self._catalog.select(ids, caller):
                ids += tuple(str(job.id) for job in self._conductor.jobs_within(cluster))
        return ids, {}

    def is_apart(self, cluster: Cluster, command: Command) -> bool:
        """Whether the action passes these jobs by. If they were named, that is an error."""
        action, node = command.action, cluster.record.node
        if action is Action.RETRY and node and command.ids:
            raise _belongs_to_node(cluster)
        if action is Action.EDIT and cluster.course and command.ids:
            fix = f"edit the job of one of its nodes, as {cluster.id}/NAME"
            raise RefusedError(f"{cluster.id} is a workflow", fix=fix)
        if action is Action.RETRY:
            return node is not None
        return bool(cluster.course) and action in (Action.EDIT, Action.SUSPEND, Action.RESUME)

    async def act(
        self, action: Action, named: Named, changes: Changes | None, room: Allowances
    ) -> int:
        if changes:
            check_changes(JobSpec(("true",), "/"), changes)
        count = 0
        for run, places in named.items():
            if action is Action.RETRY:
                count += await self._retry(run, places, changes, room)
            elif run.cluster.live:
                run.heed_cancel()
                count += sum(map(run.flow.cancel_node, sorted(places or ())))
                self._conductor.conduct(run)
        return count

    async def retry_whole(self, cluster: Cluster, changes: Changes | None, room: Allowances) -> int:
        return await self._retry(await self._names.run_of(cluster), None, changes, room)

    def is_stopping(self, number: int) -> bool:
        """Whether a job or a script of the workflow has yet to be heard to have ended."""
        if (run := self._conductor.runs.get(number)) is None:
            return False
        rows, is_unheeded = run.flow.board.rows, run.is_cancelled and not run.flow.course.halt
        return is_unheeded or any(rows[place].stop is not None for place in run.flow.board.busy)

    async def _retry(
        self, run: Run, places: set[int] | None, changes: Changes | None, room: Allowances
    ) -> int:
        cluster, flow = run.cluster, run.flow
        awaited = await parents.load(cluster.record.submission, self._catalog)
        run.heed_cancel()
        if has_ended := cluster.state_of(0) in ENDED:
            if cluster.record.node:
                raise _belongs_to_node(cluster)
            room.require(cluster.record.owner, 1)
            self._steps.require_room(
                cluster.record.owner, len(flow.graph.nodes) * (not cluster.live)
            )
        for place in _in_vain(run, places):
            cause = f"{run.name(place)} cannot run, since a node above it has failed"
            raise RefusedError(cause, fix=f"qs retry {cluster.id} reruns what failed")
        count = flow.retry(places, changes)
        if has_ended and flow.course.stage is Stage.NEW:
            count = max(1, len(flow.graph.nodes))
        if count and has_ended:
            room.note(cluster.record.owner, 1)
            cluster.parents = awaited
            self._engine.step(Commanded(cluster, Action.RETRY, RangeSet.span(0, 1)))
            self._conductor.take_on(run)
        if count:
            self._conductor.conduct(run)
        return count


def _in_vain(run: Run, places: set[int] | None) -> Iterator[int]:
    """Those that would stay futile."""
    board = run.flow.board
    if futile := {place for place in places or () if run.standing(place) is Standing.FUTILE}:
        again = run.flow.graph.below(places or ())
        failed = (p for p, one in enumerate(board.standings) if one is Standing.FAILED)
        yield from futile & run.flow.graph.below(p for p in failed if p not in again)


def _belongs_to_node(cluster: Cluster) -> RefusedError:
    node = cluster.record.node
    name = f"{node.workflow}/{node.name}" if node else ""
    fix = f"qs retry {shlex.quote(name)} reruns that node and all below it"
    return RefusedError(f"{cluster.id} belongs to the node {name}", fix=fix)
