"""Reserving for jobs that need much of a node, and filling the gap meanwhile."""

import pytest

from qyard.model.states import Action
from qyard.scheduling.manager import Drained
from qyard.scheduling.prospects import conditions, lane_of, limits_in_the_way
from qyard.scheduling.rules import Terms
from tests.cores.pool import Pool
from tests.simulation.users import part

SLACK_MS = 40  # Messages and commits.
WHOLE_NODE = [{"cpus": 4}, {"exclusive": True}, {"memory": 4096}]


@pytest.fixture
def pool():
    made = Pool()
    made.join("n", cpus=4)
    return made


def end_ms(run):
    return run.started_ms + run.duration_ms


@pytest.mark.parametrize("whole", WHOLE_NODE, ids=str)
@pytest.mark.parametrize("small", [[40, 70, 110], [900, 1_700, 2_900]], ids=["ahead", "long"])
@pytest.mark.parametrize("asker", [{"owner": "bob"}, {"priority": 1}], ids=str)
def test_a_whole_node_job_starts_once_the_running_jobs_have_ended(pool, whole, small, asker):
    pool.users.submit(part(small * 300))
    pool.wait(4_010)
    job = part(500, **whole, priority=asker.get("priority", 0))
    pool.users.submit(job, owner=asker.get("owner", "ann"))
    pool.wait(8)
    last_end_ms = max(map(end_ms, pool.judge.running))
    pool.wait(4_000)
    assert last_end_ms <= pool.first_run(2).started_ms <= last_end_ms + SLACK_MS


UPSETS = {
    "nothing else": lambda pool: None,
    "new settings": lambda pool: pool.change_rules(gpu_weight=3),
    "a new ad": lambda pool: pool.host("n").reconfigure(Probed="true"),
}


@pytest.mark.parametrize("upset", UPSETS.values(), ids=UPSETS)
def test_a_reservation_outlasts_a_turn_of_fair_share_and(pool, upset):
    pool.users.submit(part([1_000, 5_000, 5_000, 5_000]))
    pool.wait(100)
    pool.users.submit(part(500, cpus=4))
    pool.users.submit(part(4_500))
    pool.wait(1_500)
    pool.users.submit(part(4_500, 10), owner="bob")
    pool.wait(100)
    upset(pool)
    pool.wait(3_400)
    assert [run.job[0] for run in pool.runs()][4:] == [2]


def test_a_reservation_ends_when_the_node_would_no_longer_take_the_job(pool):
    pool.users.submit(part(60_000))
    pool.wait(100)
    pool.users.submit(part(500, cpus=4))
    pool.users.submit(part(500))
    pool.wait(1_000)
    pool.host("n").reconfigure(Requirements="TARGET.RequestCpus == 1")
    pool.wait(1_000)
    assert pool.done() == [(3, 0)]


@pytest.mark.parametrize("whole", WHOLE_NODE, ids=str)
def test_small_jobs_that_come_one_at_a_time_do_not_pass_a_large_one(pool, whole):
    pool.users.submit(part(1_500))
    pool.wait(100)
    pool.users.submit(part(500, **whole), owner="bob")
    for _ in range(10):
        pool.wait(700)
        pool.users.submit(part(1_500))
    assert pool.first_run(2).started_ms <= end_ms(pool.first_run(1)) + SLACK_MS


@pytest.mark.parametrize(
    ("rules", "small", "large"),
    [
        ({"resources": {"seat": 3}}, {"seat": 1}, {"seat": 3}),
        ({"users": {"ann": Terms(max_cpus=4)}}, {}, {}),
        ({"users": {"ann": Terms(max_running=2)}}, {}, {}),
    ],
    ids=["licences", "max_cpus", "max_running"],
)
def test_a_node_and_a_limit_are_gathered_together(rules, small, large):
    pool = Pool(**rules)
    pool.join("big", cpus=4)
    pool.join("small", cpus=2)
    pool.users.submit(part([1_000, 1_300, 1_700] * 100, more=small))
    pool.users.submit(part([900, 1_400, 1_900] * 100), owner="cy")
    pool.wait(3_000)
    pool.users.submit(part(500, cpus=4, more=large, priority=1))
    pool.wait(7_000)
    assert (3, 0) in pool.done()


@pytest.mark.parametrize("cause", ["cancelled", "drained"])
def test_what_was_kept_of_a_limit_is_freed(cause):
    pool = Pool(resources={"seat": 2})
    pool.join("big", cpus=4)
    pool.join("small")
    pool.users.submit(part(60_000, cpus=2))
    pool.wait(100)
    pool.users.submit(part(500, cpus=4, more={"seat": 2}))
    pool.users.submit(part(500, more={"seat": 1}))
    pool.wait(1_000)
    _, (reached,) = limits_in_the_way(pool.qm.core, pool.qm.core.jobs.clusters[3], 0)
    assert not pool.done() and "2 kept for a larger job" in reached
    if cause == "cancelled":
        pool.users.command(2, Action.CANCEL)
    else:
        pool.qm.step(Drained("big", drained=True))
    pool.wait(600)
    assert pool.done() == [(3, 0)]


