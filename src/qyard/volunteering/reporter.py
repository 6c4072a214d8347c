"""What a node has to tell its manager about attempts, and the results that it repeats."""

from collections.abc import Iterable
from enum import Enum
from itertools import islice
from random import Random

from qyard.model.attempts import Result
from qyard.model.backoff import Backoff
from qyard.model.messages import RESULTS_PER_MESSAGE, SERIALS_PER_MESSAGE, Report
from qyard.volunteering.link import Link

MAX_RESULTS_REPEATED = 240


class Phase(Enum):
    WAITING = 1
    RUNNING = 2
    UPLOADING = 3
    REPORTING = 4


class Reporter:
    def __init__(self, link: Link, rng: Random, first_repeat_ms: int) -> None:
        self.phases: dict[int, Phase] = {}  # Everything held, until its result is acknowledged.
        self._link = link
        self._results: dict[int, Result] = {}
        self._news: dict[Phase, dict[int, None]] = {phase: {} for phase in Phase}
        self._repeat = Backoff(rng, first_repeat_ms, 4_000)

    @property
    def due_ms(self) -> int | None:
        return self._repeat.due_ms

    def begin_session(self) -> None:
        self._news[Phase.REPORTING] = self._oldest_results()
        self._repeat.reset()

    def enter(self, serial: int, phase: Phase) -> None:
        if before := self.phases.get(serial):
            self._news[before].pop(serial, None)
        self.phases[serial] = phase
        self._news[phase][serial] = None

    def deliver(self, result: Result) -> None:
        self._results[result.serial] = result
        self.enter(result.serial, Phase.REPORTING)

    def repeat(self, serial: int) -> None:
        if phase := self.phases.get(serial):
            self._news[phase][serial] = None

    def forget(self, serials: Iterable[int]) -> tuple[int, ...]:
        """Returns those that were not yet known to be acknowledged."""
        oldest = next(iter(self._results), None)
        acknowledged = tuple(serial for serial in serials if self._results.pop(serial, None))
        for serial in acknowledged:
            self._news[self.phases.pop(serial)].pop(serial, None)
        if oldest in acknowledged:  # Or a stream of later ones would put off its repeat for ever.
            self._repeat.reset()
        return acknowledged

    def reports(self, now_ms: int) -> list[Report]:
        if not self._link.answered:
            self._repeat.reset()
            return []
        if self._repeat.is_due(now_ms):
            self._repeat.again(now_ms)
            self._news[Phase.REPORTING] |= self._oldest_results()
            if self._repeat.tries > 3:
                self._link.hurry()  # Perhaps the session is gone.
        if self._results:
            self._repeat.start(now_ms)
        if not any(self._news.values()):
            return []
        *lists, ended = (tuple(self._news[phase]) for phase in Phase)
        self._news = {phase: {} for phase in Phase}
        return _in_messages(lists, [self._results[serial] for serial in ended])

    def _oldest_results(self) -> dict[int, None]:
        return dict.fromkeys(islice(self._results, MAX_RESULTS_REPEATED))


def _in_messages(serial_lists: list[tuple[int, ...]], results: list[Result]) -> list[Report]:
    size = SERIALS_PER_MESSAGE // 3
    reports = []
    for start in range(0, max(map(len, serial_lists)), size):
        committed, started, vacated = (serials[start : start + size] for serials in serial_lists)
        reports.append(Report(committed, started, vacated))
    for start in range(0, len(results), RESULTS_PER_MESSAGE):
        reports.append(Report(results=tuple(results[start : start + RESULTS_PER_MESSAGE])))
    return reports
