"""Jobs by the numbers that Slurm would give them."""

from bisect import bisect_left

from qyard.client.connection import Json
from qyard.client.queue import Queue
from qyard.formats.scripts.jobs import KIND_ATTRIBUTE
from qyard.model.errors import RefusedError
from qyard.model.task_numbers import from_task_number


def find_job(queue: Queue, slurm_id: str) -> str:
    """Our id for 12, 12_3, or the number of a job of an array."""
    cluster, _, index = slurm_id.partition("_")
    if not index:
        found = from_task_number(int(cluster))
        return f"{found[0]}.{found[1]}" if found else cluster
    first, wanted = next(queue.jobs([f"{cluster}.0"])), int(index)

    def index_at(proc: int) -> int:
        return index_of(next(queue.jobs([f"{cluster}.{proc}"]))) or 0

    # A script's indexes rise, and most have no gaps.
    procs = range(sum(queue.counts([cluster]).values()))
    proc = wanted - (index_of(first) or 0)
    if proc in procs and index_at(proc) == wanted:
        return f"{cluster}.{proc}"
    if KIND_ATTRIBUTE not in first:
        if ad := next(queue.jobs([cluster], where=f'Item is "{wanted}"'), None):
            return f"{cluster}.{ad['ProcId']}"
    elif (proc := bisect_left(procs, wanted, key=index_at)) in procs and index_at(proc) == wanted:
        return f"{cluster}.{proc}"
    raise RefusedError(f"there is no job {slurm_id}")


def index_of(ad: Json) -> int | None:
    """A job's index in its array. Jobs that no script made go by their place if they must."""
    item = ad.get("Item", "")
    if item.isascii() and item.isdigit() and len(item) < 19:
        return int(item)
    return int(ad["ProcId"]) if "Item" in ad or ad["ProcId"] else None
