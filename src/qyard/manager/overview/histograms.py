"""What the jobs of a submission have used, against what they asked for."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from random import Random

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.overview.schemas import Histogram, Histograms, OneId
from qyard.manager.pacing import Turns
from qyard.manager.store import reports
from qyard.model.states import State

MAX_SAMPLED = 2_000
BINS = 32
FAR = 4  # A request of over so many times the largest use would squeeze all into a few bins.
LONG_TAIL = 30  # From a largest of so many times the median, bins grow geometrically.
_PER_QUERY = 250


def histogram(values: Sequence[float], requests: Sequence[float]) -> Histogram | None:
    if not values:
        return None
    ordered = sorted(values)
    median, largest = ordered[len(ordered) // 2], ordered[-1]
    top = max([largest, *(one for one in requests if one <= FAR * largest)]) * 1.05 or 1
    if 0 < median < largest / LONG_TAIL:
        low = next(filter(None, ordered))
        edges = [0, *(low * math.pow(top / low, n / BINS) for n in range(1, BINS + 1))]
    else:
        edges = [top * n / BINS for n in range(BINS + 1)]
    below = [0, *(bisect_right(ordered, edge) for edge in edges[1:])]
    counts = [stop - start for start, stop in pairwise(below)]
    requested = (min(requests), max(requests)) if requests else None
    return Histogram(edges, counts, median, largest, requested)


def sample(bounds: Sequence[int], total: int, into: list[int]) -> Iterator[None]:
    """One at random from each of equal stretches: a fixed stride would fall in with a sweep's."""
    rng, count = Random(0), min(total, MAX_SAMPLED)
    stretches = pairwise(total * n // max(1, count) for n in range(count + 1))
    place = passed = 0
    for rank in (rng.randrange(start, stop) for start, stop in stretches):
        while rank >= passed + (length := bounds[place + 1] - bounds[place]):
            place, passed = place + 2, passed + length
            if place % 4_096 == 0:
                yield
        into.append(bounds[place] + rank - passed)


async def histograms(catalog: Catalog, query: OneId, caller: Caller) -> Histograms:
    ((cluster, named),) = (await catalog.select([query.id], caller)).items()
    ended = [cluster.states[state] for state in (State.DONE, State.FAILED)]
    if len(named) < cluster.size:
        ended = [procs & named for procs in ended]
    total, procs, turns = sum(map(len, ended)), list[int](), Turns()
    await turns.finish(sample([*chain(*(one.bounds for one in ended))], total, procs))
    seconds, memory, limits, sizes = (list[float]() for _ in range(4))
    for at in range(0, len(procs), _PER_QUERY):
        runs = await catalog.look(
            partial(reports.last_runs, cluster.id, procs[at : at + _PER_QUERY])
        )
        turns = Turns()
        for proc, result in runs:
            spec = cluster.spec(proc)
            seconds.append(result.wall_ms / 1000)
            memory += filter(None, [result.peak_kib / 1024])  # 0: it was not measured.
            limits += filter(None, [spec.time_limit_s])
            sizes += filter(None, [spec.requests.get("memory")])
            await turns.pause_if_due()
    return Histograms(total, len(seconds), histogram(seconds, limits), histogram(memory, sizes))
