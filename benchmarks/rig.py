"""A fresh personal pool of two slots, and timing that treats all contenders alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

QS = str(Path(sys.executable).with_name("qs"))
SLOTS = 2
QUIET = ("--stdout", "none", "--stderr", "none")
BASH_LOOP = "for i in {1..1000}; do /bin/true; done"


class Pool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.env = os.environ | {"QYARD_HOME": str(directory / "home"), "QYARD_POOL": "personal"}
        self.qs("pool", "start", "--cpus", str(SLOTS))
        pids = json.loads(self.qs("pool", "status", "--json"))["pids"]
        self.daemons = {name: psutil.Process(pid) for name, pid in pids.items()}

    def run(self, *command: str) -> str:
        place = {"cwd": self.directory, "env": self.env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, check=False, **place)
        if done.returncode:
            raise RuntimeError(f"{command} failed: {done.stderr.decode()}")
        return done.stdout.decode()

    def qs(self, *words: str) -> str:
        return self.run(QS, *words)

    def close(self) -> None:
        self.qs("pool", "stop", "--now")


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return measure


def race(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Median seconds. They take turns, so that noise falls on all, after one round to warm up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, measure in contenders.items():
            samples[name].append(measure())
    medians = {}
    for name, (_, *seconds) in samples.items():
        medians[name] = statistics.median(seconds)
        print(f"  {name:<28} {medians[name]:7.3f} s  ({min(seconds):.3f} to {max(seconds):.3f})")
    return medians


def report(what: str, value: float, at_most: float) -> None:
    verdict = "met" if value <= at_most else "MISSED"
    print(f"  {what:<44} {value:7.2f}   target at most {at_most:g}: {verdict}")


def cpu_seconds(process: psutil.Process) -> float:
    """To the nanosecond, of all its threads: this is Linux's clock_getcpuclockid."""
    return time.clock_gettime(~process.pid << 3 | 2)
