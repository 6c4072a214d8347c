"""The broker's choice, and ids that name a pool."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.client import pool_ids
from qyard.client.brokering.choosing import choose
from qyard.model.appraisals import Appraisal

CLIENTS = 4_000


def pools(**figures):
    return {name: Appraisal(name, **{"slots": 100, **more}) for name, more in figures.items()}


def shares(appraisals, count=1, seed=0):
    chosen = Counter(choose(appraisals, count, f"{seed}-{n}") for n in range(CLIENTS))
    return {name: times / CLIENTS for name, times in chosen.items()}


@pytest.mark.parametrize("seed", range(3))
def test_clients_with_the_same_figures_spread_as_the_room_is(seed):
    found = shares(pools(a={"free": 60}, b={"free": 30}, c={"free": 10}, full={}), seed=seed)
    assert found == pytest.approx({"a": 0.6, "b": 0.3, "c": 0.1}, abs=0.03)


def test_among_full_pools_the_shorter_queue_for_its_size_gets_more():
    found = shares(pools(a={"waiting": 99}, b={"waiting": 399}, c={"waiting": 399, "slots": 500}))
    assert found == pytest.approx({"a": 0.4, "b": 0.1, "c": 0.5}, abs=0.03)


def test_a_large_array_is_not_lured_by_a_small_empty_pool():
    both = pools(laptop={"slots": 4, "free": 4}, cluster={"slots": 4_000, "waiting": 1_000})
    assert shares(both) == {"laptop": 1}
    assert shares(both, count=100_000)["cluster"] > 0.99


def test_rank_comes_before_room_but_not_before_nodes_that_work():
    assert shares(pools(a={"rank": 2, "waiting": 50}, b={"rank": 1, "free": 99})) == {"a": 1}
    assert shares(pools(a={"rank": 2, "slots": 0}, b={"rank": 1, "waiting": 50})) == {"b": 1}


def test_a_pool_that_has_two_addresses_counts_once():
    both = pools(a={"free": 5}, b={"free": 5})
    assert shares(both | {"a again": both["a"]})["b"] == pytest.approx(0.5, abs=0.03)


FIGURES = st.fixed_dictionaries(
    {name: st.integers(0, 5) for name in ("rank", "slots", "free", "waiting")}
    | {"refusal": st.sampled_from(["", "", "no"])}
)


@settings(derandomize=True, deadline=None)
@given(st.lists(FIGURES, max_size=6), st.integers(1, 9), st.text())
def test_the_choice_is_an_able_pool_whatever_the_order_of_the_answers(figures, count, key):
    appraisals = pools(**{str(n): one for n, one in enumerate(figures)})
    chosen = choose(appraisals, count, key)
    assert chosen == choose(dict(reversed(appraisals.items())), count, key)
    assert chosen in ([name for name, one in appraisals.items() if not one.refusal] or [None])


@pytest.mark.parametrize("own", ["12", "12.3", "last", "12/A", "12/a@3", "last.0", "7:any"])
@pytest.mark.parametrize("pool", ["campus", "10.0.0.1:9717", "[::1]:9717", "/srv/a@b/pool"])
def test_an_id_splits_into_its_pool_and_the_rest(pool, own):
    assert pool_ids.split(f"{pool}@{own}") == (pool, own)
    assert pool_ids.split(own) == (None, own)
