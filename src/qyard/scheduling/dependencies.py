"""Jobs that wait for other jobs.

That a job's wait is over follows from the states of the others, so it is not stored job by job: a
manager that starts again works it out anew.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter

from qyard.model.ranges import RangeSet
from qyard.model.spec import Dependency
from qyard.model.states import ENDED, STARTED, State
from qyard.scheduling.cluster import Cluster

_BAD = (State.FAILED, State.CANCELLED)
_Run = tuple[int, int, int]


class Link:
    """One dependency of one submission."""

    def __init__(self, child: Cluster, dependency: Dependency, parent: Cluster) -> None:
        self.child, self.dependency, self.parent = child, dependency, parent
        self.is_paired, self.proc = dependency.each, dependency.proc
        self._forth = dependency.pairs
        self._back = sorted((to, to + stop - start, start) for start, stop, to in self._forth)

    def awaited_by(self, procs: RangeSet) -> RangeSet:
        if self.is_paired:
            return _carry(self._forth, procs)
        span = (0, self.parent.size) if self.proc is None else (self.proc, self.proc + 1)
        return RangeSet.span(*span)

    def awaiting(self, procs: RangeSet) -> RangeSet:
        """Item by item: the child's jobs that go with these of the parent."""
        return _carry(self._back, procs)

    def judge(self, procs: RangeSet) -> tuple[RangeSet, RangeSet]:
        """Those of the child's jobs for which it is met, and those for which it never can be."""
        parent, on, awaited = self.parent, self.dependency.on, self.awaited_by(procs)
        over = RangeSet() if parent.is_under_way else parent.among(ENDED, awaited)
        if over:  # Its processes must be gone, and its outputs at home.
            over -= parent.undelivered & over
            over -= RangeSet.of(parent.lingering) & over
        good, bad = parent.states[State.DONE] & awaited, parent.among(_BAD, awaited)
        if on == "start":
            met, doomed = parent.among((*STARTED, *ENDED), awaited), RangeSet()
        elif on == "any":
            met, doomed = over, RangeSet()
        else:
            met, doomed = (over - bad, bad) if on == "success" else (over - good, good)
        if self.is_paired:
            return self.awaiting(met), self.awaiting(doomed)
        if on == "failure":  # Of an array, one failure is enough.
            is_met, is_doomed = bool(bad) and over == awaited, good == awaited
        else:
            is_met, is_doomed = met == awaited, bool(doomed)
        return procs if is_met else RangeSet(), procs if is_doomed else RangeSet()


class _Wait:
    def __init__(self, links: list[Link]) -> None:
        self.links = links
        self.paired = [link for link in links if link.is_paired]
        self.unmet = {link for link in links if not link.is_paired}


class _Watchers:
    """The links to one parent, by what must happen for them to be worth a look."""

    def __init__(self) -> None:
        self.by_proc: dict[int | None, dict[Link, None]] = {}  # None: all of its jobs.
        self.paired: dict[Link, None] = {}
        self.stage: object = None
        self.count = 0

    def group(self, link: Link) -> dict[Link, None]:
        return self.paired if link.is_paired else self.by_proc.setdefault(link.proc, {})


class Dependencies:
    def __init__(self) -> None:
        self._waits: dict[Cluster, _Wait] = {}
        self._watchers: dict[Cluster, _Watchers] = {}
        self._changed: dict[Cluster, RangeSet] = {}  # Of parents.
        self._due: dict[Cluster, list[tuple[Link, RangeSet]]] = {}  # Of children.

    def expect(self, child: Cluster) -> None:
        """Has all of its dependencies judged afresh."""
        self.forget(child)
        links = links_of(child)
        self._waits[child] = _Wait(links)
        for link in links:
            watchers = self._watchers.get(link.parent) or _Watchers()
            self._watchers[link.parent], watchers.count = watchers, watchers.count + 1
            watchers.group(link)[link] = None
        self._due[child] = [(link, RangeSet.span(0, child.size)) for link in links]

    def forget(self, child: Cluster) -> None:
        self._due.pop(child, None)
        for link in self._waits.pop(child).links if child in self._waits else ():
            watchers = self._watchers[link.parent]
            del watchers.group(link)[link]
            watchers.count -= 1
            if not watchers.count:
                del self._watchers[link.parent]

    def is_watched(self, parent: Cluster) -> bool:
        return parent in self._watchers

    def children_of(self, parent: Cluster) -> set[Cluster]:
        watchers = self._watchers.get(parent) or _Watchers()
        groups = (watchers.paired, *watchers.by_proc.values())
        return {link.child for group in groups for link in group}

    def note(self, parent: Cluster, procs: RangeSet) -> None:
        """Something has happened to these jobs."""
        if parent in self._watchers:
            self._changed.setdefault(parent, RangeSet()).add_all(procs)

    def decide(self) -> Iterator[tuple[Cluster, RangeSet, RangeSet]]:
        """Jobs that may now run, and jobs that never can. The caller moves them as they come."""
        while self._changed or self._due:
            while self._changed:
                self._spread(*self._changed.popitem())
            due, self._due = self._due, {}
            for child, links in due.items():
                if child.states[State.WAITING]:
                    yield child, *self._decide(child, links)

    def _spread(self, parent: Cluster, procs: RangeSet) -> None:
        if (watchers := self._watchers.get(parent)) is None:
            return
        for link in watchers.paired:
            self._due.setdefault(link.child, []).append((link, link.awaiting(procs)))
        by_proc = watchers.by_proc
        stirred: list[int | None] = (
            [*procs]
            if len(procs) < len(by_proc)
            else [proc for proc in by_proc if proc is not None and proc in procs]
        )
        if (stage := _stage(parent)) != watchers.stage:
            watchers.stage = stage
            stirred.append(None)
        for link in (link for proc in stirred for link in by_proc.get(proc, ())):
            self._due.setdefault(link.child, []).append((link, RangeSet.span(0, link.child.size)))

    def _decide(
        self, child: Cluster, due: list[tuple[Link, RangeSet]]
    ) -> tuple[RangeSet, RangeSet]:
        wait, waiting = self._waits[child], child.states[State.WAITING]
        ready, doomed = RangeSet(), RangeSet()
        for link, procs in due:
            if link.is_paired or link in wait.unmet:
                met, never = link.judge(waiting & procs)
                ready.add_all(met)
                doomed.add_all(never)
                if met:
                    wait.unmet.discard(link)
        ready = RangeSet() if wait.unmet else ready - doomed
        for link in wait.paired:
            ready = link.judge(ready)[0]
        return ready, doomed


def links_of(child: Cluster) -> list[Link]:
    return [Link(child, one, child.parents[one.cluster]) for one in child.record.submission.after]


def _stage(parent: Cluster) -> object:
    """Whatever can change the verdict on a whole submission changes this."""
    has = {state for state, procs in parent.states.items() if procs}
    is_begun = has <= {*STARTED, *ENDED}
    is_over = not (parent.live or parent.undelivered)
    return is_begun, is_over, has.isdisjoint(_BAD), has == {State.DONE}


def _carry(runs: Sequence[_Run], procs: RangeSet) -> RangeSet:
    """Each run says that the jobs from its first number up to its second go to its third on."""
    spans = []
    for low, high in procs.spans():
        place = max(0, bisect_right(runs, low, key=itemgetter(0)) - 1)
        while place < len(runs) and runs[place][0] < high:
            start, stop, to = runs[place]
            spans.append((max(start, low) - start + to, min(stop, high) - start + to))
            place += 1
    carried = RangeSet()
    for span in sorted(spans):
        carried.add(*span)
    return carried
