"""A node and a manager that have real keys and real sockets, and say whatever a test likes."""

import contextlib
import getpass
import itertools
import queue
import socket
import threading

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.credentials import Credentials, Grant
from qyard.model import messages
from qyard.model.attempts import Result
from qyard.model.states import Outcome
from qyard.wire import packets, tls
from qyard.wire.frames import FrameReader, frame
from qyard.wire.tokens import read_token

PATIENCE_S = 90
PROFILE = messages.Profile(
    '[Requirements = true; FileSystemDomain = "here"]', {"cpus": 4, "memory": 1_000}
)


class _End:
    """Of a tunnel, in which nothing is lost or overtaken."""

    def _take(self, sock):
        self.sock, self._reader = sock, FrameReader()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send_packet(self, packet):
        self.sock.sendall(frame(packet))

    def next_packet(self):
        while (packet := self._reader.next()) is None:
            if not (data := self.sock.recv(1 << 16)):
                raise ConnectionResetError
            self._reader.feed(data)
        return packet

    def send(self, message):
        """Bytes are sealed as they are."""
        raw = msgspec.Raw(message) if isinstance(message, bytes) else message
        self.send_packet(self.session.seal(raw))


class Node(_End):
    def __init__(self, token_path, name, kind="node", profile=PROFILE):
        self.token, self.name, self.profile = read_token(str(token_path), kind), name, profile
        self.key, self._clock, self.sock = Ed25519PrivateKey.generate(), itertools.count(1), None

    def greet(self):
        self.close()
        plain = socket.create_connection(self.token.addresses[0], PATIENCE_S)
        self._take(tls.client_context(tls.TUNNEL).wrap_socket(plain))
        greeting = packets.Greeting(self.token, self.name, self.key)
        self.send_packet(greeting.packet)
        self.session, refusal = greeting.read_welcome(self.next_packet())
        assert not refusal
        self.send(messages.Attach())

    def register(self):
        self.greet()
        self.version = 1
        return self.beat(messages.Holdings(str(next(self._clock)), (), ()))

    def heartbeat(self, holdings=None):
        return messages.Heartbeat(next(self._clock), self.version, self.profile, holdings)

    def beat(self, holdings=None):
        """All that it is told until a heartbeat is answered, which is after the next commit."""
        self.send(heartbeat := self.heartbeat(holdings))
        heard = []
        while True:
            if packets.kind_of(packet := self.next_packet()) == packets.UNKNOWN:
                return self.register()
            message = msgspec.msgpack.decode(self.session.open(packet), type=messages.Downstream)
            if isinstance(message, messages.Renewal) and message.sent_ms == heartbeat.sent_ms:
                return heard
            heard.append(message)

    def answers_to(self, heard):
        """Those of a good node, on which jobs take no time."""
        for message in heard:
            if isinstance(message, messages.Offer):
                yield messages.Volunteer(message.shape, self.version, 4)
            elif isinstance(message, messages.Assign):
                serials = tuple(attempt.serial for attempt in message.attempts)
                yield messages.Report(started=serials)
                ends = (Result(n, Outcome.EXITED, started_at=1, wall_ms=999) for n in serials)
                yield messages.Report(results=tuple(ends))

    def work(self):
        for answer in self.answers_to(self.beat()):
            self.send(answer)

    def ticket(self):
        return self.session.seal(messages.Ticket()).hex()

    def close(self):
        if self.sock:
            self.sock.close()


class Manager(_End):
    """It answers no datagram, so its node soon takes to the tunnel. It serves no files."""

    def __init__(self, user, path, kind="node"):
        user.run("qm", "init", path, "--listen", "127.0.0.1:0", "--user", getpass.getuser())
        directory = PoolDirectory(str(path))
        self._credentials, self._clock = Credentials(directory), itertools.count(1)
        self._listener, self._datagrams = directory.bind()
        self._listener.setblocking(True)
        self.token_path = path / "token"
        self.token_path.write_text(str(self._credentials.issue(Grant(kind, "below"))))
        self._tunnels, self.sock, self.version = queue.SimpleQueue(), None, 0
        context = tls.server_context(directory.tls_path)
        threading.Thread(target=self._accept, args=(context,), daemon=True).start()

    def start_qd(self, user, directory):
        words = ("--join", self.token_path, "--dir", directory, "--cpus", 2, "--single-user")
        with directory.with_suffix(".log").open("ab") as log:
            return user.start("qd", *words, stdout=log, stderr=log)

    def _accept(self, context):
        while True:
            try:
                plain = self._listener.accept()[0]
            except OSError:
                return
            plain.settimeout(PATIENCE_S)
            with contextlib.suppress(OSError):
                sock = context.wrap_socket(plain, server_side=True)
                if sock.selected_alpn_protocol() == tls.TUNNEL:
                    self._tunnels.put(sock)
                else:
                    sock.close()

    def hear(self, is_alive=lambda: True):
        """The node's next message. Its hellos and heartbeats are answered."""
        while True:
            assert is_alive()
            with contextlib.suppress(ConnectionError, queue.Empty):
                if self.sock is None:
                    self._take(self._tunnels.get(timeout=0.2))
                if message := self._read(self.next_packet()):
                    return message
                continue
            if self.sock:
                self.sock.close()
            self.sock = None

    def until(self, wanted, is_alive=lambda: True):
        while not (found := wanted(self.hear(is_alive))):
            pass
        return found

    def renewal(self, heartbeat):
        return messages.Renewal(heartbeat.sent_ms, heartbeat.version, 600_000, 1_000)

    def _read(self, packet):
        keys = self._credentials
        if packets.kind_of(packet) == packets.HELLO:
            reception = packets.Reception(packet, keys.manager_private_key, keys.key)
            welcome, self.session = reception.welcome(next(self._clock))
            return self.send_packet(welcome)
        if not (plain := self.session.open(packet)):
            return None
        message = msgspec.msgpack.decode(plain, type=messages.Upstream)
        if isinstance(message, messages.Heartbeat):
            self.version = message.version
            self.send(self.renewal(message))
        return message

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        for sock in filter(None, (self._listener, self._datagrams, self.sock)):
            sock.close()
