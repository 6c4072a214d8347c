"""Figures over time, in a fixed amount of memory."""

from array import array
from collections.abc import Sequence

from qyard.manager.overview.schemas import Span

# The seconds of a step, and the number of steps.
SPANS: dict[Span, tuple[int, int]] = {
    "5m": (2, 150),
    "1h": (30, 120),
    "1d": (600, 144),
    "1w": (3_600, 168),
}


class Series:
    """For each span, a ring of steps. A step holds the integral of each figure over its time."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._rings = {span: array("d", [0]) * (n * width) for span, (_, n) in SPANS.items()}
        self._numbers = {span: array("q", [-1]) * n for span, (_, n) in SPANS.items()}

    def add(self, from_s: float, to_s: float, figures: Sequence[float]) -> None:
        """The figures held throughout that time, on a clock that never goes back."""
        for span, (step_s, length) in SPANS.items():
            ring, numbers, last = self._rings[span], self._numbers[span], int(to_s // step_s)
            for number in range(max(int(from_s // step_s), last - length + 1), last + 1):
                place = number % length
                is_new, numbers[place] = numbers[place] != number, number
                seconds = min(to_s, (number + 1) * step_s) - max(from_s, number * step_s)
                for at, figure in enumerate(figures, place * self._width):
                    ring[at] = figure * seconds + (0 if is_new else ring[at])

    def integrals(self, span: Span, now_s: float) -> list[list[float]]:
        """For each figure, by step, up to the one that is under way."""
        step_s, length = SPANS[span]
        ring, numbers, last = self._rings[span], self._numbers[span], int(now_s // step_s)
        steps = range(last - length + 1, last + 1)
        return [
            [
                ring[n % length * self._width + figure] if numbers[n % length] == n else 0
                for n in steps
            ]
            for figure in range(self._width)
        ]
