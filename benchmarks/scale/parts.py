"""Each part runs at a tenth of the size and then at the size, and compares qm's costs."""

import contextlib
import os
import resource
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.rig import report
from benchmarks.scale.bench_pool import BenchPool, Cost
from benchmarks.scale.population import SHORT_PROGRAM, USERS, User

NODES, SUBMISSIONS, RUNNING = 10_000, 50_000, 300_000
JOBS_PER_SUBMISSION = 27
SUBMISSIONS_PER_SITTING = 25
SHORT_JOBS, NODES_FOR_SHORT_JOBS, USERS_OF_SHORT_JOBS = 300_000, 100, 20
IDLE_S = 12  # Every node's heartbeat comes once.
QUIET_S = 6  # Longer than any pause before an offer is repeated.
GROWTH_ALLOWED = 11  # Ten times the work, and a tenth for noise.

Costs = dict[str, float]


def nodes(directory: Path, size: float = 1) -> None:
    """10,000 nodes join, idle, and join again after a kill -9; qm has 256 descriptors"""
    _at_two_sizes(_nodes, NODES, directory, size)


def queue(directory: Path, size: float = 1) -> None:
    """300,000 running and 1,000,000 queued jobs on those nodes"""
    _at_two_sizes(_queue, NODES, directory, size)


def dispatch(directory: Path, size: float = 1) -> None:
    """300,000 jobs that end at once, from 20 users on 100 nodes"""
    _at_two_sizes(_dispatch, NODES_FOR_SHORT_JOBS, directory, size)


def _at_two_sizes(
    part: Callable[[BenchPool, float], Costs], count: int, directory: Path, size: float
) -> None:
    costs = []
    for share in (size / 10, size):
        print(f" at {share:g} of the size")
        pool = BenchPool(directory / f"{share:g}", max(1, round(count * share)))
        with contextlib.closing(pool):
            costs.append(part(pool, share))
        print(f"  the machine's load average is {os.getloadavg()[0]:.1f}")
    print(" from the smaller to the larger")
    for name, small in costs[0].items():
        report(f"{name}, times", costs[1][name] / max(small, 0.01), GROWTH_ALLOWED)


def _nodes(pool: BenchPool, share: float) -> Costs:
    joining = _join(pool)
    idle = _idle(pool)
    for rank in ("0", "0", "TARGET.Mips", "TARGET.Mips"):
        _start_job(pool, rank)
    pool.kill_qm()
    with pool.measuring("qm starts, and all have registered again") as again:
        pool.start_qm()
        pool.await_count("registered", pool.nodes)
    with pool.connection("admin") as connection:
        if silent := connection.call("nodes", {"where": 'State != "idle" && State != "busy"'})[
            "nodes"
        ]:
            raise RuntimeError(f"qm does not count {len(silent)} of the nodes as serving")
    report("seconds until all are registered", joining.wall_s, 60)
    report("the same after a restart", again.wall_s, 60)
    report("idle, % of a core", 100 * idle.cpu_s / idle.wall_s, 15)
    steps = {"register": joining, "idle": idle, "register again": again}
    return {f"CPU to {name}": cost.cpu_s for name, cost in steps.items()}


def _idle(pool: BenchPool) -> Cost:
    time.sleep(IDLE_S / 2)  # The tail of the rush is no part of idling.
    with pool.measuring("idle") as idle:
        time.sleep(IDLE_S)
    return idle


def _start_job(pool: BenchPool, rank: str) -> None:
    started = pool.tell("count")["started"]
    user = User(started)  # So that it has a new shape.
    with pool.measuring(f"one job starts, with a Rank of {rank}"):
        pool.submit([(user.name, [user.submission(0, 1, rank=rank)])])
        pool.await_count("started", started + 1)


