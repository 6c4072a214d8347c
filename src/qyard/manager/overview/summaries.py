"""Submissions, newest first."""

import shlex
from collections.abc import Iterable
from functools import partial

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.overview.schemas import Summaries, SummariesQuery, Summary
from qyard.manager.pacing import Turns
from qyard.manager.store import reports
from qyard.model.errors import RefusedError
from qyard.model.records import Record, StatesRecord
from qyard.model.text import outline
from qyard.model.workflow_ad import counts_by_state
from qyard.scheduling.cluster import Cluster

ENDED_KEPT = 2_000
MAX_SHOWN_CHARS = 300


def summary(cluster: Cluster) -> Summary:
    record, job = cluster.record, cluster.spec(0)
    name = cluster.submitted(0)["JobBatchName"] if "JobBatchName" in job.attrs else job.name
    words = (outline(word)[:MAX_SHOWN_CHARS] for word in cluster.parts[0].job.argv[:100])
    command = " ".join(shlex.quote(w) if not w or len(w.split()) != 1 else w for w in words)
    counts = {state.value: len(procs) for state, procs in cluster.states.items()}
    state = cluster.state_of(0) if cluster.course else None
    return Summary(
        cluster.id,
        record.owner,
        str(name)[:MAX_SHOWN_CHARS],
        command[:MAX_SHOWN_CHARS],
        record.submitted_at,
        counts_by_state(cluster.course, state) if cluster.course and state else counts,
        state,
        f"{record.node.workflow}/{record.node.name}" if record.node else None,
    )


class Summarising:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._engine, self._catalog = engine, catalog
        self._ended: dict[int, Summary] = {}  # To read one again may mean a million items.

    def note(self, records: Iterable[Record]) -> None:
        for record in records if self._ended else ():
            if type(record) is StatesRecord:
                self._ended.pop(record.cluster, None)

    async def tell(self, query: SummariesQuery, caller: Caller) -> Summaries:
        if query.id is not None:
            (cluster,) = await self._catalog.select([query.id], caller)
            answer = Summaries([summary(cluster)], None)
        else:
            numbers, turns = await self._numbers(query, caller), Turns()
            following = numbers[query.limit - 1] if len(numbers) > query.limit else None
            answer = Summaries([], following)
            for number in numbers[: query.limit]:
                answer.submissions += filter(None, [await self._summary(number, caller)])
                await turns.pause_if_due()
        await self._engine.journal.settled()
        return answer

    async def _numbers(self, query: SummariesQuery, caller: Caller) -> list[int]:
        """One more than the page has, if there are more."""
        before, limit = query.before or 1 << 62, query.limit + 1
        if not query.live:
            owner = None if caller.is_admin else caller.name
            return await self._catalog.look(partial(reports.newest, owner, before, limit))
        live, found, turns = self._catalog.live, list[int](), Turns()
        for place, number in enumerate(sorted(live, reverse=True)):
            cluster = live.get(number) if number < before else None
            if cluster and caller.may_see(cluster) and not cluster.record.node:
                found.append(number)
                if len(found) == limit:
                    break
            if place % 1_024 == 0:
                await turns.pause_if_due()
        return found

    async def _summary(self, number: int, caller: Caller) -> Summary | None:
        if number not in self._catalog.live and (kept := self._ended.get(number)):
            return kept
        try:
            made = summary(cluster := await self._catalog.cluster(number, caller))
        except RefusedError:  # It has just been dropped from the history.
            return None
        if not cluster.live:
            self._ended[number] = made
            if len(self._ended) > ENDED_KEPT:
                del self._ended[next(iter(self._ended))]
        return made
