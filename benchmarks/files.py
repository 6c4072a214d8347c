"""What it costs to carry files to nodes that cannot see them."""

import contextlib
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from benchmarks.far_pool import FarPool
from benchmarks.rig import race, report, timed

MB, GB = 10**6, 10**9


def one_program(scratch: Path) -> None:
    """1,000 separate submissions of one 100 MB program, for two nodes"""
    with contextlib.closing(FarPool(scratch, nodes=2)) as pool:
        _make(pool.directory / "program", size := 100 * MB, b"#!/bin/sh\nexit\n")
        before, ids = pool.traffic(), []
        for number in range(1_000):
            node = f"node{1 + number % 2}"
            ids.append(pool.qs("submit", "--sandbox", "--on", node, "--", "./program").strip())
        pool.qs("wait", *ids)
        copies = {
            p.stat().st_ino for p in scratch.glob("pool/spool/*/*/**/*") if p.stat().st_size == size
        }
        report("copies in the spool", len(copies), 1)
        for link, sent in pool.traffic().items():
            what = "between qs and qm" if link == "lo" else "to a node"
            report(f"bytes {what} / the program's size", (sent - before[link]) / size, 1.1)


def unchanged_input(scratch: Path) -> None:
    """Submitting a held job again with an unchanged 1 GB input"""
    with contextlib.closing(FarPool(scratch, nodes=1)) as pool:
        _make(pool.directory / "input", GB)
        for pool_name in (pool.env["QYARD_POOL"], str(scratch / "pool")):
            held = ("submit", "--pool", pool_name, "--hold")
            print(
                "  over TLS" if pool_name == pool.env["QYARD_POOL"] else "  on the manager's host"
            )
            contenders = {
                "with the input": timed(
                    lambda held=held: pool.qs(*held, "--input", "input", "--", "true")
                ),
                "with none": timed(lambda held=held: pool.qs(*held, "--", "true")),
            }
            seconds = race(contenders, rounds=30)
            report("with / without", seconds["with the input"] / seconds["with none"], 1.5)


def large_files(scratch: Path) -> None:
    """A 2 GB input and another 2 GB as output, from submit to delivery"""
    with contextlib.closing(FarPool(scratch, nodes=1)) as pool:
        job = (
            "submit",
            "--wait",
            "--input",
            "in",
            "--",
            "sh",
            "-c",
            "sleep 1; echo >> in; mv in out",
        )
        _make(pool.directory / "in", 1_000)
        small, _ = _peaks(pool, lambda: pool.qs(*job))
        _make(pool.directory / "in", 2 * GB)
        os.sync()
        large, seconds = _peaks(pool, lambda: pool.qs(*job))
        if (pool.directory / "out").stat().st_size != 2 * GB + 1:
            raise RuntimeError("the output has not arrived whole")
        print(f"  {'qyard, both ways':<28} {seconds - 1:7.1f} s")
        for name, command in (
            ("cp and sync", "cp in copy && sync copy"),
            ("sha256sum", "sha256sum in"),
        ):
            seconds = timed(partial(pool.run, "sh", "-c", command))()
            print(f"  {name + ', of 2 GB':<28} {seconds:7.1f} s")
        for name in sorted(small.keys() & large.keys() - {"sh", "sleep"}):
            report(f"MB more than with 1 kB files, in {name}", (large[name] - small[name]) / MB, 50)


def _peaks(pool: FarPool, work: Callable[[], object]) -> tuple[dict[str, int], float]:
    """The kernel's high-water mark of each program's memory, and the time that the work took."""
    peaks: dict[str, int] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            for process in pool.processes():
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
                    peaks[process.name()] = max(peak, peaks.get(process.name(), 0))

    (watcher := threading.Thread(target=watch)).start()
    try:
        return peaks, timed(work)()
    finally:
        done.set()
        watcher.join()


def _make(path: Path, size: int, head: bytes = b"") -> None:
    with path.open("wb") as file:
        file.write(head)
        while left := size - file.tell():
            file.write(os.urandom(min(left, 8 * MB)))
    path.chmod(0o755)