def _queue(pool: BenchPool, share: float) -> Costs:
    _join(pool)
    idle = _idle(pool)
    each = max(1, round(SUBMISSIONS * share / USERS))
    with pool.measuring(f"{each * USERS:,} submissions, while the nodes fill") as filling:
        pool.submit(_sittings(each))
        pool.await_count("started", int(RUNNING * share))
    _settle(pool)
    counts = _counts(pool)
    print(f"  {counts['running']:,} jobs are running and {counts['idle']:,} are queued")
    with pool.measuring("full, with heartbeats and usage reports") as full:
        time.sleep(IDLE_S)
    own_s = statistics.median(_list(pool, f"user{number}", each).wall_s for number in range(3))
    listings = [_list(pool, "admin", each * USERS) for _ in range(3)]
    everything = sorted(listings, key=lambda cost: cost.wall_s)[1]
    before = pool.tell("count")["started"]
    with pool.measuring("a job ends on each node, and others follow") as turnover:
        pool.tell("end one each")
        pool.await_count("acknowledged", pool.nodes)
        started = _settle(pool)
    counts, peak_mb = _counts(pool), pool.peak_mb()
    pool.kill_qm()
    with pool.measuring("qm starts after kill -9, and answers") as recovery:
        pool.start_qm()
    with pool.measuring("all nodes have registered again") as again:
        pool.await_count("registered", pool.nodes)
    if (found := _counts(pool)).total() != counts.total() or found["running"] < counts["running"]:
        raise RuntimeError(f"the queue was {counts}, and is {found}")
    report("qm's peak, MB", peak_mb := max(peak_mb, pool.peak_mb()), 800)
    report("seconds for a user's qs jobs", own_s, 0.5)
    report("the same for the admin, who sees all", everything.wall_s, 0.5)
    report("seconds until it serves again", recovery.wall_s, 15)
    report("and until all are registered", recovery.wall_s + again.wall_s, 60)
    # Ten times the nodes keep in touch for ten times as long, which is a hundred times the work.
    following_s = turnover.beyond(full)
    print(
        f"  {started - before:,} jobs follow, {(started - before) / following_s:,.0f} per s of CPU"
    )
    costs = {"fill": filling.beyond(idle), "stay full": full.cpu_s, "turn over": following_s}
    costs |= {"list all": everything.beyond(full), "recover": recovery.cpu_s}
    costs["recover and register"] = recovery.cpu_s + again.cpu_s
    return {"memory": peak_mb} | {f"CPU to {name}": cpu_s for name, cpu_s in costs.items()}


def _dispatch(pool: BenchPool, share: float) -> Costs:
    _join(pool)
    each = max(1, round(SHORT_JOBS * share / USERS_OF_SHORT_JOBS))
    users, jobs = map(User, range(USERS_OF_SHORT_JOBS)), each * USERS_OF_SHORT_JOBS
    with pool.measuring(f"{jobs:,} jobs, until the last result is on the disk") as cost:
        pool.submit((user.name, [user.submission(0, each, SHORT_PROGRAM)]) for user in users)
        pool.await_count("acknowledged", jobs)
    if (counts := _counts(pool, "done"))["done"] != jobs:
        raise RuntimeError(f"of {jobs} jobs, qm has {counts}")
    print(f"  {jobs / cost.cpu_s:,.0f} jobs per second of qm's CPU")
    report("CPU for a job, µs", 1e6 * cost.cpu_s / jobs, 100)
    return {"CPU": cost.cpu_s}


def _join(pool: BenchPool) -> Cost:
    with pool.measuring(f"{pool.nodes:,} nodes start at once, and register") as cost:
        pool.tell("join")
        pool.await_count("registered", pool.nodes)
    return cost


def _sittings(each: int) -> Iterator[tuple[str, Iterator[dict[str, object]]]]:
    def submissions(user: User, first: int) -> Iterator[dict[str, object]]:
        for number in range(first, min(each, first + SUBMISSIONS_PER_SITTING)):
            yield user.submission(number, JOBS_PER_SUBMISSION)

    users = [User(number) for number in range(USERS)]
    for first in range(0, each, SUBMISSIONS_PER_SITTING):
        yield from ((user.name, submissions(user, first)) for user in users)


def _settle(pool: BenchPool) -> int:
    """Waits until no job has started for a while, and returns how many have."""
    before = -1
    while (started := pool.tell("count")["started"]) != before:
        before = started
        time.sleep(QUIET_S)
    return started


def _list(pool: BenchPool, user: str, submissions: int) -> Cost:
    before_s = _children_s()
    with pool.measuring(f"qs jobs, by {user}") as cost:
        shown = pool.qs(user, "jobs")
    if (rows := shown.count("\n") - 1) != submissions:
        raise RuntimeError(f"{user} sees {rows} of {submissions} submissions")
    print(f"    and {_children_s() - before_s:.2f} s of qs's CPU")
    return cost


def _children_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _counts(pool: BenchPool, *states: str) -> Counter[str]:
    counts, start = Counter[str](), (0, 0)
    with pool.connection("admin") as connection:
        while start:
            page = connection.call("submissions", {"states": states, "start": start})
            for submission in page["submissions"]:
                counts.update(submission["Counts"])
            start = page["next"]
    return +counts
