"""A node's session with its manager: registering, heartbeats, and the lease that they earn."""

from random import Random

from qyard.model.backoff import Backoff
from qyard.model.messages import Renewal
from qyard.model.orders import FOREVER_MS

MAX_UNANSWERED_HEARTBEATS = 5
FIRST_REPEAT_MS = 200
LONGEST_REPEAT_MS = 4_000


class Link:
    def __init__(self, rng: Random, patience_ms: tuple[int, int]) -> None:
        """`patience_ms` bounds the longest wait for an answer, which follows the lease."""
        self.open = False  # It has session keys.
        self.answered = False  # The manager has answered within this session.
        self.lease_until_ms = 0
        self._rng, self._patience_ms = rng, patience_ms
        self._repeat = Backoff(rng, FIRST_REPEAT_MS, patience_ms[1])
        self._next_ms = 0
        self._sent_ms = -1
        self._has_news = False
        self._news_sent_ms = 0  # When the first heartbeat with the latest news left.

    @property
    def tries(self) -> int:
        return self._repeat.tries

    def wake_at_ms(self) -> int:
        if self._has_news and self.open:
            return self._sent_ms + 1  # The manager orders heartbeats by their time.
        return max(self._due_ms(), self._sent_ms + 1)

    def take_turn(self, now_ms: int) -> bool:
        """Whether to speak now: a heartbeat if the link is then open, and otherwise a hello."""
        if now_ms < self.wake_at_ms():
            return False
        if now_ms < self._due_ms():  # A burst of news is no sign that the manager has gone.
            self._repeat.start(now_ms)
        else:
            if self.open and self._repeat.tries >= MAX_UNANSWERED_HEARTBEATS:
                self.close()
            self._repeat.again(now_ms)
        if self.open:
            self._sent_ms = now_ms
            if self._has_news:
                self._has_news, self._news_sent_ms = False, now_ms
        return True

    def begin(self) -> None:
        self.close()
        self.open = True

    def close(self) -> None:
        self.open = self.answered = False
        self._repeat.reset()
        self._repeat.first_ms, self._next_ms = FIRST_REPEAT_MS, 0

    def hurry(self) -> None:
        """Brings the next heartbeat forward."""
        self._next_ms = 0

    def announce(self) -> None:
        """Sends a heartbeat at once, and repeats it until that or a later one is answered."""
        self._has_news = True

    def renew(self, renewal: Renewal, now_ms: int) -> None:
        self.answered = True
        if self._repeat.tries and renewal.lease_ms != 0:  # It was awaited, and not sent unasked.
            # Repeats and new sessions would put a manager that is behind further behind.
            slowest_ms = max(2 * (now_ms - renewal.sent_ms), self._repeat.first_ms // 2)
            self._repeat.first_ms = max(FIRST_REPEAT_MS, min(slowest_ms, LONGEST_REPEAT_MS))
        self._repeat.reset()
        self._next_ms = now_ms + int(renewal.interval_ms * self._rng.uniform(1.0, 1.2))
        # A manager that is back within half the lease must be found before the lease ends.
        least_ms, most_ms = self._patience_ms
        self._repeat.longest_ms = max(least_ms, min(most_ms, renewal.interval_ms // 3))
        if renewal.sent_ms < self._news_sent_ms:
            self._repeat.start(now_ms)
        # From when we asked, so that delay can only shorten it.
        until_ms = FOREVER_MS if renewal.lease_ms is None else renewal.sent_ms + renewal.lease_ms
        self.lease_until_ms = max(self.lease_until_ms, until_ms)

    def _due_ms(self) -> int:
        return self._next_ms if self._repeat.due_ms is None else self._repeat.due_ms
