"""Accepts connections up to a cap, and tells apart the three things that share a port.

A relayed foreground stream, which is sealed end to end, begins with a zero byte. Everything else
on TCP is TLS, in which ALPN tells a node's tunnel from HTTP.
"""

import asyncio
import contextlib
import logging
import select
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from qyard.manager.doors.access import Access, peer_uid
from qyard.manager.doors.failed_logins import source_of
from qyard.manager.doors.loitering import Loitering
from qyard.manager.doors.relay import Relay
from qyard.manager.sessions.gateway import Tunnel
from qyard.wire import tls
from qyard.wire.line import RELAY_MARK

GREETING_TIMEOUT_S = 10  # For each of the first byte, the TLS handshake, and a credential.
STALL_S = 20  # For a body that stops coming, and for an answer that is not read.
TUNNEL_IDLE_S = 60  # A node closes its own much sooner, or sends heartbeats through it.
HUNG_UP_PER_TURN = 256

log = logging.getLogger(__name__)


class _Switch(asyncio.Protocol):
    """Stands in for a protocol that can be chosen only after the TLS handshake."""

    def __init__(self, choose: Callable[[asyncio.BaseTransport], asyncio.Protocol]) -> None:
        self._choose = choose
        self.chosen = asyncio.Protocol()
        self.closed = asyncio.Event()
        self.drains = 0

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
        self.drains += 1
        self.chosen.resume_writing()

    async def closes_within(self, timeout_s: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self.closed.wait()
        return self.closed.is_set()


async def _abort_when_unread(switch: _Switch, transport: asyncio.Transport) -> None:
    before = None
    while not switch.closed.is_set():
        unsent = transport.get_write_buffer_size()
        if unsent and before == (unsent, switch.drains):
            transport.abort()
        before = unsent, switch.drains
        await switch.closes_within(STALL_S)


def _has_hung_up(sock: socket.socket) -> bool:
    (poll := select.poll()).register(sock, select.POLLRDHUP)
    return bool(poll.poll(0))


class Doorway:
    def __init__(
        self,
        http: Callable[[], asyncio.Protocol],
        tunnel: Callable[[], Tunnel],
        relay: Relay,
        access: Access,
    ) -> None:
        self._http, self._tunnel, self._relay = http, tunnel, relay
        self._access, self._by_uid = access, Counter[int]()
        self._loitering = Loitering()
        self._loop = asyncio.get_running_loop()
        self._visits: set[asyncio.Task[None]] = set()

    async def serve(
        self, listener: socket.socket, context: ssl.SSLContext | None, cap: int
    ) -> None:
        """Beyond the cap, callers wait in the kernel's queue."""
        listener.setblocking(False)
        room, warned_until_s = asyncio.Semaphore(cap), 0.0
        while True:
            await room.acquire()
            try:
                sock, peer = await self._accept(listener, is_remote=bool(context))
            except OSError as error:
                if time.monotonic() >= warned_until_s:
                    log.warning("cannot accept a connection: %s", error)
                    warned_until_s = time.monotonic() + 60
                room.release()
                await asyncio.sleep(0.1)
                continue
            if context:
                admitting = self._admit_remote(sock, context, source_of(peer[0]), cap)
            else:
                admitting = self._admit_local(sock, cap)
            self._visits.add(visit := asyncio.create_task(admitting))
            visit.add_done_callback(self._visits.discard)
            visit.add_done_callback(lambda _: room.release())

    async def _accept(
        self, listener: socket.socket, *, is_remote: bool
    ) -> tuple[socket.socket, Any]:
        """After an outage thousands in the queue have hung up, and must not each take a turn."""
        while True:
            sock, peer = await self._loop.sock_accept(listener)
            with contextlib.suppress(BlockingIOError):
                for _ in range(HUNG_UP_PER_TURN if is_remote else 0):
                    if not _has_hung_up(sock):
                        break
                    sock.close()
                    sock, peer = listener.accept()
                    sock.setblocking(False)
            if sock.fileno() >= 0:
                return sock, peer

    async def _admit_remote(
        self, sock: socket.socket, context: ssl.SSLContext, source: str, cap: int
    ) -> None:
        if self._loitering.has_had_enough(source, cap // 2):
            sock.close()
            return
        with self._loitering.watching(source) as on_proof:
            await self._receive(sock, context, on_proof)

    async def _admit_local(self, sock: socket.socket, cap: int) -> None:
        """No local user can take all the places, even with connections that never ask anything."""
        if (uid := peer_uid(sock)) is None or self._access.is_keeper(uid):
            await self._receive(sock, None, lambda: None)
        elif self._by_uid[uid] >= cap // 2:
            sock.close()
        else:
            self._by_uid[uid] += 1
            try:
                await self._receive(sock, None, lambda: None)
            finally:
                self._by_uid[uid] -= 1

    async def _receive(
        self, sock: socket.socket, context: ssl.SSLContext | None, on_proof: Callable[[], None]
    ) -> None:
        with sock, contextlib.suppress(OSError):
            if context:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            first = await asyncio.wait_for(self._peek(sock), GREETING_TIMEOUT_S)
            if first == RELAY_MARK:
                await self._relay.serve(sock, on_proof)
            elif first:
                if context:  # Under TLS only the kernel sees that nothing is being read.
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_S * 1000)
                await self._converse(socket.socket(fileno=sock.detach()), context, on_proof)

    async def _peek(self, sock: socket.socket) -> bytes:
        readable = asyncio.Event()
        self._loop.add_reader(sock.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(sock.fileno())
        return sock.recv(1, socket.MSG_PEEK)

    async def _converse(
        self, sock: socket.socket, context: ssl.SSLContext | None, on_proof: Callable[[], None]
    ) -> None:
        switch = _Switch(self._choose)
        timeout_s = GREETING_TIMEOUT_S if context else None
        transport, _ = await self._loop.connect_accepted_socket(
            lambda: switch, sock, ssl=context, ssl_handshake_timeout=timeout_s
        )
        await switch.closes_within(GREETING_TIMEOUT_S)
        tunnel = switch.chosen if isinstance(switch.chosen, Tunnel) else None
        if not (tunnel.is_known if tunnel else self._access.may_stay(switch.chosen)):
            transport.abort()
        else:
            on_proof()
            if tunnel:
                await tunnel.close_when_idle(TUNNEL_IDLE_S)
            elif not context:
                await _abort_when_unread(switch, transport)
        await switch.closed.wait()
        self._access.forget(switch.chosen)

    def _choose(self, transport: asyncio.BaseTransport) -> asyncio.Protocol:
        secured = transport.get_extra_info("ssl_object")
        if secured and secured.selected_alpn_protocol() == tls.TUNNEL:
            return self._tunnel()
        return self._http()
