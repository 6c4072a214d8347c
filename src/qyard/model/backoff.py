"""When to repeat something that had no answer."""

from random import Random


class Backoff:
    """Doubling delays with jitter, so that many senders do not repeat themselves in step."""

    __slots__ = ("_rng", "due_ms", "first_ms", "longest_ms", "tries")

    def __init__(self, rng: Random, first_ms: int, longest_ms: int) -> None:
        self._rng, self.first_ms, self.longest_ms = rng, first_ms, longest_ms
        self.due_ms: int | None = None
        self.tries = 0

    def start(self, now_ms: int) -> None:
        """Begins to wait for an answer, unless it is waiting already."""
        if self.due_ms is None:
            self.again(now_ms)

    def again(self, now_ms: int) -> None:
        delay_ms = min(self.first_ms << min(self.tries, 16), self.longest_ms)
        self.due_ms = now_ms + 1 + int(delay_ms * self._rng.uniform(0.8, 1.2))
        self.tries += 1

    def reset(self) -> None:
        self.due_ms, self.tries = None, 0

    def is_due(self, now_ms: int) -> bool:
        return self.due_ms is not None and now_ms >= self.due_ms
