"""A connection on which qe never waits, whatever the other end does."""

import select
import socket
from collections.abc import Iterator, Sequence

import msgspec

from qyard.wire.frames import FrameReader, FrameTooLargeError, frame


class Peer:
    def __init__(self, sock: socket.socket, poller: select.epoll) -> None:
        self.descriptor = sock.fileno()
        self.is_open = True
        self._sock, self._poller = sock, poller
        self._reader = FrameReader()
        self._unsent = bytearray()
        self._passing: Sequence[int] = ()
        self._watching_room = False
        sock.setblocking(False)
        poller.register(sock, select.EPOLLIN)

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """The descriptors arrive no later than the message, and must stay open until then."""
        if self.is_open:
            self._passing = descriptors or self._passing
            self._unsent += frame(msgspec.msgpack.encode(message))
            self._flush()

    def serve(self) -> Iterator[bytes]:
        """The frames that have come. Afterwards `is_open` says whether more can."""
        if self._unsent:
            self._flush()
        try:
            data = self._sock.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
        self._reader.feed(data)
        try:
            while (payload := self._reader.next()) is not None:
                yield payload
        except FrameTooLargeError:
            self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._poller.unregister(self._sock)
            self._sock.close()

    def _flush(self) -> None:
        try:
            if self._passing:
                sent = socket.send_fds(self._sock, [self._unsent], self._passing)
                self._passing = ()
            else:
                sent = self._sock.send(self._unsent)
            del self._unsent[:sent]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # Reading will find the end.
        if self._watching_room != bool(self._unsent):
            self._watching_room = bool(self._unsent)
            self._poller.modify(self._sock, select.EPOLLIN | select.EPOLLOUT * self._watching_room)
