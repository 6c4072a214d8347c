"""Addresses whose connections hold places without ever showing a credential.

Thousands of nodes may come from one address at once, and must wait their turn rather than be
turned away. So only an address that has lately wasted places is kept to a share of them.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

LOITERING_S = 2  # So long without a credential, and then gone.
TOLERATED = 8
REMEMBER_S = 60
MAX_SOURCES = 10_000


class Loitering:
    def __init__(self) -> None:
        self._strangers = Counter[str]()
        self._cases: dict[str, tuple[int, float]] = {}  # Oldest first: how many, and the latest.

    def has_had_enough(self, source: str, share: int) -> bool:
        return self._strangers[source] >= share and self._count(source) >= min(TOLERATED, share)

    @contextlib.contextmanager
    def watching(self, source: str) -> Iterator[Callable[[], None]]:
        """Gives what is to be called once the connection has shown a credential."""
        began_s, is_stranger = time.monotonic(), True

        def release() -> None:
            nonlocal is_stranger
            if is_stranger:
                is_stranger = False
                self._strangers[source] -= 1
                if not self._strangers[source]:
                    del self._strangers[source]

        self._strangers[source] += 1
        try:
            yield release
        finally:
            if is_stranger and (now_s := time.monotonic()) - began_s >= LOITERING_S:
                count = self._count(source)
                self._cases.pop(source, None)
                self._cases[source] = count + 1, now_s
                if len(self._cases) > MAX_SOURCES:
                    del self._cases[next(iter(self._cases))]
            release()

    def _count(self, source: str) -> int:
        count, latest_s = self._cases.get(source, (0, 0))
        return count if time.monotonic() - latest_s < REMEMBER_S else 0
