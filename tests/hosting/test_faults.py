"""Trees of pools under seeded faults. The witness checks at each start that no copy lives."""

import os
from dataclasses import replace

import pytest

from qyard.model.states import Action, State
from tests.hosting.grid import Grid
from tests.simulation.weather import CALM

SEEDS = range(int(os.environ.get("QYARD_SEEDS", "160")) // 16)
ROUGH = replace(CALM, loss=0.1, repeats=0.1, delay_ms=40, commit_ms=20, large_outputs=0.1)


def tree(seed, **rules):
    grid = Grid(seed, **rules)
    east, west = grid.site("east", 3), grid.site("west", 1)
    grid.site("deep", 2, under=west)
    east.fetch_ms = (0, 800)
    numbers = [grid.top.submit(*batch) for batch in ((60, 150), (20, 1_500), (6, 9_000))]
    own = east.submit(6, 2_000, owner="local")
    for pool in grid.pools:
        pool.weather = replace(ROUGH, stragglers=0.01 * (seed % 2))
    return grid, numbers, own


def calm(grid):
    for pool in grid.pools:
        pool.weather = CALM


@pytest.mark.parametrize("seed", SEEDS)
def test_cuts_within_the_lease_and_crashes_lose_and_repeat_nothing(seed):
    grid, numbers, own = tree(seed, site_patience_ms=2_000)
    for _ in range(25):
        grid.wait(grid.rng.randrange(2_000))
        pool = grid.rng.choice(grid.pools)
        if pool.upstream and grid.rng.random() < 0.3:
            pool.cut(grid.rng.randrange(15_000))
        else:
            pool.crash(grid.rng.randrange(1_500))
    calm(grid)
    grid.settle()
    assert [len(grid.runs(number)) for number in (*numbers, own)] == [60, 20, 6, 6]
    jobs = [job for number in numbers for job in grid.top.store.jobs[number].values()]
    assert {(job.state, job.starts, job.losses) for job in jobs} == {(State.DONE, 1, 0)}


@pytest.mark.parametrize("seed", SEEDS)
def test_no_job_runs_twice_at_once_through_long_cuts_holds_and_lost_nodes(seed):
    leases = {"site_lease_ms": 8_000, "lease_ms": 600_000 if seed % 3 else 4_000}
    grid, numbers, _ = tree(seed, site_patience_ms=2_000, **leases)
    top, rng, cancelled = grid.top, grid.rng, set()
    numbers.append(top.submit(3, 40_000))
    for _ in range(30):
        grid.wait(rng.randrange(2_500))
        pool, number = rng.choice(grid.pools), rng.choice(numbers)
        proc = rng.randrange(3)
        match rng.choice(("cut", "crash", "node", "hold", "hold", "suspend", "cancel")):
            case "cut" if pool.upstream:
                pool.cut(rng.randrange(40_000))
            case "crash":
                pool.crash(rng.randrange(40_000 if pool.upstream else 2_000))
            case "node" if pool.hosts:
                pool.hosts[0].kill_qe()
                pool.hosts[0].start()
            case "hold":
                top.command(number, Action.HOLD, proc)
                grid.timeline.after(rng.randrange(300), top.command, number, Action.RELEASE, proc)
            case "suspend":
                top.command(number, Action.SUSPEND, proc)
            case "cancel":
                top.command(number, Action.CANCEL, proc)
                cancelled.add((number, proc))
    calm(grid)
    grid.wait(20_000)
    for number in numbers:
        for proc in range(3):
            top.command(number, Action.RELEASE, proc)
            top.command(number, Action.RESUME, proc)
    grid.settle()
    for number in numbers:
        for proc, job in top.store.jobs[number].items():
            assert job.state is State.DONE or (number, proc) in cancelled
            assert job.failures == 0


def chain(lease_ms):
    """The top's lease is far shorter than those below it."""
    grid = Grid(site_lease_ms=lease_ms)
    middle = grid.site("middle", 2, rules={"site_lease_ms": 86_400_000})
    deep = grid.site("deep", 3, under=middle)
    own = [middle.submit(1, 150_000, owner="local", requirements='Site == "deep"')]
    own += [middle.submit(1, 150_000, owner="local", requirements='Site == "middle"')]
    own += [deep.submit(1, 150_000, owner="local")]
    grid.wait(2_000)
    number = grid.top.submit(2, 130_000)
    grid.wait(5_000)
    assert {run.host.name for run in grid.runs(number)} == {"middle1", "deep1"}
    return grid, middle, deep, number, own


@pytest.mark.parametrize("lease_ms", [2_000, 40_000])
@pytest.mark.parametrize("fault", ["cut both ways", "down"])
def test_guests_end_in_time_below_a_site_that_cannot_stop_them(lease_ms, fault):
    grid, middle, deep, number, own = chain(lease_ms)
    grid.top.add_host("home", 2)
    if fault == "down":
        middle.crash(100_000)
    else:
        middle.cut(100_000)
        grid.wait(lease_ms // 2)
        deep.cut(100_000)
    grid.wait(70_000)
    assert [run.host.name for run in grid.runs(number) if run.alive] == ["home"] * 2
    grid.settle(200_000)
    assert [len(grid.runs(one)) for one in own] == [1, 1, 1]


@pytest.mark.parametrize("lease_ms", [2_000, 20_000])
def test_cuts_just_short_of_the_lease_stop_nothing_two_links_down(lease_ms):
    grid, middle, _, number, _ = chain(lease_ms)
    for _ in range(3):
        middle.cut(lease_ms - 1)
        grid.wait(lease_ms + grid.rng.randrange(5_000, 15_000))
    assert [run.alive for run in grid.runs(number)] == [True, True]


def test_a_far_site_finds_its_way_back_however_short_the_lease():
    grid = Grid(site_lease_ms=1_000)
    grid.site("far", 1, distance_ms=300).cut(20_000)
    number = grid.top.submit(1, 100)
    grid.wait(30_000)
    assert grid.top.job(number).state is State.DONE
