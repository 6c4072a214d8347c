"""What goes to which site, on a network without faults."""

import pytest
from msgspec.structs import replace

from qyard.hosting.terms import Hospitality
from qyard.model import messages
from qyard.model.spec import JobSpec
from qyard.model.states import Action, State
from qyard.scheduling.rules import Terms
from tests.hosting.grid import Grid


def places(grid, number):
    return {run.host.name for run in grid.runs(number)}


@pytest.mark.thorough
def test_slots_50_ms_away_stay_busy_and_no_site_is_flooded():
    grid = Grid()
    sites = [grid.site(name, 16) for name in "abc"]
    number, began_ms = grid.top.submit(2_000, 1_000), grid.timeline.now
    for _ in range(30):
        grid.wait(1_000)
        assert max(site.live_guests() for site in sites) <= 2 * 16
    grid.settle()
    ended_ms = max(run.ended_ms for run in grid.runs(number))
    assert 2_000 * 1_000 / (48 * (ended_ms - began_ms)) > 0.95


@pytest.mark.parametrize(("slots", "run_ms"), [(1, 1_000), (1, 3_000), (3, 3_500)])
def test_a_small_site_does_not_wait_for_round_trips_either(slots, run_ms):
    grid = Grid()
    grid.site("far", slots, distance_ms=150)
    number, began_ms = grid.top.submit(30 * slots, run_ms), grid.timeline.now
    grid.settle()
    assert 30 * run_ms / (max(run.ended_ms for run in grid.runs(number)) - began_ms) > 0.93


def test_long_jobs_are_not_sent_ahead():
    grid = Grid()
    east = grid.site("east", 4)
    grid.top.submit(50, 60_000)
    grid.wait(100_000)
    assert east.live_guests() == 4


def test_a_job_ranks_sites_by_their_nodes_and_by_name():
    grid = Grid()
    grid.top.add_host("home", 4, Speed=2)
    for name, speed in (("east", 1), ("west", 3)):
        grid.pool(name, grid.top).add_host(f"{name}1", 4, Speed=speed)
    grid.wait(3_000)
    for rank, best in (("Speed", "west1"), ("-Speed", "east1"), ('Site =?= "east"', "east1")):
        number = grid.top.submit(3, 500, rank=rank)
        grid.settle()
        assert places(grid, number) == {best}


def test_a_site_tells_the_platform_of_its_nodes():
    grid = Grid()
    east = grid.pool("east", grid.top)
    for name, arch in (("old", "X86_64"), ("new", "aarch64")):
        east.add_host(name, OpSys="LINUX", Arch=arch)
    grid.wait(3_000)
    ad = grid.top.qm.core.roster.nodes["east"].ad
    assert (ad["OpSys"], ad["Arch"]) == ("LINUX", "MIXED")


def test_only_as_many_go_as_the_fitting_nodes_could_run():
    grid = Grid()
    east = grid.site("east", 32)
    east.add_host("big", 2, memory=64_000)
    grid.wait(2_000)
    number = grid.top.submit(20, 60_000, requests={"cpus": 1, "memory": 30_000})
    grid.wait(10_000)
    assert (east.live_guests(), places(grid, number)) == (2, {"big"})


def test_a_job_at_a_full_site_goes_back_ever_less_often_and_at_no_cost():
    grid = Grid()
    east = grid.site("east", 2)
    east.submit(2, 500_000, owner="local")
    grid.wait(1_000)
    number = grid.top.submit(1, 1_000)
    grid.settle()
    assert 3 <= sum(record.origin is not None for record in east.store.submissions.values()) <= 5
    job = grid.top.job(number)
    assert (job.state, job.starts, job.losses, job.failures) == (State.DONE, 1, 0, 0)


def test_guests_get_their_fair_share_of_a_site_that_is_always_full():
    grid = Grid()
    east = grid.site("east", 8)
    own = east.submit(2_000, 5_000, owner="local")
    grid.wait(1_000)
    number = grid.top.submit(2_000, 5_000)
    grid.wait(200_000)
    assert 0.7 < len(grid.runs(number)) / len(grid.runs(own)) < 1.3


def test_upstream_users_share_a_site_fairly():
    grid = Grid()
    grid.site("east", 8)
    first = grid.top.submit(2_000, 1_000)
    second = grid.top.submit(2_000, 4_000, owner="bob", requests={"cpus": 2})
    grid.wait(80_000)
    assert 0.6 < len(grid.runs(first)) / (8 * len(grid.runs(second))) < 1.6


