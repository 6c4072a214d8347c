"""Bulletins on the links: heard from the sites below, and sent to the pool above."""

import asyncio
import logging
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

import msgspec

from qyard.gazetteer.herald import Herald
from qyard.gazetteer.holdings import Holdings
from qyard.gazetteer.limits import MAX_BULLETIN_BYTES
from qyard.host.clock import boot_ms
from qyard.host.pacer import Pacer
from qyard.manager.pacing import Turns
from qyard.manager.sessions.gateway import Gateway
from qyard.manager.site.upstream import Upstream
from qyard.model.bulletins import TOPIC, Bulletin, BulletinReceipt
from qyard.model.messages import Note
from qyard.scheduling.node_view import NodeView

LONGEST_READING_MS = 50  # For one bulletin. Only long expressions come near it.
WARN_PERIOD_MS = 600_000  # For each site.

_encode = msgspec.msgpack.encode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
log = logging.getLogger(__name__)


class Inbox:
    """It holds one bulletin of each site, and shares the time to read them fairly by their size."""

    def __init__(self, gateway: Gateway, holdings: Holdings, on_change: Callable[[], None]) -> None:
        self._gateway, self._holdings, self._on_change = gateway, holdings, on_change
        self._waiting: dict[str, tuple[NodeView, int, bytes]] = {}
        self._order: list[tuple[int, str]] = []
        self._served_bytes = 0  # What a site that had always been waiting would have had read.
        self._warned_ms: dict[str, int] = {}
        self._stirred = asyncio.Event()
        gateway.on_note[TOPIC] = self._take

    def _take(self, site: NodeView, body: bytes) -> None:
        if site.session and site.name not in self._waiting and len(body) <= MAX_BULLETIN_BYTES:
            self._waiting[site.name] = site, site.session, body
            heappush(self._order, (self._served_bytes + len(body), site.name))
            self._stirred.set()

    async def run(self) -> None:
        while await self._stirred.wait():
            self._stirred.clear()
            turns = Turns()
            while self._order:
                site, session, body = self._waiting.pop(heappop(self._order)[1])
                self._served_bytes += 1 + len(body) // (len(self._order) + 1)
                if site.session == session:
                    self._read(site.name, session, body)
                await turns.pause_if_due()

    def _read(self, name: str, session: int, body: bytes) -> None:
        try:
            bulletin = msgspec.msgpack.decode(body, type=Bulletin)
        except _UNREADABLE:
            return
        now_ms, looks = boot_ms(), count()

        def is_time_up() -> bool:
            return next(looks) > 0 and boot_ms() > now_ms + LONGEST_READING_MS

        if (receipt := self._holdings.hear(name, session, bulletin, now_ms, is_time_up)) is None:
            return
        self._gateway.send(session, Note(TOPIC, _encode(receipt)))
        self._on_change()
        for path, why in receipt.refusals.items():
            if now_ms >= self._warned_ms.get(name, -WARN_PERIOD_MS) + WARN_PERIOD_MS:
                self._warned_ms[name] = now_ms
                log.warning("the directory refuses %r: %s", f"{name}/{path}".rstrip("/"), why)


class Outbox:
    def __init__(self, upstream: Upstream, holdings: Holdings) -> None:
        self._upstream, self._holdings = upstream, holdings
        self._herald: Herald | None = None
        self._pacer = Pacer(self._tick)
        upstream.on_note[TOPIC] = self._hear
        upstream.on_session.append(self._greet)

    def open(self) -> None:
        """Once the pool's own section is whole."""
        self._herald = Herald(self._holdings)
        self.stir()

    def stir(self) -> None:
        if self._upstream.is_joined:
            self._pacer.soon()

    def _greet(self) -> None:
        if self._herald:
            self.open()

    def _tick(self) -> int | None:
        if not (self._herald and self._upstream.is_joined):
            return None
        if bulletin := self._herald.speak(now_ms := boot_ms()):
            self._upstream.send_note(TOPIC, _encode(bulletin))
        return self._herald.wake_at_ms(now_ms)

    def _hear(self, body: bytes) -> None:
        try:
            receipt = msgspec.msgpack.decode(body, type=BulletinReceipt)
        except _UNREADABLE:
            return
        for path, why in self._herald.hear(receipt, boot_ms()).items() if self._herald else ():
            log.warning("the upstream's directory refuses %s: %.500r", path or "this site", why)
        self.stir()
