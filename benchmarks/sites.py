"""Three pools that are sites of a fourth, at the far ends of slow lines."""

import contextlib
import json
import os
import subprocess
import time
from collections import Counter
from math import inf
from pathlib import Path
from typing import NamedTuple

from benchmarks.far_pool import FarPool
from benchmarks.long_line import LongLine
from benchmarks.rig import QS

JOBS = int(os.environ.get("BENCHMARK_JOBS", "10000"))
SITES, SLOTS = ("a", "b", "c"), 16
ONE_WAY_S, CUT_S = 0.05, 30

_QM, _QD = (str(Path(QS).with_name(name)) for name in ("qm", "qd"))
_JOB = 'b=$EPOCHREALTIME; sleep 1; echo $QYARD_PROC_ID $QYARD_NODE $b $EPOCHREALTIME >> "$0"'
_GO_AWAY = """
ip link set lo up; until ip link set far$0 up 2> /dev/null; do sleep 0.05; done
ip address add 10.79.$0.2/24 dev far$0; ip route add default dev far$0; exec "$@"
"""


class _Run(NamedTuple):
    proc: int
    site: str
    began: float
    ended: float


class _Grid(FarPool):
    def __init__(self, root: Path) -> None:
        super().__init__(root, nodes=0)
        self.lines = [self._found(number, name) for number, name in enumerate(SITES, 1)]
        while [ad["Cpus"] for ad in json.loads(self.qs("nodes", "--json"))] != [SLOTS] * len(SITES):
            time.sleep(0.1)

    def close(self) -> None:
        super().close()
        for line in self.lines:
            line.close()

    def _found(self, number: int, name: str) -> LongLine:
        pool = self.root / name
        self.run(_QM, "init", str(pool), "--listen", "127.0.0.1:7000", "--user", "root")
        (pool / "up").write_text(self.run(_QM, "token", str(self.root / "pool"), "--site", name))
        (pool / "node").write_text(self.run(_QM, "token", str(pool), "--node", "node"))
        with (pool / "qm.toml").open("a") as settings:
            settings.write('[upstream]\ntoken = "up"\nusers = { "*" = "guest" }\n')
        line = LongLine(f"near{number}", f"far{number}", ONE_WAY_S)
        qm = self._start("unshare", "-n", "sh", "-ec", _GO_AWAY, number, _QM, "serve", pool)
        while os.readlink(f"/proc/{qm.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.01)
        self.run("ip", "link", "set", f"far{number}", "netns", str(qm.pid))
        self.run("ip", "link", "set", f"near{number}", "up")
        self.run("ip", "address", "add", f"10.79.{number}.1/24", "dev", f"near{number}")
        node = ("--join", pool / "node", "--dir", self.root / f"{name}1", "--name", name)
        qd = self._start(
            "nsenter", "-t", qm.pid, "-n", _QD, "--single-user", *node, "--cpus", SLOTS
        )
        self._daemons += (qm, qd)
        return line


def _busy_s(runs: list[_Run], since: float = 0, until: float = inf) -> float:
    return sum(max(0, min(run.ended, until) - max(run.began, since)) for run in runs)


def three_sites(root: Path) -> None:
    """10,000 jobs of 1 s on three sites 50 ms away, of which one is cut off for 30 s."""
    trace, slots = root / "trace", len(SITES) * SLOTS
    with contextlib.closing(_Grid(root)) as grid:
        began = time.time()
        array = ("--sandbox", "--array", f"1-{JOBS}")
        job = grid.qs("submit", *array, "--", "bash", "-c", _JOB, str(trace)).strip()
        with subprocess.Popen([QS, "wait", job], env=grid.env, stdout=subprocess.DEVNULL) as waiter:
            time.sleep(JOBS / slots / 3)
            cut_at, grid.lines[0].is_cut = time.time(), True
            time.sleep(CUT_S)
            mended_at, grid.lines[0].is_cut = time.time(), False
        ended = time.time()
    rows = (line.replace(",", ".").split() for line in trace.read_text().splitlines())
    runs = [_Run(int(proc), site, float(start), float(end)) for proc, site, start, end in rows]
    counts = Counter(run.proc for run in runs)
    is_exact = counts == dict.fromkeys(range(JOBS), 1) and not waiter.returncode
    offered_s, cut_off = slots * (ended - began), [run for run in runs if run.site == SITES[0]]
    share = _busy_s(runs) / offered_s
    reachable_s = offered_s - SLOTS * (mended_at - cut_at)
    while_reachable = (_busy_s(runs) - _busy_s(cut_off, cut_at, mended_at)) / reachable_s
    back_s = min((run.began for run in cut_off if run.began > mended_at), default=inf) - mended_at
    by_site = ", ".join(f"{n:,} at {site}" for site, n in Counter(r.site for r in runs).items())
    print(f"  {len(runs):,} runs of {len(counts):,} jobs in {ended - began:.1f} s: {by_site}")
    print(f"  every job exactly once: {'met' if is_exact else 'MISSED'}")
    print(f"  all slots busy {share:6.1%}  at least 90%: {'met' if share >= 0.9 else 'MISSED'}")
    print(f"  leaving out the cut site's during the cut {while_reachable:6.1%}")
    print(f"  the cut site's next job began {back_s:.1f} s after the line was mended")
