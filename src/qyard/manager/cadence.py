"""When the next pass may run. It usually does at once, but news is sometimes left to gather."""

# A pass over many nodes costs as much for one event as for hundreds.
RESTS_FROM_NODES, REST_FACTOR = 200, 2
# Each submission of a loop would else wait behind the commits that the one before has caused.
STREAM_GAP_MS, LONGEST_STREAM_REST_MS = 10, 50


class Cadence:
    def __init__(self) -> None:
        self.ticked_ms = 0
        self._rested_ms = self._streams_until_ms = 0
        self._stored_ms = -STREAM_GAP_MS - 1

    @property
    def next_ms(self) -> int:
        return max(self._rested_ms, self._streams_until_ms)

    def note_pass(self, nodes: int, work_ms: float, now_ms: int) -> None:
        self.ticked_ms = now_ms
        if nodes >= RESTS_FROM_NODES:
            self._rested_ms = now_ms + int(work_ms * REST_FACTOR)

    def note_submitted(self, now_ms: int) -> None:
        if now_ms - self._stored_ms <= STREAM_GAP_MS:
            self._streams_until_ms = self.ticked_ms + LONGEST_STREAM_REST_MS

    def note_stored(self, now_ms: int) -> None:
        """A submitter has its answer, and may send the next."""
        self._stored_ms = now_ms
        self._streams_until_ms = min(self._streams_until_ms, now_ms + STREAM_GAP_MS + 1)

    def note_waiter(self) -> None:
        """Somebody waits for jobs, perhaps before submitting the next."""
        self._streams_until_ms = 0
