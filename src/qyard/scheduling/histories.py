"""The histories of a submission's jobs that have no record of their own, by range."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from qyard.model.history import Cause, History
from qyard.model.limits import MAX_HISTORIES
from qyard.model.ranges import RangeSet
from qyard.model.states import State

Stored = tuple[tuple[History, tuple[int, ...]], ...]


class Histories:
    __slots__ = ("_ranges", "_submitted_at")

    def __init__(self, submitted_at: int, stored: Iterable[tuple[History, Iterable[int]]]) -> None:
        self._submitted_at = submitted_at
        self._ranges = {history: RangeSet(bounds) for history, bounds in stored}

    def stored(self) -> Stored:
        return tuple((history, tuple(procs.bounds)) for history, procs in self._ranges.items())

    def __len__(self) -> int:
        return len(self._ranges)

    def of(self, proc: int) -> History:
        found = (one for one, procs in self._ranges.items() if proc in procs)
        return next(found, None) or History(self._submitted_at)

    def like_first(self, procs: RangeSet) -> RangeSet:
        if members := self._ranges.get(self.of(procs.bounds[0])):
            return procs & members
        for members in self._ranges.values():
            procs = procs - (members & procs)
        return procs

    def move(self, procs: RangeSet, target: State, cause: Cause | None, date: int) -> None:
        for history, members in list(self._take(procs)):
            moved = history.moved(State.IDLE, target, cause, date)
            self._ranges.setdefault(moved, RangeSet()).add_all(members)
        if len(self._ranges) > MAX_HISTORIES:
            self._blur()

    def _take(self, procs: RangeSet) -> Iterator[tuple[History, RangeSet]]:
        rest = RangeSet(procs.bounds)
        for history, members in list(self._ranges.items()):
            if common := members & procs:
                members.remove_all(common)
                rest.remove_all(common)
                if not members:
                    del self._ranges[history]
                yield history, common
        if rest:
            yield History(self._submitted_at), rest

    def _blur(self) -> None:
        """Of the older half, those that differ only in date and wording take the latest's."""
        entries = list(self._ranges.items())
        half = len(entries) // 2
        kinds: dict[object, tuple[History, RangeSet]] = {}
        for history, members in reversed(entries[:half]):
            hold, cause = history.hold, history.cause
            kind = (hold and hold.code, history.holds, cause and (cause.result or True))
            if kind in kinds:
                latest, others = kinds[kind]
                others.add_all(members)
                if hold and latest.hold != hold:
                    vague = Cause("its policy held it, like many others", hold.code)
                    kinds[kind] = replace(latest, hold=vague), others
            else:
                kinds[kind] = history, members
        self._ranges = {}
        for history, members in (*reversed(kinds.values()), *entries[half:]):
            self._ranges.setdefault(history, RangeSet()).add_all(members)