def test_time_limits_do_not_start_again_with_the_manager(pool):
    pool.users.submit(part(99_000, time_limit_s=100))
    pool.wait(80_000)
    pool.users.submit(part(500, cpus=4))
    pool.users.submit(part(60_000, time_limit_s=61))
    pool.users.submit(part(3_000, 9, time_limit_s=4))
    pool.wait(100)
    pool.restart_qm()
    assert [run.job[0] for run in pool.runs()] == [1, 4, 4, 4, 4, 4, 4]


def test_only_a_job_whose_time_limit_ends_in_time_is_backfilled(pool):
    pool.users.submit(part(9_000, 2, time_limit_s=10))
    pool.wait(100)
    pool.users.submit(part(500, cpus=4))
    pool.users.submit(part(500))
    pool.users.submit(part(500, time_limit_s=11))
    pool.users.submit(part(2_500, 20, time_limit_s=3))
    pool.wait(9_100)
    assert [run.job[0] for run in pool.runs()] == [1, 1, 5, 5, 5, 5, 5, 5, 2]
    assert pool.first_run(2).started_ms <= end_ms(pool.first_run(1)) + SLACK_MS


def test_nothing_is_backfilled_beside_jobs_without_a_limit(pool):
    pool.users.submit(part(2_000))
    pool.wait(100)
    pool.users.submit(part(500, cpus=4))
    pool.users.submit(part(3_000, time_limit_s=4))
    pool.settle()
    assert [run.job[0] for run in pool.runs()] == [1, 2, 3]


def test_what_the_large_job_does_not_need_stays_in_use(pool):
    pool.users.submit(part(5_000, memory=3_000))
    pool.wait(100)
    pool.users.submit(part(500, memory=3_000))
    pool.users.submit(part(9_000, 3, memory=300))
    pool.wait(5_000)
    assert [run.job[0] for run in pool.runs()] == [1, 3, 3, 3, 2]


def test_a_queue_for_a_gpu_keeps_no_cpu_idle():
    pool = Pool()
    pool.join("n", cpus=2, resources={"gpu:A": 1_000})
    pool.users.submit(part(3_000, 3, more={"gpus": 1}))
    pool.users.submit(part(400, 5))
    pool.wait(2_500)
    assert len(pool.done()) == 5


def test_one_large_job_drains_one_node_and_the_room_is_freed_when_it_is_cancelled():
    pool = Pool()
    for name in "abc":
        pool.join(name, cpus=2)
    pool.users.submit(part([1_000, 60_000] * 3))
    pool.wait(100)
    pool.users.submit(part(500, cpus=2))
    pool.users.submit(part(60_000, 9))
    pool.wait(2_000)
    assert len(pool.judge.running) == 5
    pool.users.command(2, Action.CANCEL)
    pool.wait(100)
    assert len(pool.judge.running) == 6


def test_a_large_job_does_not_wait_on_a_node_that_is_stuck():
    pool = Pool()
    pool.join("stuck", cpus=2)
    pool.users.submit(part(3_000_000))
    pool.join("lively", cpus=2)
    pool.users.submit(part([1_000, 1_700] * 200, requirements='TARGET.Name == "lively"'))
    pool.wait(100)
    pool.users.submit(part(500, cpus=2), owner="bob")
    pool.users.submit(part(1_000, 99), owner="bob")
    pool.wait(15_000)
    assert pool.first_run(3).host.name == "lively"


def test_nothing_is_reserved_for_a_job_that_the_node_would_refuse():
    pool = Pool()
    pool.join("n", cpus=2, Requirements="TARGET.RequestCpus == 1")
    pool.users.submit(part(9_000))
    pool.wait(100)
    pool.users.submit(part(500, cpus=2))
    pool.users.submit(part(500, 3))
    pool.wait(2_000)
    assert len(pool.done()) == 3


def test_gpus_are_shared_tightly_and_never_beyond_the_whole():
    pool = Pool()
    pool.join("n", cpus=8, resources={"gpu:A": 1_000, "gpu:B": 1_000, "gpu:taken": 0})
    pool.users.submit(part(20_000, 2, more={"milligpus": 400}))
    pool.users.submit(part(20_000, 2, more={"gpus": 1}))
    pool.wait(100)
    pool.restart_qm()
    claims = [{n: a for n, a in run.requests.items() if ":" in n} for run in pool.runs()]
    assert claims == [{"gpu:A": 400}, {"gpu:A": 400}, {"gpu:B": 1_000}]
    pool.settle()
    assert len(pool.done()) == 4


def test_a_reservation_is_blamed_only_where_it_is_in_the_way(pool):
    pool.users.submit(part(60_000, cpus=2))
    pool.wait(100)
    for cpus in (4, 1, 3):
        pool.users.submit(part(500, cpus=cpus))
    pool.wait(1_000)
    core = pool.qm.core
    nodes = list(core.roster.sessions.values())
    lanes = [lane_of(core, core.jobs.clusters[number], 0) for number in (2, 3, 4)]
    told = [word for lane in lanes for word in conditions(core, lane, nodes)]
    assert told == ["being kept for it", "being kept for a larger job", "busy"]
