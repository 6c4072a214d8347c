"""Frames on an asyncio connection."""

import asyncio
from collections.abc import Callable
from typing import cast

from qyard.wire.frames import MAX_FRAME_BYTES, FrameReader, FrameTooLargeError, frame

MAX_UNSENT_BYTES = 16 << 20


class Framed(asyncio.Protocol):
    def __init__(
        self, on_frame: Callable[[bytes, "Framed"], None], limit: int = MAX_FRAME_BYTES
    ) -> None:
        self.reader = FrameReader(limit)
        self.transport: asyncio.Transport | None = None
        self.closed = asyncio.Event()
        self._on_frame = on_frame
        self._used = self._is_aborted = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.transport = None
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        self._used = True
        self.reader.feed(data)
        try:
            while not self._is_aborted and (payload := self.reader.next()) is not None:
                self._on_frame(payload, self)
        except FrameTooLargeError:
            self.abort()

    @property
    def is_open(self) -> bool:
        return self.transport is not None and not self.transport.is_closing()

    def send(self, payload: bytes) -> None:
        if self.transport and self.is_open:
            self.transport.write(frame(payload))

    def offer(self, payload: bytes) -> None:
        """Sends what may be lost, unless the other end has stopped reading."""
        if self.transport and self.transport.get_write_buffer_size() < MAX_UNSENT_BYTES:
            self.send(payload)

    def abort(self) -> None:
        if self.transport:
            self._is_aborted = True
            self.transport.abort()

    async def close_when_idle(self, idle_s: float, keep: Callable[[], bool] = bool) -> None:
        """Returns once the connection is closed, by either end."""
        while not self.closed.is_set():
            self._used = False
            try:
                await asyncio.wait_for(self.closed.wait(), idle_s)
            except TimeoutError:
                if not (self._used or keep()):
                    self.abort()
