"""How far one submission's events are written. The events themselves are only in the store.

They are gone through in passes. A job whose event cannot be written is skipped for the rest of the
pass, which keeps its own events in order and lets those of other jobs go on.
"""

import time

from qyard.model.events import FINAL, Kind
from qyard.model.ranges import RangeSet
from qyard.model.records import EventRecord, PageRecord

FIRST_RETRY_S, LONGEST_RETRY_S = 2, 120
MAX_UNWRITTEN_PER_JOB = 250  # Beyond that, only the events that begin and end it are kept.


class Tally:
    """A count for each job, at the cost of ranges: layer n has those with more than n."""

    def __init__(self) -> None:
        self._layers: list[RangeSet] = []

    def above(self, count: int) -> RangeSet:
        return self._layers[count] if count < len(self._layers) else RangeSet()

    def add(self, procs: RangeSet) -> None:
        for layer in self._layers:
            carried = layer & procs
            layer.add_all(procs)
            if not (procs := carried):
                return
        self._layers.append(RangeSet(procs.bounds))

    def remove(self, procs: RangeSet) -> None:
        for count, layer in enumerate(self._layers):
            higher = self.above(count + 1) & procs
            layer.remove_all(procs - higher)
            if not (procs := higher):
                break
        while self._layers and not self._layers[-1]:
            self._layers.pop()


class Logbook:
    def __init__(self, owner: str, courier: str) -> None:
        self.owner, self.courier = owner, courier
        self.unwritten, self.unannounced = Tally(), Tally()  # All events, and those of submits.
        self.cursor, self.last_number = 1, 0
        self.page: PageRecord | None = None  # With the courier, and not yet signed for.
        self.is_stalled = False  # The page is half written, and has to be finished first.
        self.awaits_outputs = False  # The event at the cursor does.
        self.skipped = RangeSet()  # In this pass.
        self.blocked = RangeSet()  # In this pass or the last: not worth waiting for.
        self.problem = ""
        self._retry_at_s, self._retry_after_s = 0.0, FIRST_RETRY_S

    def admit(self, kind: Kind, procs: RangeSet) -> RangeSet:
        if kind is Kind.SUBMIT or kind in FINAL:
            return procs
        return procs - (self.unwritten.above(MAX_UNWRITTEN_PER_JOB - 1) & procs)

    def add(self, record: EventRecord) -> None:
        self.last_number = record.number
        self.unwritten.add(procs := RangeSet(record.bounds))
        if record.event.kind is Kind.SUBMIT:
            self.unannounced.add(procs)

    def settle(self, record: EventRecord, procs: RangeSet) -> None:
        self.unwritten.remove(procs)
        if record.event.kind is Kind.SUBMIT:
            self.unannounced.remove(procs)

    def skip(self, procs: RangeSet) -> None:
        if not self.skipped:
            self._retry_at_s = time.monotonic() + self._retry_after_s
        self.skipped.add_all(procs)
        self.blocked.add_all(procs)

    def stall(self) -> None:
        self.is_stalled, self.blocked = True, RangeSet(self.unwritten.above(0).bounds)
        self._retry_at_s = time.monotonic() + FIRST_RETRY_S

    def retry_soon(self, procs: RangeSet) -> None:
        if self.blocked & procs:
            self.blocked.remove_all(procs)
            self._retry_at_s = 0

    def is_due(self) -> bool:
        """Begins the next pass if it is time."""
        if self.is_stalled:
            return time.monotonic() >= self._retry_at_s
        if self.page or self.cursor <= self.last_number:
            return bool(self.page) or not self.awaits_outputs
        if self.skipped and time.monotonic() >= self._retry_at_s:
            self.cursor, self.skipped = 1, RangeSet()
            self._retry_after_s = min(2 * self._retry_after_s, LONGEST_RETRY_S)
            return True
        self.blocked &= self.skipped
        return False
