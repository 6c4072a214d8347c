"""Asks the linked sites whether they would take a job that has not been submitted."""

import asyncio
import contextlib
from collections.abc import Sequence
from itertools import count
from weakref import WeakKeyDictionary

from qyard.host.clock import boot_ms
from qyard.manager.sessions.gateway import Gateway
from qyard.model.messages import Decline, Offer, Volunteer
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.history import with_history
from qyard.scheduling.manager import Manager
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.offers import SITE_PATIENCE_MS, sketch_of
from qyard.scheduling.shapes import Shapes

SENDINGS = 4  # Of one offer, within the patience.
_FIRST_NUMBER = -(1 << 40)  # Shapes count up from 1, and offers that a site passes on down from -1.

Word = Volunteer | Decline


class Canvassing:
    def __init__(self, core: Manager, gateway: Gateway) -> None:
        self._core, self._gateway, self._numbers = core, gateway, count(_FIRST_NUMBER, -1)
        self._awaited: dict[tuple[int, int], asyncio.Future[Word]] = {}
        self._unanswered_ms = WeakKeyDictionary[NodeView, int]()
        gateway.on_answer = self._hear

    async def ask(
        self, sites: Sequence[NodeView], cluster: Cluster, proc: int
    ) -> list[Word | None]:
        """None for one that is silent. It is not waited for again until it has been heard."""
        spec, shapes = cluster.spec(proc), Shapes()
        shapes.nodes_read(self._core.backlog.shapes.read_by_nodes)
        shape = shapes.of(spec, with_history(cluster, proc), set(), "")
        sketch = sketch_of(spec, shape, self._core.rules)
        offer = Offer(next(self._numbers), shape.text, sketch.requests, 1, sketch=sketch)
        return await asyncio.gather(*[self._ask_one(site, offer) for site in sites])

    async def _ask_one(self, site: NodeView, offer: Offer) -> Word | None:
        session, began_ms = site.session, boot_ms()
        if session is None or site.heard_ms < self._unanswered_ms.get(site, 0):
            return None
        word = self._awaited[session, offer.shape] = asyncio.Future[Word]()
        try:
            for _ in range(SENDINGS):
                self._gateway.send(session, offer)
                await asyncio.wait([word], timeout=SITE_PATIENCE_MS / 1000 / SENDINGS)
                if word.done():
                    return word.result()
        finally:
            del self._awaited[session, offer.shape]
        self._unanswered_ms[site] = began_ms
        return None

    def _hear(self, session: int, word: Word) -> None:
        with contextlib.suppress(KeyError, asyncio.InvalidStateError):  # It is late, or a repeat.
            self._awaited[session, word.shape].set_result(word)
