"""Runs the waves and the faults side by side, and has the outcome judged."""

import contextlib
import os
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from random import Random

import psutil

from benchmarks.soak import faults, judge
from benchmarks.soak.work import WAVE, Work
from benchmarks.soak.yard import LEASE_S, NODES, STEADY, Yard
from tests.live import rig

WAVES = 100
STALLED_AFTER_S = 8 * LEASE_S
FINDINGS_SHOWN = 30

Samples = dict[str, list[judge.Sample]]


def soak(root: Path, size: float, seed: int) -> None:
    """200,000 jobs while every program is killed, and links are cut, lossy and slow"""
    if "BENCHMARK_AS_ROOT" not in os.environ:
        print("  this needs root")
        return
    rig.PATIENCE *= 5  # A qd is not ready before it has joined, and its link may be cut.
    began, waves = time.monotonic(), max(1, round(WAVES * size))
    with contextlib.ExitStack() as stack:
        yard = Yard(root, stack)
        work = Work(yard, waves)
        samples = _endure(yard, work, waves, seed)
        checked = yard.lab.run("qm", "check", yard.lab.pool, status=None, timeout_s=600)
        yard.findings += [f"qm check: {checked.out}{checked.err}"] * bool(checked.returncode)
        _guarded(yard, stack.close)  # That looks for tracebacks in the logs, and for strays.
    with yard.trace.path.open() as lines:
        history = judge.History(lines, LEASE_S)
    findings = [*yard.findings, *judge.broken_promises(history, recorded := work.recorded())]
    findings += (finding for each in samples.items() for finding in judge.growth(*each))
    print(f"  {len(recorded):,} jobs in {time.monotonic() - began:.0f} s, with seed {seed}")
    _describe(yard, history, samples)
    if findings:
        kept = root.rename(root.with_name(f"soak-failed{root.name.removeprefix('.bench')}"))
        print(*(f"  BROKEN: {finding}" for finding in findings[:FINDINGS_SHOWN]), sep="\n")
        raise SystemExit(f"{len(findings):,} findings; the trace, logs and store are in {kept}")
    print("  none lost, one result each, no overlap, no repeat without a loss, no growth: met")


def _endure(yard: Yard, work: Work, waves: int, seed: int) -> Samples:
    def trouble(mean_s: float, cause: Callable[[Random], None], rng: Random) -> None:
        while yard.pause(rng.expovariate(1 / mean_s)):
            cause(rng)

    def start(name: str, task: Callable[..., None], *words: object) -> threading.Thread:
        arguments = (yard, task, *words, Random(f"{seed} {name}"))
        (thread := threading.Thread(target=_guarded, args=arguments, daemon=True)).start()
        return thread

    yard.note_time()
    troubles = [start(name, trouble, *loop) for name, loop in faults.loops(yard, work).items()]
    samples: Samples = defaultdict(list)
    users: list[threading.Thread] = []
    moved_at, tenths = time.monotonic(), 0
    try:
        while (len(users) < waves or any(user.is_alive() for user in users)) and yard.pause(0.5):
            yard.note_time()
            if yard.trace.count_ends():
                moved_at = time.monotonic()
                _sample(yard, samples)
            elif time.monotonic() - moved_at > STALLED_AFTER_S:
                yard.findings.append(f"no job has ended for {STALLED_AFTER_S} s")
                break
            if len(users) < waves and work.is_short:
                work.submitted += WAVE
                users.append(start(f"wave {len(users)}", work.see_through, len(users)))
            if tenths < (tenths := int(10 * work.progress)):
                print(f"  {yard.trace.ends:,} runs have ended", flush=True)
    finally:
        yard.is_over.set()
        for thread in troubles:
            thread.join()
    return samples


def _guarded(yard: Yard, task: Callable[..., object], *words: object) -> None:
    try:
        task(*words)
    except Exception:
        yard.findings.append(traceback.format_exc()[-4000:])
        yard.is_over.set()


def _sample(yard: Yard, samples: Samples) -> None:
    for program, node in (("qm", "pool"), ("qd", STEADY), ("qe", STEADY)):
        with contextlib.suppress(psutil.Error):
            if process := yard.process(program, node):
                used = (process.memory_info().rss / 1e6, process.num_fds())
                samples[program].append(judge.Sample(yard.trace.ends, process.pid, *used))


def _describe(yard: Yard, history: judge.History, samples: Samples) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())) or "none"

    runs = [run for own in history.runs.values() for run in own]
    print(f"  faults: {listed(yard.faults)}")
    print(f"  runs: {listed({node: sum(run.node == node for run in runs) for node in NODES})}")
    print(f"  repeats: {listed({why or 'NO CAUSE': n for why, n in history.repeats().items()})}")
    for program, everything in samples.items():
        life = judge.longest_life(everything)
        stretch = f"in one life of {life[-1].jobs - life[0].jobs:,} jobs"
        for name, some in (("over the run", everything), (stretch, life)):
            ends = {measure: judge.early_and_late(some, measure) for measure in judge.MAX_GROWTH}
            changes = (f"{early:.1f} to {late:.1f} {what}" for what, (early, late) in ends.items())
            print(f"  {program} {name}: {', '.join(changes)}")
