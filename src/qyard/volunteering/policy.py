"""A node's own verdict on a shape of job."""

from functools import lru_cache

from qyard.classad import Ad, ParseError, accepts, parse_ad
from qyard.model.matching import reads_clock


@lru_cache(maxsize=256)
def _parsed(text: str) -> Ad:
    return parse_ad(text)


class Policy:
    def __init__(self, node_ad: str) -> None:
        self._ad = parse_ad(node_ad)

    def judge(self, shape_ad: str, wall_s: float) -> tuple[bool, bool]:
        """Whether both sides' Requirements hold, and whether time alone could change that."""
        try:
            job = _parsed(shape_ad)
        except ParseError:
            return False, False  # A later manager's syntax.
        willing = accepts(self._ad, job, now=wall_s) and accepts(job, self._ad, now=wall_s)
        return willing, reads_clock(self._ad) or reads_clock(job)
