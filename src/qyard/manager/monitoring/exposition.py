"""Prometheus's text format."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Samples = float | Mapping[str, float]  # One, or one for each value of a label.


def family(name: str, about: str, samples: Samples, label: str = "") -> Iterator[str]:
    """A counter if its name says so, and otherwise a gauge."""
    yield _heading(name, about, "counter" if name.endswith("_total") else "gauge")
    if isinstance(samples, Mapping):
        yield from (f'{name}{{{label}="{_escaped(key)}"}} {n}\n' for key, n in samples.items())
    else:
        yield f"{name} {samples}\n"


class Histogram:
    def __init__(self, name: str, about: str, bounds: Sequence[float]) -> None:
        self._name, self._about, self._bounds = name, about, bounds
        self._counts, self._sum = [0] * (len(bounds) + 1), 0.0

    def add(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def lines(self) -> Iterator[str]:
        yield _heading(name := self._name, self._about, "histogram")
        for bound, count in zip((*self._bounds, "+Inf"), accumulate(self._counts), strict=True):
            yield f'{name}_bucket{{le="{bound}"}} {count}\n'
        yield f"{name}_sum {self._sum}\n{name}_count {sum(self._counts)}\n"


def _heading(name: str, about: str, kind: str) -> str:
    return f"# HELP {name} {about}\n# TYPE {name} {kind}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
