"""One connection between a foreground job's runner and `qs run`.

Both ends know the submission's secret. A private Unix socket needs no more than to show it; over
TCP, directly or through the manager, the Noise handshake proves it and seals all that follows.
"""

import socket
from collections.abc import Callable
from itertools import count

from qyard.wire.frames import FrameReader, frame

HANDSHAKE_TIMEOUT_S = 10
MAX_FRAME_BYTES = 1 << 20
RELAY_MARK, RELAY_PAIRED, RELAY_ALONE = b"\0", b"+", b"-"
RELAY_PATIENCE_S = 20  # For qs to turn up at a manager that is itself up.
RELAY_REQUEST_BYTES = 42
RUNNER, CLIENT = b"r", b"c"
_PROLOGUE = b"qyard foreground 1"


class Line:
    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._reader = FrameReader(MAX_FRAME_BYTES)
        self._seal: Callable[[bytes], bytes] = bytes
        self._open: Callable[[bytes], bytes] = bytes
        sock.settimeout(HANDSHAKE_TIMEOUT_S)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def send(self, payload: bytes) -> None:
        self._sock.sendall(frame(self._seal(payload)))

    def receive(self) -> bytes:
        while (payload := self._reader.next()) is None:
            if not (data := self._sock.recv(1 << 18)):
                raise ConnectionResetError("the other end has gone")
            self._reader.feed(data)
        return self._open(payload)

    def settle(self) -> None:
        """Ends the handshake's time limit: a job may be silent for days."""
        self._sock.settimeout(None)

    def close(self) -> None:
        """Wakes the threads that are using it. The descriptor goes with the last of them."""
        try:  # noqa: SIM105 (contextlib is slow to import)
            self._sock.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass

    def __del__(self) -> None:
        self._sock.close()

    def prove(self, secret: str, *, calling: bool, private: bool, key: bytes = b"") -> None:
        """With a `key`, whose public half the caller has, the secret alone cannot pose as qs."""
        if key or not private:
            self._shake_hands(secret, calling, key)
        elif calling:
            self.send(secret.encode())
        elif self.receive() != secret.encode():
            raise ConnectionRefusedError("the caller does not know the secret")

    def _shake_hands(self, secret: str, calling: bool, key: bytes) -> None:
        from qyard.wire import noise

        psk, static = derive(secret, "psk"), derive(secret, "static")
        try:
            if calling:
                initiator = noise.Initiator(key or noise.public_key(static), psk, _PROLOGUE)
                self.send(initiator.write(b""))
                _, sending, receiving = initiator.read(self.receive())
            else:
                responder = noise.Responder(key or static, psk, _PROLOGUE, self.receive())
                answer, sending, receiving = responder.write(b"")
                self.send(answer)
        except noise.ForgeryError:
            raise ConnectionRefusedError("the other end does not know the secret") from None
        sent, received = count(), count()

        def unseal(sealed: bytes) -> bytes:
            try:
                return receiving.open(next(received), sealed)
            except noise.ForgeryError:
                raise ConnectionResetError("the stream was tampered with") from None

        self._seal, self._open = lambda plain: sending.seal(next(sent), plain), unseal


def relay_request(side: bytes, cluster: int, secret: str) -> bytes:
    """What each end first tells the manager, which then joins the two."""
    return RELAY_MARK + side + cluster.to_bytes(8) + derive(secret, "relay")


def derive(secret: str, purpose: str) -> bytes:
    import hmac

    return hmac.digest(secret.encode(), purpose.encode(), "sha256")
