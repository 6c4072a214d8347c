"""A look for a parallel job's nodes goes over the whole pool, so a rest follows one in vain."""

from qyard.model.orders import FOREVER_MS
from qyard.scheduling.lineup import File
from qyard.scheduling.roster import Roster
from qyard.scheduling.rules import Present

NODES_PER_MS_OF_REST = 5


class Rests:
    def __init__(self, present: Present, roster: Roster) -> None:
        self.wake_at_ms = FOREVER_MS
        self._present, self._roster = present, roster
        self._until_ms: dict[File, int] = {}
        self._fresh: set[File] = set()  # Begun in this pass, so they have missed nothing.
        self._put_off: set[File] = set()

    def __bool__(self) -> bool:
        return bool(self._until_ms or self._put_off)

    def begin(self, file: File) -> None:
        if rest_ms := len(self._roster.sessions) // NODES_PER_MS_OF_REST:
            self._until_ms[file] = self._present.now_ms + rest_ms
            self._fresh.add(file)

    def waive(self, file: File) -> None:
        self._until_ms.pop(file, None)
        self._fresh.discard(file)

    def puts_off(self, file: File) -> bool:
        """Whether a look that is due must wait. If so, `end` will tell of it."""
        until_ms = self._until_ms.get(file)
        if until_ms is not None and file not in self._fresh:
            self._put_off.add(file)
            self.wake_at_ms = min(self.wake_at_ms, until_ms)
        return until_ms is not None

    def end(self) -> set[File]:
        """Before each pass. Returns those whose looks were put off until now."""
        now_ms, self._fresh = self._present.now_ms, set()
        self._until_ms = {file: at_ms for file, at_ms in self._until_ms.items() if at_ms > now_ms}
        due = self._put_off - self._until_ms.keys()
        self._put_off -= due
        self.wake_at_ms = min(map(self._until_ms.__getitem__, self._put_off), default=FOREVER_MS)
        return due
