"""Accepts connections up to a cap, and tells apart the three things that share a port.

A relayed foreground stream, which is sealed end to end, begins with a zero byte. Everything else
on TCP is TLS, in which ALPN tells a node's tunnel from HTTP.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections import Counter
from collections.abc import Callable

from qyard.manager.access import Access, peer_uid
from qyard.manager.relay import Relay
from qyard.wire import tls
from qyard.wire.framed_protocol import Framed
from qyard.wire.frames import MAX_FRAME_BYTES
from qyard.wire.line import RELAY_MARK

GREETING_TIMEOUT_S = 10
TUNNEL_IDLE_S = 60  # A node closes its own much sooner, or sends heartbeats through it.

log = logging.getLogger(__name__)


class _Switch(asyncio.Protocol):
    """Stands in for a protocol that can be chosen only after the TLS handshake."""

    def __init__(self, choose: Callable[[asyncio.BaseTransport], asyncio.Protocol]) -> None:
        self._choose = choose
        self.chosen = asyncio.Protocol()
        self.closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.chosen = self._choose(transport)
        self.chosen.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self.chosen.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.chosen.data_received(data)

    def pause_writing(self) -> None:
        self.chosen.pause_writing()

    def resume_writing(self) -> None:
        self.chosen.resume_writing()


class Doorway:
    def __init__(
        self,
        http: Callable[[], asyncio.Protocol],
        tunnel: Callable[[], Framed],
        relay: Relay,
        access: Access,
    ) -> None:
        self._http, self._tunnel, self._relay = http, tunnel, relay
        self._access, self._by_uid = access, Counter[int]()
        self._loop = asyncio.get_running_loop()
        self._visits: set[asyncio.Task[None]] = set()

    async def serve(
        self, listener: socket.socket, context: ssl.SSLContext | None, cap: int
    ) -> None:
        """Beyond the cap, callers wait in the kernel's queue."""
        listener.setblocking(False)
        room = asyncio.Semaphore(cap)
        while True:
            await room.acquire()
            try:
                sock, _ = await self._loop.sock_accept(listener)
            except OSError as error:
                log.warning("cannot accept a connection: %s", error)
                room.release()
                await asyncio.sleep(0.1)
                continue
            self._visits.add(visit := asyncio.create_task(self._admit(sock, context, cap)))
            visit.add_done_callback(self._visits.discard)
            visit.add_done_callback(lambda _: room.release())

    async def _admit(self, sock: socket.socket, context: ssl.SSLContext | None, cap: int) -> None:
        """No local user can take all the places, even with connections that never ask anything."""
        if (uid := peer_uid(sock)) is None or self._access.is_keeper(uid):
            await self._receive(sock, context)
        elif self._by_uid[uid] >= cap // 2:
            sock.close()
        else:
            self._by_uid[uid] += 1
            try:
                await self._receive(sock, context)
            finally:
                self._by_uid[uid] -= 1

    async def _receive(self, sock: socket.socket, context: ssl.SSLContext | None) -> None:
        with sock, contextlib.suppress(OSError):
            if context:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            first = await asyncio.wait_for(self._peek(sock), GREETING_TIMEOUT_S)
            if first == RELAY_MARK:
                await self._relay.serve(sock)
            elif first:
                await self._converse(socket.socket(fileno=sock.detach()), context)

    async def _peek(self, sock: socket.socket) -> bytes:
        readable = asyncio.Event()
        self._loop.add_reader(sock.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(sock.fileno())
        return sock.recv(1, socket.MSG_PEEK)

    async def _converse(self, sock: socket.socket, context: ssl.SSLContext | None) -> None:
        switch = _Switch(self._choose)
        timeout_s = GREETING_TIMEOUT_S if context else None
        transport, _ = await self._loop.connect_accepted_socket(
            lambda: switch, sock, ssl=context, ssl_handshake_timeout=timeout_s
        )
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(switch.closed.wait(), GREETING_TIMEOUT_S)
        tunnel = switch.chosen if isinstance(switch.chosen, Framed) else None
        is_known = (
            tunnel.reader.limit == MAX_FRAME_BYTES
            if tunnel
            else self._access.may_stay(switch.chosen)
        )
        if not is_known:
            transport.abort()
        elif tunnel:
            await tunnel.close_when_idle(TUNNEL_IDLE_S)
        await switch.closed.wait()
        self._access.forget(switch.chosen)

    def _choose(self, transport: asyncio.BaseTransport) -> asyncio.Protocol:
        secured = transport.get_extra_info("ssl_object")
        if secured and secured.selected_alpn_protocol() == tls.TUNNEL:
            return self._tunnel()
        return self._http()
