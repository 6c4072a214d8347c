"""What cgroups cost qe for each job."""

import json
import os
import statistics
import time
from pathlib import Path

from qyard.cgroups.kernel.warden import Warden
from qyard.cgroups.patterns import Machine
from qyard.cgroups.reading import read_config
from qyard.cgroups.resolving import resolve

ROUNDS = 1_000
_SIX = ("memory", "cpuset", "cpuacct", "cpu", "pids", "freezer")


def making_and_releasing(directory: Path) -> None:
    """One job's cgroups, made and removed with no process in them"""
    text = json.dumps({"cgroup": {name: {} for name in _SIX}})
    settings = resolve(read_config(text, "site.json"), Machine("", None)).settings
    warden = Warden(f"bench{os.getpid()}", str(directory))
    try:
        for name, each in {"no file": None, "six controllers": settings}.items():
            warden.configure(each, {}, always=True)
            if warden.capacity.offline or not warden.capacity.attributes:
                print(f"  {name}: skipped, since these cgroups cannot be made here")
                continue
            times_ms = sorted(_once(warden, f"job{number}") for number in range(ROUNDS))
            median, slow = statistics.median(times_ms), times_ms[ROUNDS * 99 // 100]
            print(f"  {name}: median {median:.2f} ms, 99th percentile {slow:.2f} ms")
    finally:
        warden.close()


def _once(warden: Warden, name: str) -> float:
    began = time.perf_counter()
    warden.release(warden.fence(name, {"cpus": 1, "memory": 100}, exclusive=False, now_ms=0), 0)
    return 1_000 * (time.perf_counter() - began)
