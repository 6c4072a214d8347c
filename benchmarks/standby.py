"""How long a pool is without a manager, and what PostgreSQL costs."""

import contextlib
import os
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.rig import race, report, timed
from tests.live.network import Network
from tests.live.rig import Lab, until
from tests.live.standby import Pair, Spread
from tests.postgres import Postgres

ROUNDS = int(os.environ.get("BENCHMARK_ROUNDS", "5"))


def taking_over(directory: Path) -> None:
    """From a fault until the standby serves, and until a job that was submitted then has run."""
    if "BENCHMARK_AS_ROOT" not in os.environ:
        print("  this needs root")
        return
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(Postgres())).set_up(fsync=True)
        network = stack.enter_context(contextlib.closing(Network()))
        with contextlib.closing(Spread(directory / "spread", server, network)) as pair:
            pair.start_both().join("node", prefix=pair.worker.named("worker"))
            for fault in (_kill, _pause, _cut, _stop):
                serving_s, run_s = zip(*(_time(pair, fault) for _ in range(ROUNDS)), strict=True)
                medians = f"{statistics.median(serving_s):.2f} s, {statistics.median(run_s):.2f} s"
                print(f"  {fault.__doc__}: serving, and the job has run, after {medians}")
                report("  the slowest takeover, in seconds", max(serving_s), 10)

        pair = Pair(directory / "pair", server.url(server.new_database()))
        pools = {"PostgreSQL": stack.enter_context(contextlib.closing(pair)).start_both()}
        pools["SQLite"] = lab = stack.enter_context(contextlib.closing(Lab(directory / "lab")))
        lab.env["QYARD_POOL"] = str(lab.token("--user", "ada"))
        array = ("submit", "--wait", "--array", "1-1000", "--", "/bin/true")
        for pool in pools.values():
            pool.join("node")
        work = {name: timed(lambda pool=pool: pool.qs(*array)) for name, pool in pools.items()}
        seconds = race(work, ROUNDS)
        print(f"  1,000 jobs, PostgreSQL / SQLite: {seconds['PostgreSQL'] / seconds['SQLite']:.2f}")


def _time(pair: Spread, fault: Callable[[Spread, str], Callable[[], None]]) -> tuple[float, float]:
    job = ("qs", "submit", "--wait", "--sandbox", "--", "true")
    pair.run(*job)
    name, began = until(pair.active), time.perf_counter()
    standing_by = pair.log(name).count("standing by")
    mend = fault(pair, name)
    client = pair.start(*job)
    until(lambda: pair.active() == pair.other(name))
    serving_s = time.perf_counter() - began
    if client.wait(120):
        raise RuntimeError(client.stderr.read().decode())
    run_s = time.perf_counter() - began
    mend()
    until(lambda: pair.log(name).count("standing by") > standing_by)
    return serving_s, run_s


def _kill(pair: Spread, name: str) -> Callable[[], None]:
    """kill -9"""
    pair.managers[name].kill()
    return lambda: pair.serve(name)


def _stop(pair: Spread, name: str) -> Callable[[], None]:
    """SIGTERM"""
    pair.managers[name].terminate()
    pair.managers[name].wait()
    return lambda: pair.serve(name)


def _pause(pair: Spread, name: str) -> Callable[[], None]:
    """SIGSTOP"""
    for pid in (pair.managers[name].pid, pair.fork().pid):
        os.kill(pid, signal.SIGSTOP)
    return lambda: pair.managers[name].send_signal(signal.SIGCONT)


def _cut(pair: Spread, name: str) -> Callable[[], None]:
    """Its host is cut off"""
    pair.set_link(name, "down")
    return lambda: pair.set_link(name, "up")
