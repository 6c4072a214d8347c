"""Accepting a large DAG, beside one of a tenth of its size."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.rig import QS, Pool, report

NODES, GROUP, ROUNDS = 100_000, 1_000, 3
MB = 1_000_000
_JOB = "executable = /bin/true\narguments = $(number) $(words)\nqueue\n"


def accepting(directory: Path) -> None:
    """The whole qs submit of 100,000 nodes, with a line of 1,000 parents and 1,000 children."""
    figures = []
    for nodes, group in ((1, 0), (NODES // 10, GROUP // 10), (NODES, GROUP)):
        text = _dag(nodes, group)
        rounds = [_in_a_new_pool(directory, text) for _ in range(ROUNDS)]
        seconds, qs_mb, qm_mb = map(statistics.median, zip(*rounds, strict=True))
        sizes = f"{nodes:>7,} nodes in {len(text) / MB:4.1f} MB"
        print(f"  {sizes} {seconds:7.3f} s, at their peaks qs {qs_mb:4.0f} MB, qm {qm_mb:4.0f} MB")
        figures.append((seconds, qs_mb, qm_mb))
    report("seconds", figures[-1][0], 10)
    # Beyond what one node costs. Linear is 10, and quadratic 100.
    for what, (one, tenth, whole) in zip(
        ("time", "qs", "qm"), zip(*figures, strict=True), strict=True
    ):
        report(f"{what}, for ten times the file", (whole - one) / (tenth - one), 15)


def _dag(nodes: int, group: int) -> str:
    """Every node has variables, and all but the first group have a parent."""
    names = [f"node{number}" for number in range(nodes)]
    lines = [f'JOB {name} true.sub\nVARS {name} number="{name}" words="a b"' for name in names]
    if group:
        lines.append(f"PARENT {' '.join(names[:group])} CHILD {' '.join(names[group : 2 * group])}")
        lines += [f"PARENT {names[n - group]} CHILD {names[n]}" for n in range(2 * group, nodes)]
    return "\n".join(lines) + "\n"


def _in_a_new_pool(directory: Path, dag: str) -> tuple[float, float, float]:
    """A process's peak never falls, so each round has a qm of its own."""
    with (
        tempfile.TemporaryDirectory(dir=directory) as scratch,
        contextlib.closing(Pool(Path(scratch))) as pool,
    ):
        (pool.directory / "true.sub").write_text(_JOB)
        (pool.directory / "large.dag").write_text(dag)
        place = {"cwd": pool.directory, "env": pool.env, "stdout": subprocess.DEVNULL}
        began, qs_mb = time.perf_counter(), 0.0
        with subprocess.Popen([QS, "submit", "large.dag"], **place) as qs:
            while qs.poll() is None:  # The peak in its rusage would include this process's own.
                qs_mb = _peak_mb(qs.pid) or qs_mb
                time.sleep(0.005)
        seconds, qm_mb = time.perf_counter() - began, _peak_mb(pool.daemons["qm"].pid)
        if qs.returncode:
            raise RuntimeError("qs submit failed")
        pool.qs("cancel", "last")
        return seconds, qs_mb, qm_mb


def _peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int((status.partition("VmHWM:")[2].split() or ["0"])[0]) * 1024 / MB
