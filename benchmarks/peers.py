"""The same no-op jobs on two slots of each system, and the chart of that."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import chart
from benchmarks.hyperqueue_peer import HyperQueue
from benchmarks.pilot import SLURM_JOBS, by_slurm
from benchmarks.rig import BASH_LOOP, QUIET, SLOTS, Pool, race, report, timed
from tests.live.accounts import Accounts
from tests.live.condor_pool import RELEASE, CondorPool
from tests.live.slurm_pool import slurm_user

JOBS = 1_000
CONDOR_JOBS = 200  # Its rate is steady, and 1,000 would take minutes a round.
CHART = Path(__file__).parents[1] / "docs" / "peers.svg"

# A name is "PEER" or "PEER, SET-UP". Each peer counts at its best set-up.
Contenders = dict[str, Callable[[], float]]


def no_ops(pool: Pool) -> None:
    """1,000 x /bin/true on two slots, beside every peer"""
    array = ("submit", "--wait", "--array", f"1-{JOBS}", *QUIET, "--", "/bin/true")
    with contextlib.ExitStack() as stack:
        quick = {"qyard": timed(lambda: pool.qs(*array)), **_shell_tools(pool)}
        rates = _rates(JOBS, race(quick | dict(_hyperqueue(pool, stack)), rounds=9))
    # Each of the others has the machine to itself, since its daemons are never idle.
    peers = {"Dask": partial(_dask, pool), "HTCondor": _condor, "Slurm": _slurm}
    for measure in peers.values():
        rates |= measure()
    for name, rate in sorted(rates.items(), key=lambda pair: -pair[1]):
        print(f"  {name:<28} {rate:7.1f} jobs/s")
    report("qyard / bash loop", rates["bash loop"] / rates["qyard"], 0.75)
    report("qyard / HyperQueue", rates["HyperQueue"] / rates["qyard"], 0.5)
    if missing := sorted({*peers, "GNU parallel"} - rates.keys()):
        print(f"  no chart without {', '.join(missing)}: see docs/benchmarks.md")
    else:
        CHART.write_text(chart.bars("No-op jobs a second, on two slots", rates, ours="qyard"))
        print(f"  drew {CHART}")


def _rates(jobs: int, seconds: dict[str, float]) -> dict[str, float]:
    slowest_first = sorted(seconds.items(), key=lambda pair: -pair[1])
    return {name.partition(",")[0]: jobs / taken for name, taken in slowest_first}


def _shell_tools(pool: Pool) -> Contenders:
    scripts = {"bash loop": BASH_LOOP, "xargs -P2": f"seq {JOBS} | xargs -P{SLOTS} -n1 /bin/true"}
    if shutil.which("parallel"):  # Without its buffer files and with the lighter shell.
        tuned = f"PARALLEL_SHELL=/bin/sh PARALLEL_HOME=. parallel --plain --ungroup -j{SLOTS}"
        scripts["GNU parallel"] = f"seq {JOBS} | {tuned} /bin/true"
    return {name: timed(partial(pool.run, "bash", "-c", text)) for name, text in scripts.items()}


def _hyperqueue(
    pool: Pool, stack: contextlib.ExitStack
) -> Iterator[tuple[str, Callable[[], float]]]:
    for cores in ([SLOTS], [1] * SLOTS):
        peer = HyperQueue(pool.directory / f"hq{len(cores)}", cores)
        stack.callback(peer.close)
        yield f"HyperQueue, {len(cores)} x {cores[0]} cores", partial(peer.run_no_ops, JOBS)


def _dask(pool: Pool) -> dict[str, float]:
    if not importlib.util.find_spec("distributed"):
        return {}
    seconds = {}
    for workers in (1, SLOTS):
        script = Path(__file__).with_name("dask_peer.py")
        words = [sys.executable, script, *map(str, (JOBS, workers, SLOTS // workers))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(words, cwd=pool.directory, bufsize=0, **pipes) as peer:
            name = f"Dask, {workers} x {SLOTS // workers} threads"
            seconds |= race({name: partial(_one_round, peer)}, rounds=3)
    return _rates(JOBS, seconds)


def _one_round(peer: subprocess.Popen[bytes]) -> float:
    peer.stdin.write(b"\n")
    return float(peer.stdout.readline())


def _condor() -> dict[str, float]:
    if "BENCHMARK_AS_ROOT" not in os.environ or not RELEASE.exists():
        return {}
    job = "executable = /bin/true\nshould_transfer_files = no\ntransfer_executable = false\n"
    script = "rm -f true.log; condor_submit true.sub; condor_wait true.log"
    with contextlib.closing(Accounts()) as accounts:
        accounts.expose(RELEASE)
        with contextlib.closing(accounts.user("ada")) as ada, contextlib.closing(CondorPool(ada)):
            (ada.cwd / "true.sub").write_text(f"{job}log = true.log\nqueue {CONDOR_JOBS}\n")
            rounds = {"HTCondor": timed(lambda: ada.run("sh", "-ec", script, timeout_s=900))}
            return _rates(CONDOR_JOBS, race(rounds, rounds=3))


def _slurm() -> dict[str, float]:
    if "BENCHMARK_AS_ROOT" not in os.environ or not shutil.which("slurmctld"):
        return {}
    array = f"sbatch --output=/dev/null --wrap=/bin/true --array=1-{SLURM_JOBS}"
    with contextlib.closing(Accounts()) as accounts, slurm_user(accounts) as ada:
        rounds = {"Slurm": timed(lambda: by_slurm(ada, array))}
        return _rates(SLURM_JOBS, race(rounds, rounds=3))
