"""What a pilot gains over giving each job to Slurm."""

import contextlib
import os
import time
from pathlib import Path

from benchmarks.rig import race, report, timed
from tests.live.accounts import Accounts
from tests.live.rig import User
from tests.live.slurm_pool import slurm_user

JOBS = 1_000
SLURM_JOBS = 40  # Its rate is steady, and 1,000 would take ten minutes a round.


def through_slurm(scratch: Path) -> None:
    """1,000 x /bin/true through one pilot of two CPUs, beside sbatch on the same real Slurm."""
    if "BENCHMARK_AS_ROOT" not in os.environ:
        print("  it needs root, to make a user for Slurm")
        return
    with contextlib.closing(Accounts()) as accounts, slurm_user(accounts) as ada:
        one = "sbatch --output=/dev/null --wrap=/bin/true"
        loop = f"for n in $(seq {SLURM_JOBS}); do {one}; done"
        contenders = {
            f"qyard, {JOBS:,} jobs": lambda: _by_pilot(ada),
            f"sbatch, {SLURM_JOBS} jobs": timed(lambda: by_slurm(ada, loop)),
            f"sbatch --array, {SLURM_JOBS} jobs": timed(
                lambda: by_slurm(ada, f"{one} --array=1-{SLURM_JOBS}")
            ),
        }
        ours_s, *theirs_s = race(contenders, rounds=3).values()
    ours, theirs = JOBS / ours_s, SLURM_JOBS / min(theirs_s)
    print(f"  jobs a second: qyard {ours:.0f}, sbatch at its best {theirs:.1f}")
    report(f"sbatch's rate / qyard's (1/{ours / theirs:.0f})", theirs / ours, 1 / 20)


def _by_pilot(ada: User) -> float:
    """From a stopped pool and no pilot, by the three commands that a user types."""
    began = time.perf_counter()
    ada.qs("pool", "start", "--cpus", "0")
    ada.qs("pilots", "add", "slurm", "--cpus", "2", "--max", "1")
    ada.qs("submit", "--wait", "--array", f"1-{JOBS}", "--", "/bin/true")
    elapsed_s = time.perf_counter() - began
    ada.qs("pilots", "remove")
    ada.qs("pool", "stop")
    return elapsed_s


def by_slurm(ada: User, submitting: str) -> None:
    drained = 'while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done'
    ada.run("sh", "-ec", f"{submitting}; {drained}", timeout_s=900)
