"""The cost of a job must not grow with the queue.

Work is counted in calls, which a busy machine does not change as it does time.
"""

import cProfile
import os
import tracemalloc

import pytest
from msgspec import msgpack

from qyard.model.ranges import RangeSet
from qyard.model.states import Action, State
from qyard.scheduling.manager import Commanded, Ticked
from tests.cores.instant import InstantPool
from tests.simulation.users import part

SMALL = 250
LARGE = int(os.environ.get("QYARD_QUEUE", "1200"))


def submissions(pool, size):
    for _ in range(size):
        pool.submit(part(1))


def unlike_submissions(pool, size):
    for number in range(size):
        pool.submit(part(1, requirements=f"{number} >= 0"))


def matched_singly(pool, size, **options):
    pool.submit(part(1, size, cpus=2, memory=400, requirements="ProcId >= 0"), **options)


def parts(pool, size, **options):
    pool.submit(*[part(1)] * size, **options)


FOUR = {"cpus": 4}
QUEUES = {
    "submissions": (submissions, {}, [FOUR]),
    "unlike submissions": (unlike_submissions, {}, [FOUR]),
    "parts": (parts, {}, [FOUR]),
    "parts with max_running": (parts, {"max_running": 2}, [FOUR]),
    "matched singly, with max_running": (matched_singly, {"max_running": 1}, [FOUR]),
    "matched singly, short of memory": (matched_singly, {}, [{"cpus": 8}]),
    "matched singly, beside a small node": (matched_singly, {}, [FOUR, {"cpus": 1}]),
    "matched singly, beside a decliner": (matched_singly, {}, [FOUR, FOUR | {"willing": False}]),
    "matched singly, ranked by the node": (
        matched_singly,
        {},
        [FOUR | {"ad": "[Requirements = true; Rank = TARGET.ProcId; RankPreempts = false]"}],
    ),
}


def calls_per_job(size, fill, options, nodes):
    pool = InstantPool()
    for node in nodes:
        pool.add_node(**node)
    with cProfile.Profile(builtins=False) as profile:
        fill(pool, size, **options)
        pool.finish(size)
    assert not pool.core.jobs.clusters
    return sum(entry.callcount for entry in profile.getstats()) / size


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.thorough] * (kind != "parts")) for kind in QUEUES],
)
def test_a_job_costs_no_more_in_a_long_queue(kind):
    assert calls_per_job(LARGE, *QUEUES[kind]) < 1.5 * calls_per_job(SMALL, *QUEUES[kind])


def test_a_million_jobs_stay_a_few_objects_through_hold_release_and_cancel():
    pool = InstantPool()
    pool.add_node(cpus=2)
    everything, middle = RangeSet.span(0, 1_000_000), RangeSet.span(1_000, 900_000)
    steps = (
        (Action.RELEASE, everything, State.IDLE, 1_000_000),
        (Action.HOLD, middle, State.HELD, 899_000),
        (Action.RELEASE, everything, State.HELD, 0),
        (Action.CANCEL, everything, State.CANCELLED, 1_000_000 - 6),
    )
    tracemalloc.start()
    try:
        cluster = pool.submit(part(1, 1_000_000, hold=True))
        for action, procs, state, count in steps:
            effects = pool.step(Commanded(cluster, action, procs))
            assert len(cluster.states[state]) == count
            assert len(msgpack.encode(effects)) < 2_000
            pool.finish(pool.finished + 2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 500_000
    assert not pool.core.jobs.clusters


def calls_for_a_submission(nodes, users, waiting):
    pool = InstantPool()
    for _ in range(nodes):
        pool.add_node(cpus=2)
    for user in range(users):
        pool.submit(part(1, 5, **waiting), owner=f"u{user}")
    pool.now_ms += 60_000
    pool.step(Ticked(0))
    with cProfile.Profile(builtins=False) as profile:
        pool.submit(part(1))
        pool.finish(1)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("waiting", [{"requirements": "false"}, {"cpus": 3}], ids=str)
def test_a_submission_does_not_cost_nodes_times_users(waiting):
    assert calls_for_a_submission(200, 30, waiting) < 2 * calls_for_a_submission(200, 1, waiting)
