"""How fast jobs get through a pool whose store is on full sync."""

import os
import sys
import time
from functools import partial

import qyard
from benchmarks.rig import BASH_LOOP, QUIET, SLOTS, Pool, cpu_seconds, race, report, timed

MB = 1e6


_SPAWN_LOOP = f"""
import os, sys
for number in range(int(sys.argv[1])):
    if number >= {SLOTS}:
        os.wait()
    os.posix_spawn("/bin/true", ["/bin/true"], os.environ)
for _ in range({SLOTS}):
    os.wait()
"""


def beside_bare_spawning(pool: Pool) -> None:
    """100,000 x /bin/true, with output discarded and kept, beside a posix_spawn loop"""
    array = ("submit", "--wait", "--array", "1-100000")
    contenders = {
        "qyard": timed(lambda: pool.qs(*array, *QUIET, "--", "/bin/true")),
        "qyard, output kept": timed(lambda: pool.qs(*array, "--", "/bin/true")),
        "posix_spawn loop": timed(lambda: pool.run(sys.executable, "-c", _SPAWN_LOOP, "100000")),
    }
    discarded, kept, bare = race(contenders, rounds=1).values()
    report("qyard / posix_spawn loop", discarded / bare, 1.5)
    report("output kept / discarded", kept / discarded, 1.2)


def separate_submissions(pool: Pool) -> None:
    """1,000 separate pool.submit calls, then waiting for each"""

    def submit_and_wait() -> None:
        with qyard.connect(pool.directory / "home") as client:
            batches = [client.submit(["/bin/true"]) for _ in range(1000)]
            if not all(batch.wait() for batch in batches):
                raise RuntimeError("jobs have failed")

    bash = timed(lambda: pool.run("bash", "-c", BASH_LOOP))
    ours, loop = race({"qyard": timed(submit_and_wait), "bash loop": bash}, rounds=5).values()
    report("qyard / bash loop", ours / loop, 2.5)


def array_of_100_000(pool: Pool) -> None:
    """100,000 x /bin/true, in windows of 10,000"""
    total, window = 100_000, 10_000
    pool.qs("submit", "--wait", "--array", "1-1000", *QUIET, "--", "/bin/true")
    windows = []
    print(
        "  jobs     jobs/s   MB: qm    qd    qe   descriptors   TCP sockets   CPU per job in the 3"
    )
    with qyard.connect(pool.directory / "home") as client:
        began, before, used_before = time.perf_counter(), 0, _cpu_seconds(pool)
        batch = client.submit(["/bin/true"], array=range(total), stdout="none", stderr="none")
        while before < total:
            time.sleep(0.1)
            counts, now = batch.counts(), time.perf_counter()
            if counts["failed"]:
                raise RuntimeError("jobs have failed")
            if (done := counts["done"]) // window > before // window:
                memory = [daemon.memory_info().rss / MB for daemon in pool.daemons.values()]
                descriptors = sum(daemon.num_fds() for daemon in pool.daemons.values())
                rate, sockets = (done - before) / (now - began), _tcp_sockets(pool)
                sizes = "".join(f"{size:6.1f}" for size in memory)
                cost = (
                    f"{1e6 * ((used := _cpu_seconds(pool)) - used_before) / (done - before):.0f} µs"
                )
                print(
                    f"  {done:<8} {rate:6.0f}    {sizes}   {descriptors:<13} {sockets:<13} {cost}"
                )
                windows.append((rate, sum(memory), descriptors + sockets))
                began, before, used_before = now, done, used
    first, last = windows[0], windows[-1]
    report("loss of rate, first window to last, %", 100 * (1 - last[0] / first[0]), 10)
    print(f"  growth in memory, first window to last: {last[1] - first[1]:.1f} MB")
    print(f"  growth in descriptors and sockets: {last[2] - first[2]}")


def held_million(pool: Pool) -> None:
    """submitting a held array of 1,000,000"""
    qm, growth = pool.daemons["qm"], []

    def submit(size: int) -> float:
        before = qm.memory_info().rss
        seconds = timed(lambda: pool.qs("submit", "--hold", "--array", f"1-{size}", "--", "true"))()
        growth.append((qm.memory_info().rss - before) / MB)
        return seconds

    contenders = {"1,000,000 jobs": partial(submit, 1_000_000), "1 job": partial(submit, 1)}
    report("seconds", race(contenders, rounds=9)["1,000,000 jobs"], 1)
    report("most that one added to qm, MB", max(growth), 10)


def _cpu_seconds(pool: Pool) -> float:
    return sum(map(cpu_seconds, pool.daemons.values()))


def _tcp_sockets(pool: Pool) -> int:
    """In any state, TIME_WAIT included."""
    listening = (c for c in pool.daemons["qm"].net_connections("tcp") if c.status == "LISTEN")
    port = next(listening).laddr.port
    with open(f"/proc/{os.getpid()}/net/tcp") as table:
        return sum(f":{port:04X} " in line for line in table)
