"""Threads for one workflow's steps: a few at a time and in order, but never behind a slow one."""

import threading
import time
from collections import deque
from collections.abc import Callable

BRISK_AT_ONCE = 4  # They share one interpreter, so more would only shuffle their order.
SLOW_AFTER_S = 0.1
MAX_AT_ONCE = 64


class Lanes:
    def __init__(self, brisk: int = BRISK_AT_ONCE, most: int = MAX_AT_ONCE) -> None:
        self._brisk, self._most = brisk, most
        self._waiting: deque[Callable[[], None]] = deque()
        self._begun_s: dict[Callable[[], None], float] = {}  # The oldest first.
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def add(self, work: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.append(work)
            self._start_some()

    def _start_some(self) -> None:
        while self._waiting and len(self._begun_s) < self._most:
            youngest = list(self._begun_s.values())[-self._brisk :]
            if len(youngest) == self._brisk and time.monotonic() < youngest[0] + SLOW_AFTER_S:
                if self._timer is None:
                    self._timer = threading.Timer(SLOW_AFTER_S / 2, self._look_again)
                    self._timer.daemon = True
                    self._timer.start()
                return
            self._begun_s[work := self._waiting.popleft()] = time.monotonic()
            threading.Thread(target=self._run, args=[work], daemon=True).start()

    def _look_again(self) -> None:
        with self._lock:
            self._timer = None
            self._start_some()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            with self._lock:
                del self._begun_s[work]
                self._start_some()
