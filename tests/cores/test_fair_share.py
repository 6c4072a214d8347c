"""Whose turn it is, and how much each may have at once."""

import pytest

from qyard.model.changes import Changes
from qyard.model.messages import Assign
from qyard.model.states import Action
from qyard.scheduling.rules import Terms
from tests.cores.pool import Pool
from tests.simulation.users import part


def was_sent_ahead(pool):
    return any(attempt.ahead for assign in pool.sent(Assign) for attempt in assign.attempts)


def running(pool, owner=None):
    jobs = pool.judge.jobs
    return [run for run in pool.judge.running if owner in (None, jobs[run.job].owner)]


@pytest.mark.parametrize(
    ("anns", "bobs", "span_ms"),
    [
        (part(20, 4_000), part(20, 4_000), 10_000),
        (part(10, 8_000), part(100, 1_000), 10_000),
        (part(1_000, 200), part(20, 4_000), 20_000),
        (part(20, 4_000, cpus=2), part(20, 4_000), 10_000),
        (part(3_000, 200), part(7_000, 100), 200_000),
    ],
    ids=["short", "unlike short", "long and short", "wide and narrow", "long"],
)
def test_weights_of_two_to_one_give_usage_of_two_to_one(anns, bobs, span_ms):
    pool = Pool(users={"ann": Terms(weight=2)})
    for name in ("a", "b"):
        pool.join(name, cpus=2)
    pool.users.submit(bobs, owner="bob")
    pool.users.submit(anns, owner="ann")
    pool.wait(span_ms)
    assert pool.busy_ms("ann") / pool.busy_ms("bob") == pytest.approx(2, rel=0.1)
    assert pool.busy_ms("ann") + pool.busy_ms("bob") > 0.85 * 4 * span_ms
    assert was_sent_ahead(pool) == (span_ms < 100_000)


def test_a_group_gets_its_share_however_many_members_it_has():
    members = dict.fromkeys(("ann", "amy", "abe"), "big")
    pool = Pool(groups={"big": Terms()}, group_of=members, users={"ann": Terms(weight=2)})
    pool.join("n", cpus=4)
    for owner in (*members, "bob"):
        pool.users.submit(part(50, 2_000), owner=owner)
    pool.wait(20_000)
    shares = [pool.busy_ms(owner) / 80_000 for owner in (*members, "bob")]
    assert shares == pytest.approx([1 / 4, 1 / 8, 1 / 8, 1 / 2], rel=0.1)


@pytest.mark.parametrize("run_ms", [30, 200, 2_000])
def test_a_newcomers_job_gets_the_next_free_slot(run_ms):
    pool = Pool()
    pool.join("n", cpus=2)
    pool.users.submit(part(run_ms, 5_000))
    pool.wait(5_000 + run_ms // 3)
    assert was_sent_ahead(pool) == (run_ms < 250)
    pool.users.submit(part(run_ms), owner="bob")
    heard_ms = pool.timeline.now + 8  # A commit, and the way to qe.
    pool.wait(run_ms + 30)
    later = [
        run.job[0]
        for run in sorted(pool.runs(), key=lambda r: r.started_ms)
        if run.started_ms > heard_ms
    ]
    assert later[0] == 2


def test_slots_that_are_free_together_are_split():
    pool = Pool(users={"ann": Terms(weight=3)})
    for owner in ("ann", "bob"):
        pool.users.submit(part(60_000, 20), owner=owner)
    pool.join("n", cpus=8)
    assert (len(running(pool, "ann")), len(running(pool, "bob"))) == (6, 2)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("pause_ms", "winner"), [(1_000, "bob"), (60_000, "ann")])
def test_past_usage_counts_until_it_has_faded(pause_ms, winner, restart):
    pool = Pool(half_life_ms=10_000)
    pool.join("n")
    pool.users.submit(part(20_000))
    pool.wait(20_000 + pause_ms)
    pool.users.submit(part(1_000), owner="bob")
    pool.wait(1_100)
    if restart:
        pool.restart_qm()
    pool.users.submit(part(2_000), owner="cy")
    pool.wait(100)
    pool.users.submit(part(1_000))
    pool.users.submit(part(1_000), owner="bob")
    pool.settle()
    assert pool.judge.jobs[pool.runs()[3].job].owner == winner


