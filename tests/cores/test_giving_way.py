"""Preemption, draining, suspension and edits."""

import pytest

from qyard.model.changes import Changes
from qyard.model.ranges import RangeSet
from qyard.model.states import Action, Outcome, State
from qyard.scheduling.endings import MAX_LOSSES
from qyard.scheduling.manager import Drained
from tests.cores.pool import Pool
from tests.simulation.qe import GRACE_MS
from tests.simulation.users import part

LECTURE = {
    "Friend": 'Owner == "tannenba"',
    "ResearchGroup": '(Owner == "jbasney" || Owner == "raman")',
    "Trusted": 'Owner != "rival"',
    "Requirements": "Trusted && (ResearchGroup || LoadAvg < 0.3 && KeyboardIdle > 15*60)",
    "Rank": "Friend + ResearchGroup*10",
}


@pytest.fixture
def pool():
    return Pool()


def stopped(pool):
    return [run.job for run in pool.runs() if run.result and run.result.outcome is Outcome.STOPPED]


def owners(pool):
    return [pool.judge.jobs[run.job].owner for run in pool.runs()]


def test_the_lectures_policy_orders_admits_and_preempts(pool):
    host = pool.join("desk", readings={"LoadAvg": 0.9, "KeyboardIdle": 5}, **LECTURE)
    for owner in ("rival", "stranger"):
        pool.users.submit(part(60_000), owner=owner)
    pool.wait(20_000)
    assert not pool.runs()
    host.measure(LoadAvg=0.1, KeyboardIdle=1_000)
    for owner in ("tannenba", "raman"):
        pool.wait(7_000)
        pool.users.submit(part(30_000), owner=owner)
    pool.wait(200_000)
    assert owners(pool) == ["stranger", "tannenba", "raman", "tannenba", "stranger"]


def test_rank_does_not_preempt_where_the_node_says_so(pool):
    pool.join("n", Rank='TARGET.Owner == "bob"', RankPreempts="false")
    pool.users.submit(part(10_000))
    pool.wait(100)
    pool.users.submit(part(100), owner="bob")
    pool.settle()
    assert owners(pool) == ["ann", "bob"]


def test_a_restart_does_not_forget_how_the_node_ranks_what_runs(pool):
    pool.join("n", Rank="TARGET.Size")
    pool.users.submit(part(30_000, attrs={"Size": "5"}))
    pool.users.submit(part(100, attrs={"Size": "4"}))
    pool.wait(100)
    pool.restart_qm()
    pool.settle()
    assert not stopped(pool)


def test_no_more_jobs_give_way_than_are_needed_and_the_youngest_first(pool):
    pool.join("a", cpus=4)
    pool.users.submit(part(60_000, 8, preemptible=True))
    pool.join("b", cpus=4)
    pool.users.submit(part(20_000, cpus=2), owner="bob")
    pool.users.submit(part(20_000), owner="bob")
    pool.wait(2 * GRACE_MS + 100)
    assert len(stopped(pool)) == 3
    assert {(1, 0), (1, 4)}.isdisjoint(stopped(pool))
    assert pool.state(2) is pool.state(3) is State.RUNNING
    pool.settle()
    assert len(pool.done()) == 10


def test_nothing_gives_way_while_another_node_has_room(pool):
    pool.join("full")
    pool.users.submit(part(60_000, preemptible=True))
    pool.join("free", distance_ms=40)
    pool.wait(5_000)
    pool.users.submit(part(100))
    pool.settle()
    assert not stopped(pool)


@pytest.mark.parametrize(
    "newcomer",
    [{"preemptible": True}, {"cpus": 2}, {"memory": 7}, {"requirements": "false"}],
    ids=["preemptible too", "would not fit", "refused by the node", "does not match"],
)
def test_nothing_gives_way_in_vain(pool, newcomer):
    pool.join("n", cpus=2, Requirements="TARGET.RequestMemory != 7")
    pool.users.submit(part(60_000), part(60_000, preemptible=True))
    pool.wait(100)
    pool.users.submit(part(100, **newcomer), owner="bob")
    pool.wait(20_000)
    assert not stopped(pool)


def test_giving_way_uses_up_no_retry_however_often_it_happens(pool):
    pool.join("n")
    pool.users.submit(part(10_000, preemptible=True))
    for _ in range(MAX_LOSSES + 2):
        pool.wait(GRACE_MS + 500)
        pool.users.submit(part(100))
    pool.settle()
    assert len(stopped(pool)) == MAX_LOSSES + 2
    assert pool.state(1) is State.DONE


def test_a_job_that_may_not_run_again_fails_when_it_is_preempted(pool):
    pool.join("n")
    pool.users.submit(part(10_000, preemptible=True, rerun=False))
    pool.wait(100)
    pool.users.submit(part(100))
    pool.settle()
    assert pool.state(1) is State.FAILED
    assert "preempted on n" in pool.store.jobs[1][0].last.message


def test_preemptible_jobs_use_reserved_room_and_then_leave_it(pool):
    pool.join("n", cpus=2)
    pool.users.submit(part(5_000))
    pool.wait(100)
    pool.users.submit(part(100, cpus=2))
    pool.users.submit(part(60_000, preemptible=True))
    pool.wait(5_100 + GRACE_MS)
    assert (stopped(pool), pool.state(2)) == ([(3, 0)], State.DONE)


@pytest.mark.parametrize("now", [False, True])
def test_a_drained_node_gets_nothing_even_after_a_restart(pool, now):
    pool.join("n")
    pool.users.submit(part(10_000, 2))
    pool.wait(100)
    pool.judge.evacuated.add("n")
    pool.qm.step(Drained("n", drained=True, now=now))
    pool.wait(100)
    pool.restart_qm()
    pool.wait(20_000)
    assert (len(pool.runs()), len(stopped(pool))) == (1, now)
    pool.settle()
    assert len(pool.done()) == 2


def test_a_suspended_job_keeps_its_room_and_its_state_through_restarts(pool):
    host = pool.join("n")
    pool.users.submit(part(1_000, 2))
    pool.wait(100)
    pool.users.command(1, Action.SUSPEND)
    pool.wait(100)
    pool.restart_qm()
    pool.faults.crash_qd(host, 100)
    pool.wait(5_000)
    assert (pool.state(1, 0), pool.state(1, 1)) == (State.SUSPENDED, State.IDLE)
    pool.users.command(1, Action.RESUME)
    pool.wait(100)
    assert pool.state(1, 0) is State.RUNNING
    pool.settle()
    assert len(pool.runs()) == len(pool.done()) == 2


def test_an_edit_frees_a_waiting_job_and_leaves_a_running_one_its_claim(pool):
    pool.join("n", cpus=2)
    pool.users.submit(part(20_000), part(100, 3, cpus=9))
    pool.wait(100)
    pool.users.command(1, Action.EDIT, RangeSet.span(0, 1), Changes({"cpus": 2}))
    pool.wait(100)
    pool.restart_qm()
    pool.users.command(1, Action.EDIT, RangeSet.of([1, 3]), Changes({"cpus": 1}))
    pool.wait(500)
    assert pool.done() == [(1, 1), (1, 3)]


def test_nothing_gives_way_while_a_free_node_is_answering_about_another_job(pool):
    pool.join("full")
    pool.users.submit(part(60_000, preemptible=True))
    pool.join("free", cpus=2, distance_ms=40)
    pool.wait(5_000)
    for owner in ("bob", "cy"):
        pool.users.submit(part(1_000), owner=owner)
    pool.settle()
    assert not stopped(pool)
