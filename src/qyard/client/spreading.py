"""A script that leaves the number of its nodes open gets the fewest that can hold its tasks."""

from typing import TYPE_CHECKING

from qyard.client.connection import Json
from qyard.client.submission import Warn
from qyard.formats.scripts.jobs import MOST_NODES_ATTRIBUTE

if TYPE_CHECKING:
    from qyard.client.queue import Queue


def fitted(job: Json, queue: "Queue", warn: Warn) -> Json:
    """By CPUs alone. It stays as it is if the pool could not hold it in any way."""
    most, condition = job["attrs"].get(MOST_NODES_ATTRIBUTE), job["requirements"]
    if not (isinstance(most, str) and most.isdecimal() and isinstance(condition, str)):
        return job
    parallel = job.get("parallel") or {"members": 1, "placement": "spread"}
    tasks, requests = job["script"]["tasks"], job["requests"]
    sizes = [node.get("Cpus", 0) for node in queue.nodes(condition.replace("TARGET.", ""))]
    at_first = -(-tasks // parallel["members"])
    scaled = ["cpus", *["memory"] * ("SLURM_MEM_PER_CPU" in job["script"]["variables"])]
    for members in range(parallel["members"], min(int(most), len(sizes)) + 1):
        each = {n: requests[n] // at_first * -(-tasks // members) for n in requests.keys() & scaled}
        if sum(size >= each["cpus"] for size in sizes) < members:
            continue
        if members == parallel["members"]:
            break
        warn(f"too few nodes have {requests['cpus']:,} CPUs, so its tasks get {members:,} nodes")
        return job | {"requests": requests | each, "parallel": parallel | {"members": members}}
    return job