@pytest.mark.parametrize(
    ("limits", "most"),
    [
        ({"guests": Terms(max_running=3)}, 3),
        ({"guests": Terms(max_cpus=5)}, 2),
        ({"each_guest": Terms(max_running=2)}, 4),
        ({"each_guest": Terms(max_cpus=3)}, 2),
    ],
)
def test_limits_hold_also_for_jobs_that_are_sent_ahead(limits, most):
    grid = Grid()
    (host,) = grid.site("east", 16, rules=limits).hosts
    for owner in ("ann", "bob"):
        grid.top.submit(40, 700, owner=owner, requests={"cpus": 2})
    seen = []
    for _ in range(100):
        grid.wait(50)
        seen.append(len(host.processes))
    assert max(seen) == most
    grid.settle()


def test_a_lost_node_costs_what_it_costs_at_home():
    grid = Grid()
    (host,) = grid.site("east", 2).hosts
    again, once = grid.top.submit(1, 10_000), grid.top.submit(1, 10_000, rerun=False)
    grid.wait(3_000)
    host.kill_qe()
    host.start()
    grid.settle()
    job = grid.top.job(again)
    assert (job.state, job.starts, job.losses, job.failures) == (State.DONE, 2, 1, 0)
    assert (grid.top.job(once).state, len(grid.runs(once))) == (State.FAILED, 1)


def test_a_policy_is_heard_upstream_only():
    grid = Grid()
    east = grid.site("east", 1)
    number = grid.top.submit(1, 100, attrs={"OnExitRemove": "NumJobStarts >= 3"}, retries=5)
    grid.settle()
    assert len(grid.runs(number)) == len(east.store.submissions) == 3


def test_a_guest_that_the_site_removes_runs_again_for_nothing():
    grid = Grid()
    east = grid.site("east", 1)
    number = grid.top.submit(1, 10_000)
    for action in (Action.HOLD, Action.CANCEL):
        grid.wait(6_000)
        east.command(max(east.store.submissions), action, 0)
    grid.settle()
    job = grid.top.job(number)
    assert (job.state, job.starts, job.losses, job.failures) == (State.DONE, 3, 0, 0)


def test_a_site_that_is_cut_off_gets_nothing_more_and_delays_one_job_at_most():
    grid = Grid()
    grid.site("east", 8).cut(1_000_000)
    grid.site("west", 1)
    grid.wait(3_000)
    delays = []
    for kind in range(4):
        began_ms, number = grid.timeline.now, grid.top.submit(1, 10, rank=f"Cpus + {kind}")
        grid.wait(3_000)
        delays.append(grid.runs(number)[0].started_ms - began_ms)
    assert max(delays[1:]) < 500


def test_a_loop_of_three_neither_grows_nor_passes_jobs_round():
    grid = Grid()
    top, east = grid.top, grid.site("east", 2)
    top.add_host("home", 1)
    west = grid.site("west", 4, under=east)
    top.upstream, top.terms = west, replace(top.terms, name="top", upstream_mark="west")
    top.crash(10)
    grid.wait(10_000)
    number, before = top.submit(30, 2_000), len(top.network.sent)
    grid.settle()
    assert len(grid.runs(number)) == 30
    assert not any(record.origin for record in top.store.submissions.values())
    heard = [one for _, _, one in top.network.sent[before:] if isinstance(one, messages.Heartbeat)]
    assert not any(heartbeat.profile for heartbeat in heard)


def test_a_malformed_offer_is_declined():
    grid = Grid()
    east = grid.site("east", 1)
    for ad, requests in (('[Owner = "ann"]', {}), ("[", {"cpus": 1})):
        east.qm.advance(
            messages.Offer(9, ad, {}, 1, sketch=JobSpec(("x",), "/", requests=requests))
        )
    grid.wait(500)
    heard = [one for _, _, one in grid.top.network.sent if isinstance(one, messages.Decline)]
    assert [decline.reason for decline in heard] == ["it cannot read the offer"] * 2


def test_users_are_mapped_by_name_before_pattern_and_never_by_accident():
    users = {"cms-*": "cms", "cms-ada": "ada", "t?m": "*", "r*": "*", "boss": "admin"}
    terms = Hospitality(users=users, barred=frozenset({"admin"}))
    asked = ("cms-bob", "cms-ada", "tom", "root", "boss", "ada", "CMS-bob")
    assert [*map(terms.account_of, asked)] == ["cms", "ada", "tom", None, None, None, None]
