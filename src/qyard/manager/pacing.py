"""Long work on the event loop, done in turns so that the nodes get theirs."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

LONGEST_TURN_S = 0.01
VISITS_PER_STEP = 64

_T = TypeVar("_T")


class Turns:
    def __init__(self, allowed_s: float = float("inf")) -> None:
        self._began_s = time.monotonic()
        self._deadline_s = self._began_s + allowed_s

    async def pause_if_due(self) -> None:
        """A turn that ran over is followed by as long a rest."""
        if (taken_s := time.monotonic() - self._began_s) > LONGEST_TURN_S:
            await asyncio.sleep(taken_s if taken_s > 2 * LONGEST_TURN_S else 0)
            self._began_s = time.monotonic()

    async def finish(self, steps: Iterable[None]) -> bool:
        """False if the time that was allowed ran out first."""
        for _ in steps:
            await self.pause_if_due()
            if time.monotonic() > self._deadline_s:
                return False
        return True


def in_steps(
    among: Iterable[_T], visit: Callable[[_T], object], per_step: int = VISITS_PER_STEP
) -> Iterator[None]:
    """Visits all that are there now, with a pause after every few."""
    for place, one in enumerate([*among], 1):
        visit(one)
        if place % per_step == 0:
            yield
