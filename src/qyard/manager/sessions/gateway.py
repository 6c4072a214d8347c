"""The manager's end of the nodes' sessions: handshakes, seals, and the route to each node."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable

import msgspec

from qyard.manager.doors.credentials import EXPIRED, Credentials
from qyard.manager.engine import Engine
from qyard.manager.sessions.greetings import Greetings
from qyard.manager.sessions.hellos import Hellos
from qyard.manager.sessions.vetting import vetted_report, vetted_usage
from qyard.model import foreign, messages
from qyard.scheduling.effects import Admit, Close, Send
from qyard.scheduling.manager import Expelled, Heard
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.roster import Hello
from qyard.wire import packets, pieces
from qyard.wire.addresses import Address
from qyard.wire.framed_protocol import Framed
from qyard.wire.noise import ForgeryError

MAX_QUEUED_PACKETS = 16  # For one node, while it opens a tunnel.
DATAGRAMS_PER_TURN = 256
# Waking up costs more than a heartbeat does, so in a large pool they are left to gather.
NAPS_FROM_NODES, NAP_S, DATAGRAMS_OF_A_LULL = 500, 0.02, 40
MAX_MESSAGE_BYTES = 8 << 20  # From a node.
MAX_IDLE_FRAMES = 128  # That open nothing, in one tunnel. A restart of qm causes up to half.
_NOT_FOR_NODES = "its token is not one for nodes"

_TICKET = msgspec.msgpack.encode(messages.Ticket())

Route = Address | Framed
_decode = foreign.reader(messages.Upstream | messages.Piece)


class Tunnel(Framed):
    """Until it has carried something genuine, it takes only what would fit a datagram."""

    def __init__(self, on_frame: Callable[[bytes, Framed], None]) -> None:
        super().__init__(on_frame, packets.MAX_DATAGRAM_BYTES)
        self.idle_frames = 0

    @property
    def is_known(self) -> bool:
        return self.reader.limit == MAX_MESSAGE_BYTES


class _Link:
    __slots__ = (
        *("address", "assembly", "queued", "session", "site_file", "token_id", "tunnel"),
        "version",
    )

    def __init__(self, session: packets.Session, token_id: bytes) -> None:
        self.session, self.token_id = session, token_id
        self.address: Address | None = None  # None while the node sends everything by tunnel.
        self.tunnel: Framed | None = None
        self.queued: deque[bytes] | None = None
        self.assembly = pieces.Assembly()
        self.site_file: str | None = None  # As in that version of its profile.
        self.version = 0


class Gateway:
    def __init__(self, sock: socket.socket, credentials: Credentials, engine: Engine) -> None:
        self.on_output: Callable[[int, messages.OutputChunk | messages.Tail], None]
        self.on_note: dict[str, Callable[[NodeView, bytes], None]] = {}  # From sites, by topic.
        self.on_answer: Callable[[int, messages.Volunteer | messages.Decline], None]
        self._sock, self._credentials, self._engine = sock, credentials, engine
        self.epoch = 0
        self._links: dict[int, _Link] = {}
        self._receptions: dict[int, tuple[packets.Reception, Route, bytes]] = {}
        self._greetings, self._hellos = Greetings(), Hellos(self._screen)
        self._second, self._good_tokens = 0, set[bytes]()
        self._site_file, self._site_digest = messages.SiteFile(""), ""
        engine.to_nodes = self._perform
        sock.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._nap: asyncio.TimerHandle | None = None
        self._listen()

    def close(self) -> None:
        self._loop.remove_reader(self._sock)
        if self._nap:
            self._nap.cancel()

    def announce_restart(self) -> None:
        """Saves idle nodes the wait for their next heartbeat."""
        for node in self._engine.core.roster.nodes.values():
            if node.record.address:
                self._transmit(packets.unknown(packets.NO_SESSION), node.record.address)

    def new_tunnel(self) -> Tunnel:
        def take(packet: bytes, _: Framed) -> None:
            if not self._receive(packet, tunnel):
                tunnel.idle_frames += 1
                if tunnel.idle_frames > MAX_IDLE_FRAMES:
                    tunnel.abort()

        tunnel = Tunnel(take)
        return tunnel

    def send(self, session: int, message: messages.Downstream) -> None:
        if (link := self._links.get(session)) is None:
            return
        packet = link.session.seal(message)
        if link.address and len(packet) <= packets.MAX_DATAGRAM_BYTES:
            self._transmit(packet, link.address)
        elif link.tunnel and link.tunnel.is_open:
            link.tunnel.offer(packet)
        elif link.address and (cut := pieces.cut(message)):
            for piece in cut:
                self._transmit(link.session.seal(piece), link.address)
        elif link.address:
            link.queued = link.queued or deque(maxlen=MAX_QUEUED_PACKETS)
            link.queued.append(packet)
            self._transmit(link.session.seal(messages.Dial()), link.address)

    def send_signed(self, node: NodeView, message: messages.Downstream) -> None:
        """For what makes a node run something. One that switches no user needs no signature."""
        if (session := node.session) is not None:
            if node.profile.is_shared:
                signer = self._credentials.signer
                message = signer.sign(message, node.record.key, node.incarnation, session)
            self.send(session, message)

    def publish(self, site_file: str) -> None:
        self._site_file = messages.SiteFile(site_file)
        self._site_digest = self._site_file.digest
        for link in self._links.values():
            self._bring_up_to_date(link)

    async def expel_revoked(self) -> None:
        self._good_tokens.clear()
        for link in [link for link in self._links.values() if self._is_revoked(link)]:
            self._expel(link)

    def redeem(self, ticket: str) -> NodeView | None:
        """The node whose session sealed it. Like any packet, it is good once."""
        try:
            packet = bytes.fromhex(ticket)
        except ValueError:
            return None
        is_sealed = packets.kind_of(packet) == packets.SEALED
        link = self._links.get(packets.session_of(packet)) if is_sealed else None
        if link and link.session.open(packet) == _TICKET:
            return self._engine.core.roster.sessions.get(link.session.id)
        return None

    def _perform(self, effect: Send | Admit | Close) -> None:
        match effect:
            case Send(session, messages.Assign() as assign):
                if node := self._engine.core.roster.sessions.get(session):
                    self.send_signed(node, assign)
            case Send(session, message):
                self.send(session, message)
            case Admit(number, refusal):
                reception, route, hello = self._receptions.pop(number)
                packet, opened = reception.welcome(number, refusal, self.epoch)
                if not refusal:
                    self._links[number] = _Link(opened, reception.token_id)
                self._greetings.remember(hello, packet)
                self._transmit(packet, route)
            case Close(session):
                self._links.pop(session, None)

    def _transmit(self, packet: bytes, route: Route) -> None:
        if isinstance(route, Framed):
            route.offer(packet)
        else:
            with contextlib.suppress(OSError):  # To the protocol, one more lost datagram.
                self._sock.sendto(packet, route)

    def _listen(self) -> None:
        self._loop.add_reader(self._sock, self._read_datagrams)

    def _read_datagrams(self) -> None:
        for count in range(DATAGRAMS_PER_TURN):
            try:
                packet, address = self._sock.recvfrom(packets.MAX_DATAGRAM_BYTES)
            except OSError:
                self._hellos.is_behind = False
                if count < DATAGRAMS_OF_A_LULL and len(self._links) >= NAPS_FROM_NODES:
                    self._loop.remove_reader(self._sock)
                    self._nap = self._loop.call_later(NAP_S, self._listen)
                return
            self._receive(packet, address[:2])
        self._hellos.is_behind = True

    def _receive(self, packet: bytes, route: Route) -> bool:
        """Returns whether it was sealed in a session, and new."""
        kind = packets.kind_of(packet)
        if kind == packets.HELLO and len(packet) <= packets.MAX_DATAGRAM_BYTES:
            if isinstance(route, Framed):
                self._screen(packet, route)
            else:
                self._hellos.add(packet, route)
        elif kind == packets.SEALED:
            session = packets.session_of(packet)
            if (link := self._links.get(session)) is None:
                self._transmit(packets.unknown(session), route)
            elif plain := link.session.open(packet):
                if isinstance(message := _decode(plain), messages.Piece):
                    message = _decode(whole) if (whole := link.assembly.add(message)) else None
                if message and not isinstance(message, messages.Piece):  # Or a later version's.
                    is_small = len(packet) <= packets.MAX_DATAGRAM_BYTES
                    is_chosen = is_small and not isinstance(message, messages.Attach)
                    self._note_route(link, route, is_chosen)
                    self._hear(link, message)
                return True
        return False

    def _screen(self, hello: bytes, route: Route) -> None:
        """A handshake costs a hundred times what it costs to send a hello."""
        greetings = self._greetings
        if (answer := greetings.answer_to(hello)) is not None:
            if answer:
                self._transmit(answer, route)
        elif not greetings.is_flooded or self._credentials.find(packets.token_of(hello)):
            greetings.remember(hello, b"")
            try:
                self._greet(hello, route)
            except ForgeryError:
                greetings.note_forgery(hello)

    def _greet(self, packet: bytes, route: Route) -> None:
        credentials = self._credentials
        reception = packets.Reception(packet, credentials.manager_private_key, credentials.key)
        grant = credentials.find(reception.token_id)
        refusal = grant.refusal() if grant and grant.kind != "user" else _NOT_FOR_NODES
        refusal = refusal if grant else "its token was revoked"
        if grant and grant.kind == "site" and reception.identity.name != grant.name:
            refusal = f"its token is for the site {grant.name}"
        # Or a restart of qm would end the jobs of every node whose token has since expired.
        known = self._engine.core.roster.nodes.get(reception.identity.name)
        is_busy = known and known.attempts and known.record.key == reception.identity.key
        if grant and grant.only_name not in ("", reception.identity.name):
            refusal = f"its token is for the pilot {grant.only_name}, which has started before"
        if grant is None or (refusal and not (refusal == EXPIRED and is_busy)):
            answer, _ = reception.welcome(packets.NO_SESSION, refusal)
            self._greetings.remember(packet, answer)
            self._transmit(answer, route)
            return
        session, identity = 1 + secrets.randbits(62), reception.identity
        self._receptions[session] = reception, route, packet
        address = None if isinstance(route, Framed) else route
        terms = (grant.only_owner, grant.personal, grant.kind == "site")
        self._engine.step(Hello(session, identity.name, identity.key, address, *terms))

    def _note_route(self, link: _Link, route: Route, would_fit_datagram: bool) -> None:
        if not isinstance(route, Framed):
            link.address = route
            return
        route.reader.limit = MAX_MESSAGE_BYTES
        if link.tunnel not in (None, route) and link.tunnel:
            link.tunnel.abort()
        link.tunnel = route
        if would_fit_datagram:
            link.address = None
        while link.queued:
            route.offer(link.queued.popleft())

    def _hear(self, link: _Link, message: messages.Upstream) -> None:
        session = link.session.id
        if isinstance(message, messages.Report):
            self._engine.step(Heard(session, vetted_report(message)))
        elif isinstance(message, messages.Usage):
            self._engine.step(Heard(session, vetted_usage(message)))
        elif isinstance(message, messages.OutputChunk | messages.Tail):
            self.on_output(session, message)
        elif isinstance(message, messages.Heartbeat):
            self._hear_heartbeat(link, message)
        elif isinstance(message, messages.Note):
            site = self._engine.core.roster.sessions.get(session)
            if site and site.is_site and (listener := self.on_note.get(message.topic)):
                listener(site, message.body)
        elif not isinstance(message, messages.Attach):
            self._engine.step(Heard(session, message))
            if isinstance(message, messages.Volunteer | messages.Decline) and message.shape < 0:
                self.on_answer(session, message)

    def _hear_heartbeat(self, link: _Link, heartbeat: messages.Heartbeat) -> None:
        session = link.session.id
        if not self._is_in_good_standing(link):
            self._expel(link)
            return
        if heartbeat.profile and heartbeat.version > link.version:
            link.site_file, link.version = heartbeat.profile.site_file, heartbeat.version
        # A node does not register until it has the file, so that it runs no job without it.
        if not self._bring_up_to_date(link) or session in self._engine.core.roster.sessions:
            self._engine.step(Heard(session, heartbeat))

    def _bring_up_to_date(self, link: _Link) -> bool:
        """Returns whether the node lacked the pool's cgroup file."""
        if is_behind := link.site_file not in (None, self._site_digest):
            self.send(link.session.id, self._site_file)
        return is_behind

    def _expel(self, link: _Link) -> None:
        """Told that its session is unknown, the node registers again and hears why it may not."""
        self._links.pop(session := link.session.id, None)
        self._engine.step(Expelled(session))
        if route := link.address or link.tunnel:
            self._transmit(packets.unknown(session), route)

    def _is_in_good_standing(self, link: _Link) -> bool:
        """Thousands of nodes share a token, whose file is read once a second for all of them."""
        if self._second != (second := int(time.monotonic())):
            self._second, self._good_tokens = second, set()
        if link.token_id not in self._good_tokens and not self._is_revoked(link):
            self._good_tokens.add(link.token_id)
        return link.token_id in self._good_tokens

    def _is_revoked(self, link: _Link) -> bool:
        grant = self._credentials.find(link.token_id)
        return grant is None or grant.revoked
