"""How a node's packets travel: in datagrams where they fit and get through, else in a tunnel.

The tunnel is one TLS connection. It is opened when needed and closed when idle.
"""

import asyncio
import contextlib
import logging
import socket
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Protocol

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from qyard.host.clock import boot_ms
from qyard.host.logs import about
from qyard.model import foreign, messages
from qyard.model.errors import RefusedError
from qyard.uplink.scout import Scout, open_udp
from qyard.volunteering.node import Disowned, Welcomed
from qyard.wire import packets, pieces, tls
from qyard.wire.addresses import Address, format_address
from qyard.wire.framed_protocol import Framed
from qyard.wire.noise import ForgeryError
from qyard.wire.tokens import Token

DATAGRAM_ROUNDS = 3  # Of the manager's addresses, before each round of trying a tunnel.
TUNNEL_IDLE_S = 5
CONNECT_TIMEOUT_S = 15
QUEUEING_MS = 1_000  # A connection that has taken so long is waiting in the manager's queue.
MAX_QUEUED_PACKETS = 64
HEARTBEATS_IN_PIECES = 3  # Unanswered. Then they take the tunnel too, which mends losses.
RECEIVE_BUFFER_BYTES = 1 << 20


class Identity(Protocol):
    name: str
    key: Ed25519PrivateKey


class Refused(msgspec.Struct, frozen=True):
    reason: str


Arrival = messages.Downstream | Welcomed | Disowned | Refused
decode_message: Callable[[bytes], messages.Downstream | None] = foreign.reader(messages.Downstream)
_decode = foreign.reader(messages.Downstream | messages.Piece)
log = logging.getLogger(__name__)


def _is_answered(message: messages.Upstream) -> bool:
    has_results = isinstance(message, messages.Report) and bool(message.results)
    return has_results or isinstance(message, messages.Heartbeat | messages.OutputChunk)


