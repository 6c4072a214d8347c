"""`qs why` of a job that is at a site: the site is asked."""

import asyncio
import contextlib

import msgspec

from qyard.host.clock import boot_ms
from qyard.manager.sessions.gateway import Gateway
from qyard.model.foreign import UNREADABLE
from qyard.model.messages import Note
from qyard.model.units import format_seconds
from qyard.scheduling.node_view import NodeView

WHY = "why"  # The topic. A question is a serial, and an answer is that and a sentence.
WAITS_S = (0.5, 1, 1.5)
MAX_ANSWER_CHARS = 2_000


class SiteQuestions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._asked: dict[tuple[NodeView, int], asyncio.Future[str]] = {}
        gateway.on_note[WHY] = self._hear

    async def ask(self, site: NodeView, serial: int) -> str:
        answer = self._asked.setdefault((site, serial), asyncio.Future())
        try:
            for wait_s in WAITS_S if site.session else ():
                self._gateway.send(site.session or 0, Note(WHY, msgspec.msgpack.encode(serial)))
                await asyncio.wait([answer], timeout=wait_s)
                if answer.done():
                    return f"At {site.name}: {answer.result()}"
        finally:
            self._asked.pop((site, serial), None)
        left = format_seconds(max(1, (site.expires_ms - boot_ms()) // 1000))
        return f"{site.name} does not answer, and keeps its jobs for another {left}"

    def _hear(self, site: NodeView, body: bytes) -> None:
        with contextlib.suppress(*UNREADABLE):
            serial, text = msgspec.msgpack.decode(body, type=tuple[int, str])
            if (answer := self._asked.get((site, serial))) and not answer.done():
                answer.set_result(text[:MAX_ANSWER_CHARS])
