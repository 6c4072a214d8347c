"""One end of a command's three streams. The sender waits for room, so memory stays bounded."""

import os
import select
from collections.abc import Callable
from functools import partial

from qyard.runner.gang.loop import Loop
from qyard.runner.gang.messages import Data, Taken

CHUNK_BYTES = 64 << 10
WINDOW_BYTES = 256 << 10


class Pipes:
    """It owns the descriptors, which are by stream."""

    def __init__(
        self,
        loop: Loop,
        sources: dict[int, int],
        sinks: dict[int, int],
        send: Callable[[Data | Taken], None],
        on_close: Callable[[], None],
    ) -> None:
        self.sources, self.sinks = sources, sinks
        self._loop, self._send, self._on_close = loop, send, on_close
        self._room = dict.fromkeys(sources, WINDOW_BYTES)
        self._unwritten = {stream: bytearray() for stream in sinks}
        self._ended: set[int] = set()
        for descriptor in (*sources.values(), *sinks.values()):
            os.set_blocking(descriptor, False)
        for stream in sources:
            self._watch_source(stream)

    def hear(self, message: Data | Taken) -> None:
        stream = message.stream
        if isinstance(message, Data) and stream in self.sinks:
            self._unwritten[stream] += message.data
            self._ended.update([] if message.data else [stream])
            self._write(stream)
        elif isinstance(message, Taken) and stream in self.sources and message.size:
            self._room[stream] += message.size
            self._watch_source(stream)
        elif isinstance(message, Taken) and stream in self.sources:
            self._close(self.sources, stream)  # Its writer gets SIGPIPE, as in a shell.

    def close(self) -> None:
        for ends in (self.sources, self.sinks):
            while ends:
                self._loop.discard(ends.popitem()[1])

    def _watch_source(self, stream: int) -> None:
        events = select.EPOLLIN * (self._room[stream] > 0)
        self._loop.watch(self.sources[stream], events, partial(self._read, stream))

    def _read(self, stream: int) -> None:
        try:
            data = os.read(self.sources[stream], CHUNK_BYTES)
        except BlockingIOError:
            return
        self._send(Data(stream, data))
        if data:
            self._room[stream] -= len(data)
            self._watch_source(stream)
        else:
            self._close(self.sources, stream)

    def _write(self, stream: int) -> None:
        unwritten, sink = self._unwritten[stream], self.sinks[stream]
        try:
            while unwritten:
                # Whole lines where it can, since several commands may share the pipe.
                size = unwritten.rfind(b"\n", 0, select.PIPE_BUF) + 1 or CHUNK_BYTES
                del unwritten[: (size := os.write(sink, unwritten[:size]))]
                self._send(Taken(stream, size))
        except BlockingIOError:
            pass
        except OSError:
            self._send(Taken(stream, 0))
            unwritten.clear()
            self._ended.add(stream)
        if stream in self._ended and not unwritten:
            self._close(self.sinks, stream)
        else:
            self._loop.watch(sink, select.EPOLLOUT * bool(unwritten), partial(self._write, stream))

    def _close(self, ends: dict[int, int], stream: int) -> None:
        self._loop.discard(ends.pop(stream))
        self._on_close()
