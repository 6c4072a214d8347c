"""Hellos that wait for their handshake, while thousands of nodes arrive at once.

A node gives up on a hello after a moment and sends another. Taken in order, each would be answered
just too late, so the newest goes first, and those that are registering go before all of them.
Each answer brings more work, so while the socket is behind, few are given. Otherwise registered
nodes would go unanswered, and begin again too.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from qyard.wire.addresses import Address

MAX_WAITING = 4_096
STALE_AFTER_S = 5
TURN_S = 0.005


class Hellos:
    def __init__(self, greet: Callable[[bytes, Address], None]) -> None:
        self._greet, self._loop = greet, asyncio.get_running_loop()
        self.is_behind = False  # Datagrams were left unread.
        self._waiting = deque[tuple[bytes, Address, float]](maxlen=MAX_WAITING)

    def add(self, hello: bytes, address: Address) -> None:
        if not self._waiting:
            self._loop.call_soon(self._take_turn)
        self._waiting.append((hello, address, time.monotonic()))

    def _take_turn(self) -> None:
        began_s, until_s = time.monotonic(), time.thread_time() + TURN_S
        while self._waiting and time.thread_time() < until_s:
            hello, address, heard_s = self._waiting.pop()
            if began_s - heard_s < STALE_AFTER_S:
                self._greet(hello, address)
                if self.is_behind:
                    break
        if self._waiting:
            self._loop.call_soon(self._take_turn)
