"""Sets of job numbers, whose cost follows their runs and not their size."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

# Each span that is painted shifts the bounds behind it, so many are merged in one sweep instead.
MAX_BOUNDS_PAINTED = 200


class RangeSet:
    __slots__ = ("bounds", "size")

    def __init__(self, bounds: Iterable[int] = ()) -> None:
        self.bounds = list(bounds)  # Strictly rising: start, stop, start, stop...
        self.size = sum(self.bounds[1::2]) - sum(self.bounds[::2]) if bounds else 0

    @classmethod
    def span(cls, start: int, stop: int) -> "RangeSet":
        return cls((start, stop) if start < stop else ())

    @classmethod
    def of(cls, numbers: Iterable[int]) -> "RangeSet":
        made = cls()
        for number in numbers:
            made.add(number, number + 1)
        return made

    def add(self, start: int, stop: int) -> None:
        place = bisect_left(bounds := self.bounds, start)
        is_at_end = place % 2 and bounds[place] == start < stop
        if is_at_end and (place + 1 == len(bounds) or stop < bounds[place + 1]):
            bounds[place] = stop  # Jobs mostly move in order, so a run just grows.
            self.size += stop - start
        else:
            self._paint(start, stop, inside=True)

    def remove(self, start: int, stop: int) -> None:
        place = bisect_right(bounds := self.bounds, start)
        if place % 2 and bounds[place - 1] == start < stop < bounds[place]:
            bounds[place - 1] = stop
            self.size -= stop - start
        else:
            self._paint(start, stop, inside=False)

    def add_all(self, other: "RangeSet") -> None:
        self._paint_all(other, inside=True)

    def remove_all(self, other: "RangeSet") -> None:
        self._paint_all(other, inside=False)

    def _paint_all(self, other: "RangeSet", *, inside: bool) -> None:
        if len(bounds := other.bounds) <= MAX_BOUNDS_PAINTED:
            for start, stop in (bounds,) if len(bounds) == 2 else other.spans():
                self._paint(start, stop, inside=inside)
            return
        common = self & other
        toggled = set(common.bounds).symmetric_difference(other.bounds if inside else ())
        self.bounds = sorted(toggled.symmetric_difference(self.bounds))
        self.size += len(other) * inside - len(common)

    def _paint(self, start: int, stop: int, *, inside: bool) -> None:
        if start >= stop:
            return
        bounds = self.bounds
        low, high = bisect_left(bounds, start), bisect_right(bounds, stop)
        # An odd place lies inside a run. Signed sums of the bounds keep the size without a scan.
        old, new = bounds[low:high], []
        if low % 2 != inside:
            new.append(start)
        if high % 2 != inside:
            new.append(stop)
        bounds[low:high] = new
        change = sum(new[::2]) - sum(new[1::2]) - sum(old[::2]) + sum(old[1::2])
        self.size += change if low % 2 else -change

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(self.bounds[::2], self.bounds[1::2], strict=True)

    def within(self, start: int, stop: int) -> "RangeSet":
        if start >= stop:
            return RangeSet()
        low, high = bisect_right(self.bounds, start), bisect_left(self.bounds, stop)
        return RangeSet([start] * (low % 2) + self.bounds[low:high] + [stop] * (high % 2))

    def head(self, count: int) -> "RangeSet":
        """The `count` lowest members."""
        bounds: list[int] = []
        for place in range(0, len(self.bounds), 2):
            if count <= 0:
                break
            start = self.bounds[place]
            stop = min(self.bounds[place + 1], start + count)
            bounds += (start, stop)
            count -= stop - start
        return RangeSet(bounds)

    def __and__(self, other: "RangeSet") -> "RangeSet":
        few, many = sorted((self, other), key=lambda ranges: len(ranges.bounds))
        return RangeSet(bound for span in few.spans() for bound in many.within(*span).bounds)

    def __or__(self, other: "RangeSet") -> "RangeSet":
        (union := RangeSet(self.bounds)).add_all(other)
        return union

    def __sub__(self, other: "RangeSet") -> "RangeSet":
        (rest := RangeSet(self.bounds)).remove_all(other)
        return rest

    def __contains__(self, number: int) -> bool:
        return bisect_right(self.bounds, number) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        for span in self.spans():
            yield from range(*span)

    def __len__(self) -> int:
        return self.size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RangeSet) and self.bounds == other.bounds

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"RangeSet({self.bounds})"
