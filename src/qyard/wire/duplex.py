"""A foreground job's streams, in both directions, over a line that can be replaced.

Data is kept until the other end has consumed it. That bounds memory, lets a signal pass data that
nobody reads, and lets the streams resume when the manager that relays them is restarted.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator

from qyard.wire.line import Line

STDIN, STDOUT, STDERR, END = range(4)  # Data, delivered once and in order. Empty ends a stream.
# Control. UNREAD: that stream's reader has gone. RESIZE: rows << 16 | columns.
_CONSUMED, SIGNAL, UNREAD, RESIZE = range(4, 8)
CHUNK_BYTES = 128 << 10
WINDOW_CHUNKS = 32


class Duplex:
    def __init__(
        self, on_control: Callable[[int, int], None], on_break: Callable[[], None]
    ) -> None:
        self._on_control, self._on_break = on_control, on_break
        self._line: Line | None = None
        self._state = threading.Condition()
        self._writing = threading.Lock()  # Taken before `_state`, and never by the reading thread.
        self._unconsumed: deque[bytes] = deque()  # Ours, from number `_first` on.
        self._first = 0
        self._inbox: deque[bytes] = deque()
        self._received = self._consumed = 0
        self._closed = False

    def attach(self, line: Line) -> None:
        """Carries on over this line from where the other end says it is."""
        self._drop_line()
        with self._writing:
            line.send(self._received.to_bytes(8))
            they_have = int.from_bytes(line.receive())
            line.settle()
            with self._state:
                if self._closed:
                    raise ConnectionResetError("the streams are closed")
                self._line = line
                missed = list(self._unconsumed)[max(0, they_have - self._first) :]
            threading.Thread(target=self._read, args=(line,), daemon=True).start()
            for payload in missed:
                self._write(payload)
        self.control(_CONSUMED, self._consumed)

    def send(self, stream: int, data: bytes) -> bool:
        """Waits for room. False once the streams are closed."""
        with self._state:
            self._state.wait_for(lambda: self._closed or len(self._unconsumed) < WINDOW_CHUNKS)
        payload = bytes([stream]) + data
        with self._writing:
            with self._state:
                if self._closed:
                    return False
                self._unconsumed.append(payload)
            self._write(payload)
        return True

    def control(self, kind: int, value: int) -> None:
        with self._writing:
            self._write(bytes([kind]) + value.to_bytes(8))

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """What the other end sends. A chunk counts as consumed when the next is asked for."""
        while True:
            with self._state:
                self._state.wait_for(lambda: self._closed or self._inbox)
                if not self._inbox:
                    return
                payload = self._inbox.popleft()
            yield payload[0], payload[1:]
            self.confirm()

    def confirm(self) -> None:
        """Counts the chunk in hand as consumed."""
        self._consumed += 1
        self.control(_CONSUMED, self._consumed)

    def flush(self) -> bool:
        """Waits until all that was sent is consumed. False if the streams closed first."""
        with self._state:
            self._state.wait_for(lambda: self._closed or not self._unconsumed)
            return not self._unconsumed

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._state.notify_all()
        self._drop_line()

    def _drop_line(self) -> None:
        with self._state:
            line, self._line = self._line, None
        if line:
            line.close()

    def _write(self, payload: bytes) -> None:
        if line := self._line:
            try:
                line.send(payload)
            except OSError:
                line.close()  # The reading thread reports the break.

    def _read(self, line: Line) -> None:
        try:
            while (payload := line.receive()) and self._accept(line, payload):
                if payload[0] > _CONSUMED:
                    self._on_control(payload[0], int.from_bytes(payload[1:]))
        except OSError:
            pass
        if self._line is line:
            self._on_break()

    def _accept(self, line: Line, payload: bytes) -> bool:
        with self._state:
            if self._line is not line:
                return False
            if payload[0] < _CONSUMED:
                self._inbox.append(payload)
                self._received += 1
            elif payload[0] == _CONSUMED:
                while self._unconsumed and self._first < int.from_bytes(payload[1:]):
                    self._unconsumed.popleft()
                    self._first += 1
            self._state.notify_all()
        return True


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # Another program left a shared terminal or pipe non-blocking.
            import select

            select.select([], [descriptor], [])
