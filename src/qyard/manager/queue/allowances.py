"""The limit on how many jobs a user may have in the queue."""

from collections.abc import Callable

from qyard.manager.catalog import Catalog
from qyard.manager.settings import Limits
from qyard.model.errors import RefusedError
from qyard.model.states import LIVE


class Allowances:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._limits_of: Callable[[str], Limits] = lambda owner: Limits()
        # Never too low, since jobs only leave unseen. Counting walks the whole queue.
        self._at_most: dict[str, int] = {}

    def configure(self, limits_of: Callable[[str], Limits]) -> None:
        self._limits_of = limits_of
        self._at_most.clear()

    def require(self, owner: str, more: int) -> None:
        if (limit := self._limits_of(owner).max_queued) is None or not more:
            return
        if self._at_most.get(owner, limit) + more > limit:
            own = (one for one in self._catalog.live.values() if one.record.owner == owner)
            self._at_most[owner] = sum(len(one.states[state]) for one in own for state in LIVE)
        if (queued := self._at_most[owner]) + more > limit:
            cause = f"{owner} has {queued:,} in the queue, and {more:,} more would pass max_queued"
            fix = "wait for some to end, or cancel some" if more <= limit else "submit fewer"
            raise RefusedError(f"{cause}, which is {limit:,} jobs", fix=fix)

    def could_ever_hold(self, owner: str, count: int) -> bool:
        return (limit := self._limits_of(owner).max_queued) is None or count <= limit

    def note(self, owner: str, more: int) -> None:
        if owner in self._at_most:
            self._at_most[owner] += more
