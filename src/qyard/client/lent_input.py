"""This process's stdin, as the attempts of a foreground job get it."""

import os
import threading
from itertools import count

from qyard.wire import duplex

MAX_KEPT_BYTES = 64 << 20


class LentInput:
    def __init__(self, *, may_repeat: bool) -> None:
        self.was_cut_short = False  # A later attempt needed more than was kept.
        self._kept: list[bytes] = []
        self._room_bytes, self._chunks_read = MAX_KEPT_BYTES * may_repeat, 0
        self._reading = threading.Lock()

    def lend(self, streams: duplex.Duplex) -> None:
        """Gives one attempt all of it, from the start."""
        for place in count():
            data = self._kept[place] if place < len(self._kept) else self._chunk(place)
            if not streams.send(duplex.STDIN, data) or not data:
                return

    def _chunk(self, place: int) -> bytes:
        with self._reading:  # An earlier attempt may still be waiting for the same one.
            if place < len(self._kept):
                return self._kept[place]
            if place < self._chunks_read:
                self.was_cut_short = True
                return b""
            data = _read()
            self._chunks_read += 1
            self._room_bytes -= len(data)
            if self._room_bytes >= 0:
                self._kept.append(data)
            return data


def _read() -> bytes:
    while True:
        try:
            return os.read(0, duplex.CHUNK_BYTES)
        except BlockingIOError:
            import select

            select.select([0], [], [])
        except OSError:  # Closed, or a terminal while we are in the background.
            return b""
