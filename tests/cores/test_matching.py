"""Who is offered what, and in which order jobs run."""

import pytest

from qyard.model.matching import CLOCK_RECHECK_MS
from qyard.model.messages import Decline, Offer, Renewal
from qyard.model.spec import Callback
from qyard.scheduling.matcher import MAX_LANES_RANKED
from qyard.scheduling.offers import OFFER_PATIENCE_MS
from tests.cores.pool import Pool
from tests.simulation.users import part
from tests.simulation.weather import Ambush, Weather, is_a


@pytest.fixture
def pool():
    return Pool()


def test_the_best_job_rank_wins_even_if_it_answers_later(pool):
    pool.join("near", Speed=1)
    pool.join("far", Speed=2, distance_ms=OFFER_PATIENCE_MS // 4)
    pool.users.submit(part(500, rank="TARGET.Speed"))
    pool.settle()
    assert pool.ran_on() == {(1, 0): "far"}


def test_a_better_node_that_stays_silent_is_not_waited_for(pool):
    pool.join("worse", Speed=1)
    pool.join("better", Speed=2).kill_qd()
    pool.users.submit(part(5, rank="TARGET.Speed"))
    pool.wait(OFFER_PATIENCE_MS + 100)
    assert pool.ran_on() == {(1, 0): "worse"}


def test_a_nodes_rank_picks_among_waiting_jobs(pool):
    for size in (1, 3, 2):
        pool.users.submit(part(500, attrs={"Size": str(size)}))
    pool.join("n", Rank="TARGET.Size")
    pool.settle()
    assert [run.job[0] for run in pool.runs()] == [2, 3, 1]


def test_a_node_with_a_rank_is_filled_from_more_shapes_than_it_compares(pool):
    count = MAX_LANES_RANKED + 20
    pool.users.submit(part(60_000, count))
    pool.join("n", cpus=count, Rank="TARGET.ProcId")
    pool.wait(2_000)
    assert len(pool.runs()) == count


def test_a_decline_parks_the_pair_until_the_profile_changes(pool):
    host = pool.join("n", Requirements="false")
    pool.users.submit(part(5))
    pool.wait(60_000)
    pool.users.submit(part(5))
    pool.wait(60_000)
    assert (len(pool.sent(Offer)), len(pool.sent(Decline)), pool.runs()) == (1, 1, [])
    host.reconfigure(Requirements="true")
    pool.wait(100)
    assert len(pool.done()) == 2


@pytest.mark.parametrize("reader", ["node", "job"])
def test_a_verdict_that_reads_the_clock_is_asked_for_again(pool, reader):
    opens = f"time() > {pool.qm.clock.wall_s() + 30}"
    pool.join("n", Requirements=opens if reader == "node" else "true")
    pool.users.submit(part(5, requirements=opens if reader == "job" else "true"))
    pool.wait(28_000)
    assert not pool.runs()
    pool.wait(CLOCK_RECHECK_MS + 2_000)
    assert pool.done()
    assert len(pool.sent(Offer)) <= 2 + 30_000 // CLOCK_RECHECK_MS


def test_parked_jobs_do_not_hide_others_before_or_behind_them(pool):
    pool.join("n", cpus=4, Requirements="TARGET.RequestMemory == 1")
    pool.users.submit(*(part(5, memory=memory) for memory in (2, 3, 4)))
    pool.wait(1_000)
    pool.users.submit(part(5, cpus=2))
    pool.wait(100)
    pool.users.submit(part(5, priority=9))
    pool.wait(100)
    assert pool.done() == [(2, 0), (3, 0)]


@pytest.mark.parametrize("filling", [{"cpus": 2}, {"memory": 4096}], ids=str)
def test_a_full_node_gets_no_offer(pool, filling):
    pool.join("n", cpus=2)
    pool.users.submit(part(30_000, **filling))
    pool.wait(100)
    pool.users.submit(part(5, memory=7))
    pool.wait(29_000)
    assert len(pool.sent(Offer)) == 1
    pool.wait(1_100)
    assert len(pool.done()) == 2


def test_a_volunteer_stands_for_later_jobs_and_submissions(pool):
    pool.join("n", cpus=2)
    pool.users.submit(part(400, 10))
    pool.wait(2_200)
    pool.users.submit(part(400, 10))
    pool.settle()
    assert (len(pool.done()), len(pool.sent(Offer))) == (20, 1)


@pytest.mark.parametrize("renewal_late_ms", [0, 2])
def test_priority_goes_first_then_the_foreground_then_the_oldest(pool, renewal_late_ms):
    late_ms = (renewal_late_ms,) * 2  # 2 ms is enough for the first offer to overtake it.
    pool.weather = Weather(delay_ms=0, ambushes=(Ambush(is_a(Renewal), 1, late_ms=late_ms),))
    pool.users.submit(part(500, priority=-1), callback=Callback("secret", "here"))
    pool.users.submit(part(500, memory=2))
    pool.users.submit(part(500))
    pool.users.submit(part(500), callback=Callback("secret", "here"))
    pool.users.submit(part(500, priority=1))
    pool.join("n")
    pool.settle()
    assert [run.job[0] for run in pool.runs()] == [5, 4, 2, 3, 1]


def test_a_submission_at_its_limit_does_not_hold_up_its_shape(pool):
    pool.join("n", cpus=4)
    pool.users.submit(part(1_000, 3), part(1_000, 3, memory=2), max_running=1)
    pool.users.submit(part(1_000, 3))
    pool.wait(500)
    assert list(pool.ran_on()) == [(1, 0), (2, 0), (2, 1), (2, 2)]
    pool.wait(6_000)
    assert len(pool.done()) == 9


def test_room_under_a_limit_goes_to_another_node_when_the_first_is_leaving(pool):
    first = pool.join("first")
    pool.users.submit(part(3_000, 2), max_running=1)
    pool.join("second")
    first.qd.leave(now=False)
    pool.wait(1_600)
    assert pool.ran_on() == {(1, 0): "first", (1, 1): "second"}


@pytest.mark.parametrize("joins", ["before", "after"])
def test_a_policy_sees_attributes_that_differ_by_job(pool, joins):
    def join():
        pool.join("even", Requirements="TARGET.Seed % 2 == 0")
        pool.join("odd", Requirements="TARGET.Seed % 2 == 1")

    if joins == "before":
        join()
    pool.users.submit(part(5, 6, attrs={"Seed": ("", "item", " + 1")}))
    pool.wait(100)
    if joins == "after":
        join()
    pool.settle()
    assert pool.ran_on() == {(1, proc): ("odd", "even")[proc % 2] for proc in range(6)}


def test_attributes_that_nobody_reads_make_no_shapes(pool):
    pool.join("n")
    pool.users.submit(part(5, 6, attrs={"Seed": ("", "item", "")}))
    pool.settle()
    assert (len(pool.done()), len(pool.sent(Offer))) == (6, 1)
