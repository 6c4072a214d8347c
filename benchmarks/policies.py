"""What jobs' policies cost the manager."""

import time

from benchmarks.rig import Pool, race, timed

MILLION = ("submit", "--array", "1-1000000", "--require", "false", "--attr")
IDLE_S = 20


def _cpu_s(pool: Pool) -> float:
    return float(sum(pool.daemons["qm"].cpu_times()[:2]))


def policies(pool: Pool) -> None:
    """1,000,000 idle jobs with a periodic_remove, and 1,000 short ones with policies"""
    qm = pool.daemons["qm"]
    pool.qs(*MILLION, "PeriodicRemove=true", "--", "true")  # To load the code.
    cpu_s, rss = _cpu_s(pool), qm.memory_info().rss
    job = pool.qs(*MILLION, f"PeriodicRemove=time() - QDate > {IDLE_S}", "--", "true").strip()
    time.sleep(IDLE_S + 2)
    cpu_s, grown_mb = _cpu_s(pool) - cpu_s, (qm.memory_info().rss - rss) / 1e6
    status = pool.qs("status", job, "--json").strip()
    print(f"  from submit to removal, qm took {cpu_s:.2f} s of CPU and {grown_mb:.1f} MB: {status}")

    def array(*options: str) -> str:
        return pool.qs("submit", "--wait", "--array", "1-1000", *options, "--", "true")

    limit = "PeriodicRemove=RemoteWallClockTime - CumulativeSuspensionTime > 3600"
    policy = ("--attr", limit, "--attr", "OnExitHold=ExitCode != 0")
    race({"no policy": timed(array), "two policies": timed(lambda: array(*policy))}, rounds=5)

    run = timed(lambda: pool.qs("run", "--", "true"))
    race({"qs run, alone": run}, rounds=20)
    pool.qs(*MILLION, "PeriodicHold=ProcId % 2 == 0", "--", "true")
    cpu_s, began = _cpu_s(pool), time.monotonic()
    race({"beside a policy for each job": run}, rounds=100)
    print(f"  meanwhile qm took {(_cpu_s(pool) - cpu_s) / (time.monotonic() - began):.2f} of a CPU")