class Carrier:
    def __init__(
        self, token: Token, identity: Identity, deliver: Callable[[Arrival], None]
    ) -> None:
        self.token = token
        self.address = token.addresses[0]
        self.has_probed = False  # Its first address has answered on TCP, and so gets more tries.
        self._identity, self._deliver = identity, deliver
        self._loop = asyncio.get_running_loop()
        self._greeting: packets.Greeting | None = None
        self._session: packets.Session | None = None
        self._first_address = 0
        self._udp: tuple[socket.socket, Address] | None = None
        self._tunnel: Framed | None = None
        self._tunnel_task: asyncio.Task[None] | None = None
        self._tunnel_address = self.address
        self._tunnel_only = False
        self._queued: deque[bytes] = deque(maxlen=MAX_QUEUED_PACKETS)
        self._epochs: dict[bytes, int] = {}  # The highest so far, by the key of the pool.
        self._scout = Scout(self._follow)
        self._assembly = pieces.Assembly()
        self._hinted_ms = self._dialled_ms = self._cut_heartbeats = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def register(self, tries: int) -> None:
        """Drops the session and says hello, by another route on each further try."""
        addresses = self.token.addresses
        turn, place = divmod(tries - 1, len(addresses))
        if self.has_probed and tries <= 2 * DATAGRAM_ROUNDS:
            turn, place = min(tries - 1, DATAGRAM_ROUNDS), 0
        self.address = addresses[(self._first_address + place) % len(addresses)]
        self._tunnel_only = turn % (DATAGRAM_ROUNDS + 1) == DATAGRAM_ROUNDS
        self._session = None
        self._scout.end()
        self._queued.clear()
        if self._tunnel:
            self._tunnel.abort()  # The manager may have gone without closing it.
        elif not self._tunnel_only and boot_ms() - self._dialled_ms > QUEUEING_MS:
            self._drop_tunnel()  # A busy manager would shake hands for nothing.
        self._greeting = packets.Greeting(self.token, self._identity.name, self._identity.key)
        self._spawn(self._greet(self._greeting))

    def send(self, message: messages.Upstream) -> None:
        if self._session:
            packet = self._session.seal(message)
            if len(packet) <= packets.MAX_DATAGRAM_BYTES or not self._send_cut(message):
                self._transmit(packet)
            if self._tunnel_only and isinstance(message, messages.Heartbeat):
                self._send_datagram(packets.probe())
            if self.token.has_standby and _is_answered(message):
                self._scout.begin(self.token.addresses, self._session.id)

    def introduction(self) -> tuple[Address, bytes, str] | None:
        """For an HTTP request: the manager's address and fingerprint, and a ticket."""
        if self._session is None:
            return None
        return self.address, self.token.fingerprint, self._session.seal(messages.Ticket()).hex()

    async def _greet(self, greeting: packets.Greeting) -> None:
        try:
            sock, target = await open_udp(self.address)
        except OSError as error:
            log.warning("cannot reach %s: %s", format_address(self.address), error)
            return
        if greeting is not self._greeting:
            sock.close()
            return
        if self._udp:
            self._loop.remove_reader(self._udp[0])
            self._udp[0].close()
        self._udp = sock, target
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        self._loop.add_reader(sock, self._read_datagrams, sock)
        self._transmit(greeting.packet)

    def _read_datagrams(self, sock: socket.socket) -> None:
        for _ in range(256):
            try:
                packet = sock.recv(packets.MAX_DATAGRAM_BYTES)
            except OSError:
                return
            if (
                self._tunnel_only
                and self._session
                and packet == packets.unknown(packets.NO_SESSION)
            ):
                log.info("UDP gets through again")
                self._tunnel_only = False
                self._send_datagram(self._session.seal(messages.Attach()))
                self._drop_tunnel()
            self._receive(packet)

    def _transmit(self, packet: bytes) -> None:
        if len(packet) <= packets.MAX_DATAGRAM_BYTES and not self._tunnel_only:
            self._send_datagram(packet)
        elif self._tunnel and self._tunnel.is_open:
            self._tunnel.offer(packet)
        else:
            self._queued.append(packet)
            self._dial()

    def _send_cut(self, message: messages.Upstream) -> bool:
        """Returns whether no tunnel is needed."""
        if not self._session or self._tunnel_only or (self._tunnel and self._tunnel.is_open):
            return False
        for piece in (cut := pieces.cut(message)):
            self._send_datagram(self._session.seal(piece))
        self._cut_heartbeats += isinstance(message, messages.Heartbeat)
        return bool(cut) and self._cut_heartbeats <= HEARTBEATS_IN_PIECES

    def _send_datagram(self, packet: bytes) -> None:
        if self._udp:
            with contextlib.suppress(OSError):  # To the protocol, one more lost datagram.
                self._udp[0].sendto(packet, self._udp[1])

    def _dial(self) -> None:
        if self._tunnel and self._tunnel.is_open:
            self._attach()
            return
        task = self._tunnel_task
        if task and not self._tunnel and self._tunnel_address != self.address:
            task.cancel()
        elif task and not task.done() and not self._tunnel:
            return
        self._tunnel, self._tunnel_address, self._dialled_ms = None, self.address, boot_ms()
        self._tunnel_task = self._spawn(self._run_tunnel(self.address))

    async def _run_tunnel(self, address: Address) -> None:
        tunnel = Framed(lambda packet, _: self._receive(packet))
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                context = tls.client_context(tls.TUNNEL)
                opened = await self._loop.create_connection(lambda: tunnel, *address, ssl=context)
            peer = opened[0].get_extra_info("ssl_object")
            tls.check_pin(peer, self.token.fingerprint, format_address(address))
        except (OSError, RefusedError) as error:
            tunnel.abort()
            log.warning("cannot reach %s: %s", format_address(address), str(error) or "no answer")
            return
        self._tunnel = tunnel
        self._attach()
        while self._queued:
            tunnel.offer(self._queued.popleft())
        await tunnel.close_when_idle(TUNNEL_IDLE_S, keep=lambda: self._tunnel_only)

    def _drop_tunnel(self) -> None:
        """After an outage thousands have tried one, and the manager has few places."""
        if self._tunnel:
            self._tunnel.abort()
        elif self._tunnel_task:
            self._tunnel_task.cancel()
        self._tunnel = self._tunnel_task = None

    def _attach(self) -> None:
        if self._session and self._tunnel:
            self._tunnel.offer(self._session.seal(messages.Attach()))

    def _receive(self, packet: bytes) -> None:
        kind, session = packets.kind_of(packet), self._session
        if kind == packets.SEALED and session and (plain := session.open(packet)):
            self._scout.end()
            if isinstance(message := _decode(plain), messages.Piece):
                message = decode_message(whole) if (whole := self._assembly.add(message)) else None
            if isinstance(message, messages.Renewal):
                self._cut_heartbeats = 0
            if isinstance(message, messages.Dial):
                self._dial()
            elif message and not isinstance(message, messages.Piece):
                self._deliver(message)
        elif kind == packets.WELCOME and self._greeting:
            with contextlib.suppress(ForgeryError):
                welcome, epoch = self._greeting.read_welcome(packet), self._greeting.epoch
                if self._is_current(epoch):
                    self._begin(*welcome)
        elif kind == packets.UNKNOWN and session:
            names_session = packets.session_of(packet) == session.id
            if names_session or boot_ms() - self._hinted_ms > 1_000:
                self._hinted_ms = boot_ms()
                if self.token.has_standby:
                    self._scout.end()
                    self._scout.begin(self.token.addresses, session.id, at_once=True)
                self._deliver(Disowned(names_session))

    def _is_current(self, epoch: int) -> bool:
        if 0 < epoch < self._epochs.get(pool := self.token.manager_key, 0):
            log.warning("ignored %s, which has been superseded", format_address(self.address))
            return False
        if epoch:
            self._epochs[pool] = epoch
        return True

    def _follow(self, successor: Address) -> None:
        if successor in self.token.addresses:
            self._first_address = self.token.addresses.index(successor)
        self._deliver(Disowned(names_session=True))

    def _begin(self, session: packets.Session, refusal: str) -> None:
        self._greeting = None
        if refusal:
            self._deliver(Refused(refusal))
            return
        self._session, self._assembly, self._cut_heartbeats = session, pieces.Assembly(), 0
        if self.address in self.token.addresses:
            self._first_address = self.token.addresses.index(self.address)
        how = " through a TLS tunnel, since UDP had no answer" * self._tunnel_only
        if not self._tunnel_only:
            self._drop_tunnel()
        where, name = format_address(self.address), self._identity.name
        log.info(
            "joined %s as %s%s", where, name, how, extra=about("joined", address=where, node=name)
        )
        self._attach()
        self._deliver(Welcomed())

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
