"""A node that fails every job, and jobs that fail on every node."""

from collections import Counter

import pytest

from qyard.model.states import State
from qyard.scheduling.manager import Drained
from tests.cores.pool import Pool
from tests.simulation.users import part


def make_pool(broken=("bad",), sound=("good",), cpus=2, **rules):
    pool = Pool(**rules)
    for name in (*broken, *sound):
        pool.join(name, cpus=cpus).is_broken = name in broken
    return pool


def set_aside(pool):
    return [name for name, node in pool.qm.core.roster.nodes.items() if node.set_aside]


def outcomes(pool):
    return Counter(job.state for job in pool.judge.jobs.values())


@pytest.mark.parametrize("run_ms", [5, 1_000, 60_000])
@pytest.mark.parametrize("broken", [("bad",), ("bad", "worse")])
def test_its_jobs_run_elsewhere_without_a_retry(run_ms, broken):
    pool = make_pool(broken)
    pool.users.submit(part(run_ms, 20 if run_ms > 5 else 500))
    pool.wait(15_000)
    assert set_aside(pool) == list(broken)
    assert State.FAILED not in outcomes(pool)
    pool.wait(11 * run_ms + 2_000)
    assert list(outcomes(pool)) == [State.DONE]


@pytest.mark.parametrize("run_ms", [300, 60_000])
@pytest.mark.parametrize(("count", "max_running"), [(6, None), (12, None), (40, 8)])
def test_a_node_with_room_for_a_whole_array_is_found_out(run_ms, count, max_running):
    pool = make_pool(broken=())
    pool.join("bad", cpus=16).is_broken = True
    pool.host("good").distance_ms = 20
    pool.users.submit(part(run_ms, count), max_running=max_running)
    pool.wait(15_000)
    assert set_aside(pool) == ["bad"]
    assert State.FAILED not in outcomes(pool)


def test_an_array_does_not_wait_long_for_a_second_node_that_is_silent():
    pool = make_pool(broken=())
    pool.join("big", cpus=16)
    pool.host("good").pause(60_000)
    pool.users.submit(part(100, 8))
    pool.wait(500)
    assert len(pool.done()) == 8


@pytest.mark.parametrize(("count", "cpus"), [(1, 16), (6, 1)])
def test_jobs_avoid_a_node_that_failed_the_last_one(count, cpus):
    pool = make_pool(broken=(), cpus=8)
    pool.join("bad", cpus=cpus).is_broken = True
    for _ in range(20):
        pool.users.submit(part(100, count))
        pool.wait(500)
    assert outcomes(pool) == {State.DONE: 20 * count - 1, State.FAILED: 1}


def test_separate_submissions_of_one_program_are_saved_too():
    pool = make_pool()
    for _ in range(30):
        pool.users.submit(part(500))
    pool.wait(10_000)
    assert (set_aside(pool), outcomes(pool)) == (["bad"], {State.DONE: 30})


@pytest.mark.parametrize("count", [1, 4, 300])
@pytest.mark.parametrize("max_running", [None, 1])
def test_a_job_that_fails_everywhere_condemns_no_node_and_is_not_kept_waiting(count, max_running):
    pool = make_pool((), ("a", "b", "c"))
    pool.users.submit(part(5, count, failing_percent=100), max_running=max_running)
    pool.wait(100 + count * 20)
    assert (set_aside(pool), outcomes(pool)) == ([], {State.FAILED: count})
    assert len(pool.runs()) == count


def test_jobs_that_fail_at_random_condemn_no_node():
    pool = make_pool((), ("a", "b", "c"))
    pool.users.submit(part(20, 2_000, failing_percent=40))
    pool.wait(15_000)
    assert (set_aside(pool), len(pool.runs())) == ([], 2_000)
    assert set(outcomes(pool)) == {State.DONE, State.FAILED}


def test_a_node_is_cleared_when_its_failures_fail_elsewhere_too():
    pool = Pool()
    pool.join("unlucky", cpus=8)
    pool.join("other", cpus=2)
    pool.users.submit(part(50, 8, failing_percent=100), part(20, 2), part(1_000, 20))
    pool.wait(8_000)
    assert (set_aside(pool), outcomes(pool)) == ([], {State.FAILED: 8, State.DONE: 22})


def test_jobs_that_can_run_nowhere_else_just_fail():
    pool = make_pool()
    pool.users.submit(part(5, 50, requirements='TARGET.Name == "bad"'))
    pool.wait(500)
    assert (set_aside(pool), outcomes(pool)) == ([], {State.FAILED: 50})


def test_jobs_that_may_not_run_twice_fail_but_spare_the_rest():
    pool = make_pool()
    pool.users.submit(part(500, 30, rerun=False))
    pool.wait(10_000)
    assert set_aside(pool) == ["bad"]
    assert outcomes(pool)[State.FAILED] <= 7
    assert len(pool.runs()) == 30


def test_a_node_that_serves_others_well_is_closed_only_to_the_one_user():
    pool = make_pool((), ("picky",), cpus=3)
    pool.users.submit(part(600_000), owner="bob")
    pool.wait(11_000)
    pool.join("good")
    pool.host("picky").is_broken = True
    pool.users.submit(part(300, 20))
    pool.wait(7_000)
    pool.host("picky").is_broken = False
    assert (set_aside(pool), len(pool.done())) == ([], 20)
    pool.users.submit(part(9_000, 2))
    pool.users.submit(part(9_000, requirements='TARGET.Name == "picky"'), owner="bob")
    pool.wait(100)
    assert Counter(run.host.name for run in pool.judge.running) == {"picky": 2, "good": 1}


@pytest.mark.parametrize("by", ["time", "an admin"])
def test_a_mended_node_comes_back(by):
    pool = make_pool(set_aside_ms=20_000)
    pool.users.submit(part(1_000, 100))
    pool.wait(5_000)
    pool.host("bad").is_broken = False
    if by == "time":
        pool.wait(17_000)
    else:
        pool.qm.step(Drained("bad", drained=False))
    pool.wait(100)
    assert "bad" in {run.host.name for run in pool.judge.running}


def test_it_can_be_turned_off():
    pool = make_pool(set_aside_ms=0)
    pool.users.submit(part(1_000, 20))
    pool.wait(2_000)
    assert (set_aside(pool), outcomes(pool)[State.FAILED]) == ([], 18)