def test_priority_orders_ones_own_jobs_and_passes_nobody_else():
    pool = Pool()
    pool.join("n")
    pool.users.submit(part(1_000))
    pool.wait(100)
    pool.users.submit(part(1_000))
    pool.users.submit(part(1_000, priority=1_000))
    pool.users.submit(part(1_000, priority=-5), owner="bob")
    pool.settle()
    assert [run.job[0] for run in pool.runs()] == [1, 4, 3, 2]


def test_a_boosted_job_goes_before_everybodys():
    pool = Pool()
    pool.join("n")
    pool.users.submit(part(1_000, 3))
    pool.wait(100)
    pool.users.submit(part(1_000, 2), owner="bob")
    pool.users.submit(part(1_000))
    pool.wait(100)
    pool.users.command(3, Action.EDIT, changes=Changes(boosted=True))
    pool.settle()
    assert [run.job[0] for run in pool.runs()][:3] == [1, 3, 2]


@pytest.mark.parametrize(
    ("terms", "job", "most"),
    [
        (Terms(max_running=2), {}, 2),
        (Terms(max_cpus=5), {"cpus": 2}, 2),
        (Terms(max_gpus=1), {"more": {"milligpus": 250}}, 4),
        (Terms(max_running=0), {}, 0),
    ],
)
@pytest.mark.parametrize("holder", ["user", "group"])
def test_a_limit_holds_and_leaves_the_rest_to_others(terms, job, most, holder):
    grouped = {"groups": {"g": terms}, "group_of": {"ann": "g"}}
    pool = Pool(**{"users": {"ann": terms}} if holder == "user" else grouped)
    pool.join("n", cpus=8, resources={"gpu:A": 1_000, "gpu:B": 1_000})
    pool.users.submit(part(1_000, 30, **job))
    pool.wait(100)
    pool.users.submit(part(9_000, 30), owner="bob")
    pool.wait(400)
    assert len(running(pool, "ann")) == most
    assert sum(run.requests["cpus"] for run in running(pool)) == 8


def test_licences_are_counted_across_nodes_and_restarts_and_follow_the_settings():
    pool = Pool(resources={"seat": 3})
    for name in ("a", "b"):
        pool.join(name, cpus=3)
    pool.users.submit(part(20_000, 9, more={"seat": 1}))
    pool.wait(100)
    pool.restart_qm()
    assert len(running(pool)) == 3
    pool.change_rules(resources={"seat": 5})
    pool.wait(100)
    assert len(running(pool)) == 5
    pool.settle()
    assert len(pool.done()) == 9


def test_a_job_that_needs_many_licences_is_not_starved_of_them():
    pool = Pool(resources={"seat": 3})
    pool.join("n", cpus=8)
    pool.users.submit(part([1_000, 1_300, 1_700] * 30, more={"seat": 1}))
    pool.wait(500)
    pool.users.submit(part(100, more={"seat": 3}), owner="bob")
    pool.wait(1_400)
    assert (2, 0) in pool.done()


def test_a_job_that_can_never_have_its_licences_blocks_nobody():
    pool = Pool(resources={"seat": 3})
    pool.join("n", cpus=8)
    pool.users.submit(part(100, more={"seat": 4}))
    pool.users.submit(part(100, more={"seat": 3}, requirements="false"))
    pool.users.submit(part(400, 6, more={"seat": 1}))
    pool.wait(1_000)
    assert len(pool.done()) == 6


def test_memory_is_still_charged_for_after_a_restart():
    pool = Pool()
    pool.join("n", cpus=8, memory=4_000)
    pool.users.submit(part(200_000, memory=4_000))
    pool.wait(100)
    pool.restart_qm()
    pool.wait(100_000)
    assert pool.qm.core.accounts["ann"].usage() == pytest.approx(8 * 105_000, rel=0.05)
