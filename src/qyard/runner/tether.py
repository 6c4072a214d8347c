"""A runner's end of its connection to qe."""

import os
import socket
from array import array
from collections.abc import Callable, Iterator

import msgspec

from qyard.runner.control import FromRunner, ToRunner
from qyard.wire.frames import FrameReader, frame

_ROOM_FOR_DESCRIPTORS = socket.CMSG_SPACE(64 * array("i").itemsize)
_decode = msgspec.msgpack.Decoder(ToRunner).decode

# Waits for that many seconds, or until the descriptor is readable. Raises if the job is to end.
Wait = Callable[[float, int | None], bool]


class Tether:
    def __init__(self, sock: socket.socket) -> None:
        self.descriptor = sock.fileno()
        self.is_cut = False  # qe has gone, or has no more use for this runner.
        self.passed: list[int] = []  # The descriptors that came with the last `Run`.
        self._sock, self._reader = sock, FrameReader()

    def send(self, message: FromRunner) -> None:
        try:
            if not self.is_cut:
                self._sock.sendall(frame(msgspec.msgpack.encode(message)))
        except OSError:
            self.is_cut = True

    def receive(self) -> None:
        """Waits for more to come."""
        try:
            data, extras, *_ = self._sock.recvmsg(
                1 << 16, _ROOM_FOR_DESCRIPTORS, socket.MSG_CMSG_CLOEXEC
            )
        except OSError:
            data, extras = b"", []
        for *_, numbers in extras:
            self.passed += array("i", numbers)
        self.is_cut = not data
        self._reader.feed(data)

    def orders(self) -> Iterator[ToRunner]:
        """Those that have come."""
        while (payload := self._reader.next()) is not None:
            yield _decode(payload)

    def close_passed(self) -> None:
        while self.passed:
            os.close(self.passed.pop())
