"""A connection between the first member and another, sealed under the gang's secret."""

import select
import socket
import time
from collections.abc import Callable
from itertools import count

import msgspec

from qyard.runner.gang.loop import Loop
from qyard.runner.gang.messages import Message
from qyard.wire import noise
from qyard.wire.frames import FrameReader, frame
from qyard.wire.line import derive

MAX_GREETING_BYTES = 1 << 10
MAX_FRAME_BYTES = 32 << 20
_PROLOGUE = b"qyard gang 1"
_decode = msgspec.msgpack.Decoder(Message).decode

Hear = Callable[["Link", Message | None], None]  # None: it has closed.


class Link:
    def __init__(
        self, sock: socket.socket, loop: Loop, secret: str, hear: Hear, *, calling: bool
    ) -> None:
        self.hear, self.rank = hear, 0
        self.is_open, self.made_at = True, time.monotonic()
        self.ours, self.theirs = (
            str(end[0]).removeprefix("::ffff:") for end in (sock.getsockname(), sock.getpeername())
        )
        self._sock, self._loop = sock, loop
        self._reader, self._unsent = FrameReader(MAX_GREETING_BYTES), bytearray()
        self._keys = derive(secret, "gang static"), derive(secret, "gang psk")
        self._ciphers: tuple[noise.Cipher, noise.Cipher] | None = None
        self._sent, self._received = count(), count()
        self._initiator = None
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if calling:
            static, psk = self._keys
            self._initiator = noise.Initiator(noise.public_key(static), psk, _PROLOGUE)
            self._unsent += frame(self._initiator.write(b""))
        self._flush()

    @property
    def is_sealed(self) -> bool:
        return self._ciphers is not None

    def send(self, message: Message) -> None:
        if self.is_open and self._ciphers:
            plain = msgspec.msgpack.encode(message)
            self._unsent += frame(self._ciphers[0].seal(next(self._sent), plain))
            self._flush()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.forget(self._sock.fileno())
            self._sock.close()

    def _serve(self) -> None:
        self._flush()
        try:
            self._reader.feed(data := self._sock.recv(1 << 18))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        while self.is_open and data:
            try:
                if (payload := self._reader.next()) is None:
                    return
                message = self._open(payload)
            except (ConnectionError, noise.ForgeryError, msgspec.DecodeError):
                break
            if message is not None:
                self.hear(self, message)
        if self.is_open:
            self.close()
            self.hear(self, None)

    def _open(self, payload: bytes) -> Message | None:
        if self._ciphers:
            message: Message = _decode(self._ciphers[1].open(next(self._received), payload))
            self._reader.limit = MAX_FRAME_BYTES  # Only now: a greeting can be replayed.
            return message
        if self._initiator:
            _, sending, receiving = self._initiator.read(payload)
            self._reader.limit = MAX_FRAME_BYTES
        else:
            answer, sending, receiving = noise.Responder(*self._keys, _PROLOGUE, payload).write(b"")
            self._unsent += frame(answer)
            self._flush()
        self._ciphers = sending, receiving
        return None

    def _flush(self) -> None:
        try:
            if self._unsent:
                del self._unsent[: self._sock.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # Reading will find the end.
        events = select.EPOLLIN | select.EPOLLOUT * bool(self._unsent)
        self._loop.watch(self._sock.fileno(), events, self._serve)
