"""The arithmetic of the overview. Its routes are tested through the page, in tests/live."""

import asyncio
from random import Random

import pytest

from qyard.manager.overview.changes import Changes
from qyard.manager.overview.histograms import BINS, MAX_SAMPLED, histogram, sample
from qyard.manager.overview.node_map import MAX_TILES, Seen, order_of, tiles
from qyard.manager.overview.schemas import ChangesQuery, MapQuery
from qyard.manager.overview.series import SPANS, Series
from qyard.model.ranges import RangeSet


@pytest.mark.parametrize("seed", range(5))
def test_a_series_has_the_integral_over_each_step_and_forgets_older_ones(seed):
    rng, series, periods, now_s = Random(seed), Series(1), [], 0.0
    for _ in range(60):
        began_s = now_s + rng.choice([0, 0, 400])
        now_s, value = began_s + rng.choice([0.3, 2, 45, 20_000]), rng.random()
        series.add(began_s, now_s, [value])
        periods.append((began_s, now_s, value))
    for span, (step_s, length) in SPANS.items():
        starts = [(now_s // step_s - back) * step_s for back in reversed(range(length))]
        expected = [
            sum(v * max(0, min(b, start + step_s) - max(a, start)) for a, b, v in periods)
            for start in starts
        ]
        assert series.integrals(span, now_s) == [pytest.approx(expected, abs=1e-6)]


def test_a_histogram_counts_each_value_in_its_bin():
    for rng in map(Random, range(200)):
        spread = rng.choice([0, 0.3, 4])
        values = [round(rng.lognormvariate(0, spread), 1) for _ in range(rng.randint(1, 50))]
        found = histogram(values, rng.choice([[], [0.5, 2], [1e6]]))
        assert len(found.counts) == BINS and found.edges == sorted(set(found.edges))
        for place, edge in enumerate(found.edges[1:], 1):
            assert sum(found.counts[:place]) == sum(value <= edge for value in values)
        assert sum(found.counts) == len(values)


def test_a_request_is_on_the_axis_unless_it_would_squeeze_the_bins():
    near, far = histogram([1, 2], [6]), histogram([1, 2], [600])
    assert near.edges[-1] > 6 and far.edges[-1] < 3 and far.requested == (600, 600)
    assert histogram([], [1]) is None and histogram([0, 0], []).counts[0] == 2


@pytest.mark.parametrize("count", [0, 7, 60_000])
def test_a_sample_is_of_the_jobs_and_does_not_fall_in_with_a_sweep(count):
    procs, chosen = RangeSet.of(n for n in range(count) if n % 3), []
    list(sample(procs.bounds, len(procs), chosen))
    assert len(set(chosen)) == min(len(procs), MAX_SAMPLED) and all(n in procs for n in chosen)
    if count > MAX_SAMPLED:
        assert 0.4 < sum(n % 2 for n in chosen) / MAX_SAMPLED < 0.6


def test_tiles_hold_neighbours_and_each_can_be_opened():
    names = [f"n{n}" for n in range(10_000)]
    assert sorted(names, key=order_of) == names
    nodes = [Seen(order_of(n), n, "silent" if n == "n77" else "busy", 4, 1) for n in names]
    whole = tiles(nodes, MapQuery())
    assert len(whole) == MAX_TILES and sum(tile.cpus for tile in whole) == 40_000
    assert whole[3].states == {"busy": 24, "silent": 1}
    opened = tiles(nodes, MapQuery(whole[3].first, whole[3].last))
    assert [tile.first for tile in opened] == names[75:100]
    assert [tile.first for tile in tiles(nodes, MapQuery(state="silent"))] == ["n77"]


def test_a_wait_for_changes_ends_with_the_next_commit_and_misses_none():
    async def play():
        changes = Changes()

        async def after(seen, timeout_s):
            return (await changes.wait(ChangesQuery(seen, timeout_s), None)).version

        first = await after("", 1e6)
        assert await after(first, 0) == first
        waiting = asyncio.create_task(after(first, 1e6))
        await asyncio.sleep(0)  # One turn takes it as far as it can go.
        assert not waiting.done()
        changes.note()
        second = await waiting
        changes.note()  # While nobody waits.
        assert len({first, second, await after(second, 1e6)}) == 3

    asyncio.run(play())
