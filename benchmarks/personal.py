"""What a personal pool costs: to start, to ask, and to leave running."""

import contextlib
import itertools
import sys
import time
from functools import partial

from benchmarks.rig import QS, Pool, cpu_seconds, race, report, timed

IDLE_S = 120
PYTHON = "python -c pass"


def commands(pool: Pool) -> None:
    """qs run -- true and qs jobs, on a warm pool"""
    pool.qs("submit", "--hold", "--array", "1-1000", "--", "true")
    contenders = {
        "qs run": timed(partial(pool.qs, "run", "--", "true")),
        "qs jobs": timed(partial(pool.qs, "jobs")),
        PYTHON: timed(partial(pool.run, sys.executable, "-c", "pass")),
    }
    seconds = race(contenders, rounds=50)
    for name in ("qs run", "qs jobs"):
        report(f"{name} / {PYTHON}", seconds[name] / seconds[PYTHON], 5)


def first_command(pool: Pool) -> None:
    """the first qs run, which makes and starts a personal pool"""
    homes = (f"QYARD_HOME={pool.directory}/first{n}" for n in itertools.count())

    def as_a_newcomer() -> float:
        qs = partial(pool.run, "env", next(homes), QS)
        with contextlib.ExitStack() as stack:
            stack.callback(qs, "pool", "stop", "--now")
            return timed(partial(qs, "run", "--", "true"))()

    python = timed(partial(pool.run, sys.executable, "-c", "pass"))
    seconds = race({"first qs run": as_a_newcomer, PYTHON: python}, rounds=15)
    report(f"first qs run / {PYTHON}", seconds["first qs run"] / seconds[PYTHON], 50)


def idling(pool: Pool) -> None:
    """an idle personal pool, after 1,000 jobs"""
    pool.qs("submit", "--wait", "--array", "1-1000", "--", "true")
    time.sleep(5)
    before = {name: cpu_seconds(daemon) for name, daemon in pool.daemons.items()}
    time.sleep(IDLE_S)
    percents = {n: 100 * (cpu_seconds(d) - before[n]) / IDLE_S for n, d in pool.daemons.items()}
    family = {one for d in pool.daemons.values() for one in (d, *d.children(recursive=True))}
    sizes = {one: one.memory_full_info().pss / 1e6 for one in family}
    for name, daemon in pool.daemons.items():
        print(f"  {name}: {sizes[daemon]:.1f} MB, {percents[name]:.3f}% of a core")
    report(f"PSS of all {len(family)} processes, MB", sum(sizes.values()), 100)
    report("share of a core, %", sum(percents.values()), 0.2)
