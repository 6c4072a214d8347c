"""A workflow's graph at a size that can be drawn, and a page of the nodes behind it."""

import asyncio
from collections import Counter
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.overview.schemas import Box, ListedNode, OutlineQuery, WorkflowOutline
from qyard.manager.pacing import Turns
from qyard.manager.workflows.conductor import Run
from qyard.manager.workflows.node_names import NodeNames
from qyard.model.progress import Standing
from qyard.workflow.outline import Outline

NODES_PER_PAGE = 25
MAX_PROBLEM_CHARS = 300
_PER_STEP = 8_192


class Outlines:
    def __init__(self, engine: Engine, names: NodeNames) -> None:
        self._engine, self._names = engine, names
        self._made = WeakKeyDictionary[Run, Outline]()
        self._making = asyncio.Lock()

    async def tell(self, query: OutlineQuery, caller: Caller) -> WorkflowOutline:
        run = await self._names.workflow(query.id, caller)
        outline = await self._outline(run)
        boxes = [Box(label, row, {}, node) for label, row, node in outline.boxes]
        wanted, listed, turns = set(query.states or Standing), list[int](), Turns()
        for at in range(0, len(outline.box_of), _PER_STEP):
            step = slice(at, at + _PER_STEP)
            pairs = partial(zip, outline.box_of[step], run.flow.board.standings[step], strict=True)
            waiting = Standing.WAITING if run.cluster.live else Standing.CANCELLED
            chosen = set()
            for (box, standing), count in Counter(pairs()).items():
                shown = waiting if standing is Standing.WAITING else standing
                boxes[box].counts[shown] = boxes[box].counts.get(shown, 0) + count
                if shown in wanted and query.box in (None, box):
                    chosen.add((box, standing))
            if chosen and len(listed) <= NODES_PER_PAGE and step.stop > query.start:
                places = (place for place, pair in enumerate(pairs(), at) if pair in chosen)
                listed += islice((p for p in places if p >= query.start), NODES_PER_PAGE + 1)
            await turns.pause_if_due()
        nodes = [_listed(run, place) for place in listed[:NODES_PER_PAGE]]
        following = listed[NODES_PER_PAGE] if len(listed) > NODES_PER_PAGE else None
        await self._engine.journal.settled()
        return WorkflowOutline(boxes, outline.arrows, outline.has_all_arrows, nodes, following)

    async def _outline(self, run: Run) -> Outline:
        if run not in self._made:
            async with self._making:
                if run not in self._made:
                    await Turns().finish((outline := Outline()).draw(run.flow.graph))
                    self._made[run] = outline
        return self._made[run]


def _listed(run: Run, place: int) -> ListedNode:
    problem = run.flow.board.row(place).problem[:MAX_PROBLEM_CHARS]
    return ListedNode(run.flow.graph.nodes[place].name, run.standing(place), problem)
