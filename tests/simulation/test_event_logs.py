"""Whatever the storm, each job's committed events tell one story, which ends as the job does."""

import re
from collections import defaultdict
from dataclasses import replace
from random import Random

import pytest

from qyard.model.events import Kind
from qyard.model.states import ENDED
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.effects import Befell
from tests.simulation.weather import stormy
from tests.simulation.world import World

LETTERS = dict(zip(Kind, "SXVTIAzuHR", strict=True))
RUN = "X(zu)*z?I?"
# A job that ends just as it is held keeps its result.
STORY = re.compile(f"(S({RUN}V|H|R)*({RUN}T|A))+")


@pytest.mark.parametrize("seed", range(20))
def test_each_jobs_events_make_a_story(seed):
    weather = stormy(Random(seed))
    weather = replace(weather, overrides=weather.overrides | {"log": "events"})
    world, told = World(seed, weather), defaultdict(str)
    write = world.store.write

    def note(record):
        for proc in record.procs if isinstance(record, Befell) else ():
            told[record.cluster.id, proc] += LETTERS[record.event.kind]
        write(record)

    world.store.write = note
    world.run()
    assert told
    for number in world.store.submissions:
        cluster = Cluster.restore(world.store.cluster(number))
        for proc in range(cluster.size):
            is_over = cluster.state_of(proc) in ENDED
            assert STORY.fullmatch(told[number, proc] + "A" * (not is_over)), (number, proc)
