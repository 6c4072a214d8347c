"""The user's end of a foreground job: runners call back here, and the streams are carried."""

import os
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from qyard.client.connection import Json
from qyard.client.endpoints import Endpoint
from qyard.client.lent_input import LentInput
from qyard.host.files import remove_if_present
from qyard.host.state_dir import listen_unix
from qyard.wire import duplex
from qyard.wire.line import CLIENT, HANDSHAKE_TIMEOUT_S, RELAY_PAIRED, Line, relay_request

MAX_ENDED_KEPT = 64  # One whose last confirmation was lost calls again to get it.


class Terminal:
    """This process's stdin, stdout and stderr, lent to the attempts that call back."""

    def __init__(
        self,
        endpoint: Endpoint,
        stdin: LentInput | None,
        *,
        has_pty: bool = False,
        is_keyed: bool = False,
    ) -> None:
        """A key takes time to make, and lets nobody who learns the secret pose as us."""
        self._endpoint, self.stdin = endpoint, stdin
        self._secret = os.urandom(16).hex()
        self._lock = threading.RLock()
        self._attempts: dict[int, tuple[duplex.Duplex, threading.Thread]] = {}
        self._ended: OrderedDict[int, duplex.Duplex] = OrderedDict()
        self._socket_path = ""
        self.write_error: OSError | None = None
        self.has_begun, self.has_ended = False, threading.Event()  # Of any attempt.
        self.last_word = b""
        self._key = os.urandom(32) if is_keyed else b""
        self._screen = None
        if has_pty:
            from qyard.client.screen import Screen

            self._screen = Screen()

    def listen(self) -> Json:
        """Returns the submission's `callback`. Any way that fails here leaves the relay."""
        addresses = []
        try:
            parent = os.environ.get("TMPDIR") or "/tmp"
            folder = os.path.join(os.path.abspath(parent), f"qs-run-{os.urandom(8).hex()}")
            os.mkdir(folder, 0o700)
            self._socket_path = os.path.join(folder, "socket")
            _in_background(self._accept, listen_unix(self._socket_path), True)
        except OSError:
            pass
        if hosts := self._endpoint.callback_hosts():
            try:
                family = socket.AF_INET6 if ":" in hosts[0] else socket.AF_INET
                listener = socket.create_server((hosts[0], 0), family=family)
                addresses = [(host, listener.getsockname()[1]) for host in hosts[1]]
                _in_background(self._accept, listener, False)
            except OSError:
                pass
        place = {"host": socket.gethostname(), "socket_path": self._socket_path}
        callback: Json = {"secret": self._secret, **place, "addresses": addresses}
        if self._key:
            from qyard.wire.noise import public_key

            callback["key"] = public_key(self._key).hex()
        return callback | ({"window": self._screen.size()} if self._screen else {})

    def take_back(self) -> None:
        """Makes the user's terminal fit for our own messages again."""
        if self._screen:
            self._screen.take_back()

    def meet_at_manager(self, cluster: int) -> None:
        """Answers one runner that waits there because it could not reach us."""
        try:
            sock = self._endpoint.open_plain()
            sock.settimeout(HANDSHAKE_TIMEOUT_S)
            sock.sendall(relay_request(CLIENT, cluster, self._secret))
            if sock.recv(1) == RELAY_PAIRED:
                _in_background(self._greet, sock, False)
        except OSError:
            pass  # The runner calls again.

    def forward_signal(self, number: int) -> bool:
        """Says whether any job was there to get it."""
        attempts = list(self._attempts.values())
        for streams, _ in attempts:
            streams.control(duplex.SIGNAL, number)
        return bool(attempts)

    def close(self, linger_s: float) -> None:
        """A job that was stopped may still be writing its last words."""
        self.take_back()
        deadline = time.monotonic() + linger_s
        for _, thread in list(self._attempts.values()):
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))
        if self._socket_path:
            remove_if_present(self._socket_path)
            os.rmdir(os.path.dirname(self._socket_path))

    def _accept(self, listener: socket.socket, private: bool) -> None:
        while True:
            _in_background(self._greet, listener.accept()[0], private)

    def _greet(self, sock: socket.socket, private: bool) -> None:
        try:
            line = Line(sock)
            line.prove(self._secret, calling=False, private=private, key=self._key)
            serial = int.from_bytes(line.receive())
            with self._lock:
                if serial not in self._attempts and serial not in self._ended:
                    self._begin(serial)
                streams = self._ended.get(serial) or self._attempts[serial][0]
            if self._screen:
                self._screen.lend(streams)
            streams.attach(line)
            if self._screen:
                self._screen.tell_size()
        except OSError:
            sock.close()

    def _begin(self, serial: int) -> None:
        on_break = self._screen.lose_touch if self._screen else lambda: None
        streams = duplex.Duplex(lambda kind, value: None, on_break)
        thread = threading.Thread(target=self._write_out, args=(serial, streams), daemon=True)
        self._attempts[serial] = streams, thread
        self.has_begun = True
        thread.start()
        if self.stdin:
            _in_background(self.stdin.lend, streams)
        else:
            streams.send(duplex.STDIN, b"")

    def _write_out(self, serial: int, streams: duplex.Duplex) -> None:
        unread = set()
        for stream, data in streams.chunks():
            if stream == duplex.END:
                self.last_word = data
                streams.confirm()
                self.has_ended.set()
                break
            try:
                if stream not in unread:
                    duplex.write_all(stream, data)
            except OSError as error:
                if not isinstance(error, BrokenPipeError):
                    self.write_error = error
                unread.add(stream)
                streams.control(duplex.UNREAD, stream)
        with self._lock:
            self._ended[serial] = self._attempts.pop(serial)[0]
            if len(self._ended) > MAX_ENDED_KEPT:
                self._ended.popitem(last=False)[1].close()


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
