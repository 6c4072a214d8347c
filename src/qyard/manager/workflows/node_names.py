"""From `12` and `12/NAME` to workflows and their nodes, live or ended."""

import asyncio
import shlex
from collections import deque
from collections.abc import Sequence
from functools import partial

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.workflows.conductor import Conductor, Run, load
from qyard.model.errors import InputError, RefusedError, suggestion
from qyard.scheduling.cluster import Cluster

ENDED_RUNS_KEPT = 2
MAX_NAMES_COMPARED = 20_000

Named = dict[Run, set[int] | None]  # None: the whole workflow.


class NodeNames:
    def __init__(self, catalog: Catalog, conductor: Conductor) -> None:
        self._catalog, self._conductor = catalog, conductor
        self._recent: deque[Run] = deque(maxlen=ENDED_RUNS_KEPT)
        self._loading = asyncio.Lock()
        catalog.job_of_node = self._job_of

    async def run_of(self, cluster: Cluster) -> Run:
        known = self._conductor.known
        if (run := known.get(cluster.id)) is None:
            async with self._loading:
                run = known.get(cluster.id) or await self._catalog.read(partial(load, cluster))
                self._recent.append(known.setdefault(cluster.id, run))
        return run

    async def workflow(self, text: str, caller: Caller) -> Run:
        (cluster,) = await self._catalog.select([text], caller)
        if not cluster.course:
            raise RefusedError(f"{cluster.id} is not a workflow")
        return await self.run_of(cluster)

    async def split(
        self, ids: Sequence[str], caller: Caller, *, wholes: bool
    ) -> tuple[tuple[str, ...], Named]:
        """The other ids, and what these name. `12.0` is always the workflow's own job."""
        others, named = [], Named()
        for text in ids:
            if "/" in text:
                run, some = await self._nodes(text, caller)
                if (places := named.setdefault(run, set())) is not None:
                    places.update(some)
                continue
            selection = await self._catalog.select([text] * (wholes and "." not in text), caller)
            if workflow := next((cluster for cluster in selection if cluster.course), None):
                named[await self.run_of(workflow)] = None
            else:
                others.append(text)
        return tuple(others), named

    async def _nodes(self, text: str, caller: Caller) -> tuple[Run, list[int]]:
        """One, or those of a splice."""
        head, _, name = text.strip().partition("/")
        if "." in head:
            raise InputError(f"{text[:100]!r} is not a job id", fix="for a node, write 12/NAME")
        run = await self.workflow(head, caller)
        while (place := run.flow.graph.places.get(name)) is None:
            outer, _, rest = name.partition("/")
            if not rest and (spliced := run.flow.graph.of_splice(name)):
                return run, spliced
            if (place := run.flow.graph.places.get(outer)) is None:
                raise await _unknown(run, name)
            run, name = await self.workflow(_job(run, place), caller), rest  # Into a SUBDAG.
        return run, [place]

    async def _job_of(self, text: str, caller: Caller) -> str:
        run, (place, *others) = await self._nodes(text, caller)
        if others:
            fix = f"name one of its nodes, such as {shlex.quote(run.name(place))}"
            raise RefusedError(f"{text.strip()} is a splice", fix=fix)
        return _job(run, place)


def _job(run: Run, place: int) -> str:
    if job := run.flow.board.row(place).job:
        return str(job)
    name = run.name(place)
    cause = f"{name} has no job, and its state is {run.standing(place)}"
    raise RefusedError(cause, fix=f"qs why {shlex.quote(name)} says more")


async def _unknown(run: Run, name: str) -> RefusedError:
    def closest() -> str:
        names = run.flow.graph.places
        alike = [one for one in names if abs(len(one) - len(name)) <= 2]
        spliced = next((one for one in names if one.endswith(f"+{name}")), None)
        return suggestion(spliced or name, [spliced] if spliced else alike[:MAX_NAMES_COMPARED])

    fix = await asyncio.to_thread(closest) or f"qs jobs {run.cluster.id} lists its nodes"
    return RefusedError(f"workflow {run.cluster.id} has no node {name[:100]!r}", fix=fix)
