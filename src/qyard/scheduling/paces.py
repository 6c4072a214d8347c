"""How long jobs that should be alike have taken lately."""

from qyard.model.records import SubmissionRecord
from qyard.model.text import Text

RUNS_THAT_SHOW_A_SERIES = 16
MAX_GAP_IN_A_SERIES_S = 1


class Pace:
    __slots__ = ("_estimate_ms", "_runs", "_runs_needed", "run_ms")

    def __init__(self, runs_needed: int = 1) -> None:
        self._runs_needed = runs_needed
        self.run_ms: float | None = None
        self._estimate_ms, self._runs = 0.0, 0

    def learn(self, sample_ms: int) -> None:
        """It rises at once and falls slowly: sending too few ahead costs less than too many."""
        before_ms = self.run_ms or self._estimate_ms
        self._estimate_ms = max(sample_ms, 0.8 * before_ms + 0.2 * sample_ms)
        self._runs += 1
        if self._runs >= self._runs_needed:
            self.run_ms = self._estimate_ms

    def forget(self) -> None:
        self.run_ms, self._estimate_ms, self._runs = None, 0.0, 0


class Series:
    """Single jobs of one program that a user submits in a loop are taken for an array."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Text, int, Pace]] = {}  # By owner: program, date and pace.

    def pace_of(self, record: SubmissionRecord) -> Pace:
        program, date = record.submission.parts[0].job.argv[0], record.submitted_at
        last = self._last.get(record.owner)
        if last and last[0] == program and date - last[1] <= MAX_GAP_IN_A_SERIES_S:
            pace = last[2]
        else:
            pace = Pace(RUNS_THAT_SHOW_A_SERIES)
        self._last[record.owner] = program, date, pace
        return pace
