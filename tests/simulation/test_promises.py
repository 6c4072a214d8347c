import os
import sys
from hashlib import sha256
from pathlib import Path
from random import Random
from subprocess import check_output

import pytest
from msgspec import json

from tests.simulation.weather import FEATURES, gentle, light, stormy, with_gangs
from tests.simulation.world import World

SEEDS = int(os.environ.get("QYARD_SEEDS", "60"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_promises_hold_through_a_storm(seed):
    World(seed, stormy(Random(seed))).run()


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_short_outages_kill_and_repeat_nothing(seed):
    World(seed, gentle(Random(seed))).run()


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_promises_hold_for_parallel_jobs(seed):
    rng = Random(seed)
    World(seed, with_gangs((stormy if seed % 4 else gentle)(rng), rng)).run()


@pytest.mark.parametrize("seed", range(SEEDS * 8))
def test_promises_hold_with_any_few_features(seed):
    World(seed, light(Random(seed))).run()


def test_a_seed_replays_exactly_in_another_process():
    script = f"from {__name__} import digest; print(digest())"
    # Other addresses and string hashes reorder any set that a decision wrongly depends on.
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONMALLOC": "malloc"}
    root = Path(__file__).parents[2]
    other = check_output([sys.executable, "-c", script], cwd=root, env=environment, text=True)
    assert other.strip() == digest()


def digest():
    weathers = [stormy(Random(seed)) for seed in range(3)]
    weathers += [light(Random(seed), *FEATURES) for seed in range(6)]
    worlds = (World(seed, weather).run() for seed, weather in enumerate(weathers))
    return sha256(b"".join(json.encode(w.network.sent, order="sorted") for w in worlds)).hexdigest()


def test_a_manager_that_slept_through_a_takeover_leaves_its_successors_jobs_alone():
    World(61845, light(Random(61845))).run()
