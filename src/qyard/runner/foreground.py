"""The runner's end of a foreground job: it calls back to `qs run` and carries the streams."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable

from qyard.host.state_dir import connect_unix
from qyard.model.orders import Terms
from qyard.model.spec import Callback
from qyard.runner.launch import CannotStartError
from qyard.runner.pty import Pty
from qyard.wire import duplex
from qyard.wire.line import RELAY_PAIRED, RELAY_PATIENCE_S, RUNNER, Line, relay_request
from qyard.wire.vigilance import watch_stream

DIRECT_TIMEOUT_S = 1.5
MANAGER_RETRY_S = 0.5


class Foreground:
    def __init__(
        self,
        callback: Callback,
        cluster: int,
        serial: int,
        terms: Terms,
        on_gone: Callable[[], None],
    ) -> None:
        self.is_gone = False
        self._callback, self._cluster, self._serial = callback, cluster, serial
        self._terms, self._on_gone = terms, on_gone
        self._duplex = duplex.Duplex(self._obey, self._recover)
        self._relayed = self._finished = False
        self._signal: Callable[[int], None] | None = None
        self._started = threading.Event()
        self._unread: set[int] = set()
        self._pumps: list[threading.Thread] = []
        self._pty: Pty | None = None
        self._window, self._sizing = callback.window, threading.Lock()
        if not (self._call_directly() or self._call_through_manager()):
            raise CannotStartError("the qs run that submitted it is gone")

    @property
    def terminal(self) -> int | None:
        """The job's end of it, once the streams are open."""
        return self._pty.theirs if self._pty else None

    def open_streams(self, numbers: Iterable[int]) -> dict[int, int]:
        """The job's ends of new pipes or a new terminal, by their number in the job."""
        with self._sizing:
            pty = self._pty = Pty(*self._window) if self._window else None
        if pty:
            self._start_feed(os.dup(pty.ours))
            self._start_pump(duplex.STDOUT, os.dup(pty.ours))
            return {number: os.dup(pty.theirs) for number in numbers}
        ends = {}
        for number in numbers:
            reading, writing = os.pipe()
            if number == duplex.STDIN:
                ends[number] = reading
                self._start_feed(writing)
            else:
                ends[number] = writing
                self._start_pump(number, reading)
        return ends

    def follow(self, send_signal: Callable[[int], None] | None) -> None:
        """Says how the signals that qs forwards are sent, if at all."""
        self._signal = send_signal
        self._started.set()

    def finish(self, last_word: bytes = b"") -> bool:
        """Call when the job's processes are gone. Says whether qs has all of their output."""
        self.follow(None)
        with self._sizing:
            pty, self._pty = self._pty, None
        for descriptor in (pty.theirs, pty.ours) if pty else ():
            os.close(descriptor)
        for pump in self._pumps:
            pump.join()
        delivered = self._duplex.send(duplex.END, last_word) and self._duplex.flush()
        self._finished = True
        self._duplex.close()
        return delivered

    def _start_feed(self, pipe: int) -> None:
        threading.Thread(target=self._feed, args=(pipe,), daemon=True).start()

    def _start_pump(self, stream: int, pipe: int) -> None:
        self._pumps.append(threading.Thread(target=self._pump, args=(stream, pipe)))
        self._pumps[-1].start()

    def _pump(self, stream: int, pipe: int) -> None:
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            while (data := os.read(pipe, duplex.CHUNK_BYTES)) and stream not in self._unread:
                if not self._duplex.send(stream, data):
                    break
        os.close(pipe)  # A job that writes on gets SIGPIPE, as it would in a shell.

    def _feed(self, pipe: int) -> None:
        last = b"\n"
        with contextlib.suppress(OSError):
            for _, data in self._duplex.chunks():
                if not data:
                    break
                duplex.write_all(pipe, last := data)
            if pty := self._pty:  # After half a line, the first only passes that on.
                duplex.write_all(pipe, pty.end_of_file * (1 if last.endswith(b"\n") else 2))
        os.close(pipe)

    def _obey(self, kind: int, value: int) -> None:
        if kind == duplex.UNREAD and self._window:
            self._obey(duplex.SIGNAL, signal.SIGHUP)
        elif kind == duplex.UNREAD:
            self._unread.add(value)
        elif kind == duplex.SIGNAL and self._started.wait() and (send_signal := self._signal):
            send_signal(value)
        elif kind == duplex.RESIZE and self._window:
            with self._sizing:
                self._window = value >> 16 & 0xFFFF, value & 0xFFFF
                if self._pty:
                    self._pty.resize(*self._window)

    def _recover(self) -> None:
        # A direct line breaks because qs has ended; a relayed one, perhaps because qm has.
        if not (self._relayed and self._call_through_manager()) and not self._finished:
            self.is_gone = True
            self._duplex.close()
            self._on_gone()
            if self._window:  # A shell ignores SIGTERM.
                self._obey(duplex.SIGNAL, signal.SIGHUP)

    def _call_directly(self) -> bool:
        callback = self._callback
        if callback.socket_path and callback.host == socket.gethostname():
            try:
                return self._introduce(connect_unix(callback.socket_path), private=True)
            except ConnectionRefusedError:
                raise CannotStartError("the qs run that submitted it is gone") from None
            except OSError:
                pass
        for address in callback.addresses:
            with contextlib.suppress(OSError):
                return self._introduce(socket.create_connection(address, DIRECT_TIMEOUT_S))
        return False

    def _call_through_manager(self) -> bool:
        """Tries for as long as the manager is away: the lease puts an end to that."""
        self._relayed = True
        while not self._finished:
            for address in self._terms.relay:
                with contextlib.suppress(OSError), contextlib.ExitStack() as unless_used:
                    sock = socket.create_connection(address, DIRECT_TIMEOUT_S)
                    unless_used.enter_context(sock)
                    if self._terms.has_standby:
                        watch_stream(sock)
                    sock.sendall(relay_request(RUNNER, self._cluster, self._callback.secret))
                    sock.settimeout(RELAY_PATIENCE_S * 2)
                    if (answer := sock.recv(1)) == RELAY_PAIRED:
                        unless_used.pop_all()
                        return self._introduce(sock)
                    if answer:
                        return False
            time.sleep(MANAGER_RETRY_S)
        return False

    def _introduce(self, sock: socket.socket, *, private: bool = False) -> bool:
        line = Line(sock)
        key = bytes.fromhex(self._callback.key or "")
        line.prove(self._callback.secret, calling=True, private=private, key=key)
        line.send(self._serial.to_bytes(8))
        self._duplex.attach(line)
        return True
