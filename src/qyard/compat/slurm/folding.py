"""Several pending jobs of an array as one line, and the pool's folded ads as single jobs."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from qyard.client.connection import Json
from qyard.client.slurm_ids import index_of
from qyard.compat.slurm import ads


def folded(found: Iterable[Json]) -> Iterator[Json]:
    """With the pending jobs of an array as one, if they wait for the same reason."""
    for _, jobs in groupby(found, lambda ad: ad["ClusterId"]):
        pending: dict[str, tuple[Json, list[range]]] = {}
        for ad in jobs:
            if ads.state(ad) == "PENDING" and (indexes := _indexes(ad)):
                pending.setdefault(ads.reason(ad), (ad, []))[1].extend(indexes)
            else:
                yield ad
        for ad, indexes in pending.values():
            yield ad | {"Folded": _written(indexes)} if sum(map(len, indexes)) > 1 else ad


def unfolded(found: Iterable[Json]) -> Iterator[Json]:
    for ad in found:
        if "Alike" not in ad:
            yield ad
        for first, *bounds in ad.get("Alike", ()):
            is_array = ad.get("Item", "").isdigit()
            for proc, index in enumerate(range(*bounds), first):
                yield ad | {"ProcId": proc} | ({"Item": str(index)} if is_array else {})


def _indexes(ad: Json) -> list[range]:
    if "Alike" in ad:
        return [range(*bounds) for _, *bounds in ad["Alike"]]
    return [] if (index := index_of(ad)) is None else [range(index, index + 1)]


def _written(indexes: list[range]) -> str:
    runs: list[range] = []
    for run in sorted(indexes, key=lambda run: run.start):
        step = run.step if len(run) > 1 else 1
        if runs and runs[-1].step == step and runs[-1][-1] + step == run.start:
            runs[-1] = range(runs[-1].start, run[-1] + 1, step)
        else:
            runs.append(range(run.start, run[-1] + 1, step))
    return ",".join(
        f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) + f":{run.step}" * (run.step > 1)
        for run in runs
    )
