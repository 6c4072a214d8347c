"""True time, which only the simulation knows, and the clocks that machines read instead."""

from heapq import heappop, heappush
from itertools import count
from math import ceil, inf


class Timeline:
    def __init__(self):
        self.now = 0
        self._queue, self._order = [], count()

    def after(self, delay_ms, action, *args):
        heappush(self._queue, (self.now + delay_ms, next(self._order), action, args))

    def run_for(self, duration_ms):
        end, queue, same_instant = self.now + duration_ms, self._queue, 0
        while queue and queue[0][0] <= end:
            at, _, action, args = heappop(queue)
            same_instant = same_instant + 1 if at == self.now else 0
            if same_instant > 10_000:
                raise RuntimeError(f"a core asks to be woken for ever at {at} ms")
            self.now = at
            action(*args)
        self.now = end


class Clock:
    def __init__(self, timeline, rng):
        self._timeline = timeline
        self._offset_ms = rng.choice((0, rng.randrange(10**9)))
        self._rate = rng.uniform(0.999, 1.001)
        self.wall_offset_s = 1_800_000_000
        self._lost_ms = self._least_ms = 0

    def now_ms(self):
        run_ms = self._timeline.now - self._lost_ms
        return self._offset_ms + int(
            (run_ms if run_ms > self._least_ms else self._least_ms) * self._rate
        )

    def stand_still(self, duration_ms):
        self._least_ms = self._timeline.now - self._lost_ms
        self._lost_ms += duration_ms

    def wall_s(self):
        return self.wall_offset_s + self._timeline.now / 1000

    def ms_until(self, reading_ms):
        return max(0, ceil((reading_ms - self.now_ms()) / self._rate))


class Alarm:
    """Rings once, at the earliest time that it was set for."""

    def __init__(self, timeline, after, action):
        self._timeline, self._after, self._action = timeline, after, action
        self._due = inf

    def set(self, delay_ms):
        due = self._timeline.now + delay_ms
        if due < self._due:
            self._due = due
            self._after(delay_ms, self._ring, due)

    def _ring(self, due):
        if due == self._due:
            self._due = inf
            self._action()
