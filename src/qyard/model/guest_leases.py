"""A guest may run only while the lease of every link that it has crossed lasts.

Each site passes the ends of those leases down with its own renewals, so that qe can stop a guest
in time even if no manager above it can be reached. The nearest link comes first.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

MAX_LINKS = 16
LEASE_RAN_OUT = "its site's lease ran out"
SHORTEST_INTERVAL_MS = 500


class GuestLeases:
    def __init__(self) -> None:
        self.ends_ms: tuple[int, ...] = ()  # 0 for one that has run out.

    def renew(self, ends_ms: Iterable[int], now_ms: int) -> None:
        later = map(max, zip_longest(self.ends_ms, ends_ms, fillvalue=0))
        self.ends_ms = tuple(end_ms * (end_ms > now_ms) for end_ms in later)[:MAX_LINKS]

    def expire(self, now_ms: int) -> bool:
        """Whether one has run out since this was last asked."""
        if has_run_out := (due_ms := self.due_ms) is not None and now_ms >= due_ms:
            self.renew((), now_ms)
        return has_run_out

    def cover(self, links: int) -> bool:
        return links <= len(self.ends_ms) and all(self.ends_ms[:links])

    @property
    def due_ms(self) -> int | None:
        return min(filter(None, self.ends_ms), default=None)


def heartbeat_interval_ms(left_ms: Sequence[int], usual_ms: int) -> int:
    """As an end draws near, word that it was put off must come down sooner."""
    return min([usual_ms, *(max(SHORTEST_INTERVAL_MS, left // 8) for left in left_ms if left)])
