"""Whether the promises were kept, from the trace, the recorded results and the samples."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

MAX_GROWTH = {"megabytes": 8, "descriptors": 8}
ORPHAN_BEGINS_WITHIN_S = 10


class Moment(NamedTuple):
    line: int
    second: float


class Span(NamedTuple):
    since: Moment
    until: Moment


@dataclass(slots=True)
class Run:
    node: str
    mark: str  # What it prints, and no other run of its job does.
    began: Moment
    last_word: Moment
    has_ended: bool = False
    lost_its_runner: bool = False


class Recorded(NamedTuple):
    """What the pool has of a job."""

    attempts: int  # The results of those that may have started.
    successes: Sequence[str]  # The mark in the output of each.


class Sample(NamedTuple):
    jobs: int  # That had ended by then.
    pid: int
    megabytes: float
    descriptors: int


class History:
    def __init__(self, lines: Iterable[str], lease_s: float) -> None:
        self.runs: dict[str, list[Run]] = defaultdict(list)  # By BATCH.ITEM.
        self.waited: dict[str, Moment] = {}
        self._lease_s = lease_s
        self._deaths: dict[str, list[Span]] = defaultdict(list)
        self._absences: dict[str, list[Span]] = defaultdict(list)
        self._read(lines)
        self._lapses = {node: self._too_long(spans) for node, spans in self._absences.items()}

    def excuse(self, run: Run, repeat: Run) -> str | None:
        """The loss that came between a run and its repeat, before its result was safe."""
        if run.lost_its_runner:
            return "its runner was killed"
        for cause, losses in (("qe was killed", self._deaths), ("a lease ran out", self._lapses)):
            for since, until in losses.get(run.node, ()):
                is_between = run.began.second <= until.second and since < repeat.began
                if is_between and since.second - run.last_word.second < self._lease_s:
                    return cause
        return None

    def _read(self, lines: Iterable[str]) -> None:
        second, open_since = 0.0, {}
        latest_child: dict[str, Run] = {}
        orphans_until: dict[str, float] = {}
        for number, line in enumerate(lines):
            now = Moment(number, second)
            match line.split():
                case ["begin", job, node, pid, parent]:
                    run = latest_child[parent] = Run(node, f"{node} {pid}", now, now)
                    run.lost_its_runner = second < orphans_until.pop(parent, 0)
                    self.runs[job].append(run)
                case ["alive" | "end" as word, job, node, pid]:
                    run = next(one for one in self.runs[job][::-1] if one.mark == f"{node} {pid}")
                    run.last_word, run.has_ended = now, word == "end"
                case ["clock", seconds]:
                    second = float(seconds)
                case ["away" | "down", *what]:
                    open_since[tuple(what)] = now
                case ["back" | "up" as word, node, *cause]:
                    spans = self._absences if word == "back" else self._deaths
                    spans[node].append(Span(open_since.pop((node, *cause)), now))
                case ["runner", runner, qe]:
                    if runner in latest_child:
                        latest_child[runner].lost_its_runner = True
                    # A job that it had just started may not have written yet.
                    orphans_until |= dict.fromkeys((runner, qe), second + ORPHAN_BEGINS_WITHIN_S)
                case ["waited", batch]:
                    self.waited[batch] = now
                case _:
                    raise ValueError(f"line {number + 1} of the trace is {line!r}")

    def _too_long(self, absences: list[Span]) -> list[Span]:
        """Those of over half the lease. Each lasts until the heartbeat after its end."""
        joined: list[Span] = []
        for since, mended in sorted(absences):
            until = mended._replace(second=mended.second + self._lease_s / 8)
            if joined and since.second <= joined[-1].until.second:
                joined[-1] = Span(joined[-1].since, max(until, joined[-1].until))
            else:
                joined.append(Span(since, until))
        longest_s = self._lease_s / 2 + self._lease_s / 8
        return [span for span in joined if span.until.second - span.since.second > longest_s]

    def repeats(self) -> Counter[str | None]:
        return Counter(self.excuse(*pair) for runs in self.runs.values() for pair in pairwise(runs))


def broken_promises(history: History, recorded: Mapping[str, Recorded]) -> Iterator[str]:
    """`recorded` has every job that was accepted."""
    for job in history.runs.keys() - recorded.keys():
        yield f"{job} ran, and was never accepted"
    for job, (attempts, successes) in recorded.items():
        runs = history.runs.get(job)
        if not runs or not runs[-1].has_ended:
            yield f"{job} is lost: {'its last run never ended' if runs else 'it never ran'}"
            continue
        if list(successes) != [runs[-1].mark]:
            yield f"{job} last ran as {runs[-1].mark!r}, and its successes are {successes}"
        if attempts < len(runs):
            yield f"{job} ran {len(runs)} times, and has results for {attempts}"
        if (waited := history.waited.get(job.rpartition(".")[0])) and waited < runs[-1].last_word:
            yield f"qs wait returned before {job} had ended"
        for run, repeat in pairwise(runs):
            where = f"at lines {run.began.line + 1} and {repeat.began.line + 1} of the trace"
            if run.last_word > repeat.began:
                yield f"{job} ran twice at once, {where}"
            if not history.excuse(run, repeat):
                yield f"{job} ran again though {run.node} was not lost, {where}"


def longest_life(samples: Sequence[Sample]) -> list[Sample]:
    lives = defaultdict(list)
    for sample in samples:
        lives[sample.pid].append(sample)
    return max(lives.values(), key=lambda life: life[-1].jobs - life[0].jobs)


def early_and_late(samples: Sequence[Sample], measure: str) -> tuple[float, float]:
    """The medians of the second fifth and of the last. The first is for warming up."""
    values, fifth = [getattr(sample, measure) for sample in samples], max(1, len(samples) // 5)
    early = values[fifth : 2 * fifth] or values
    return statistics.median(early), statistics.median(values[-fifth:])


def growth(program: str, samples: Sequence[Sample]) -> Iterator[str]:
    """A kill hides a leak, and one life hides what each start loads, so both are looked at."""
    for stretch, some in (("the run", samples), ("its longest life", longest_life(samples))):
        for measure, most in MAX_GROWTH.items():
            early, late = early_and_late(some, measure)
            if late - early > most:
                yield f"{program} grew from {early:.0f} to {late:.0f} {measure} over {stretch}"
