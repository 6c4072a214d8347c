"""What only a script's pool can settle: its wishes, the number of its nodes, and its parents."""

from qyard.client.connection import Json
from qyard.client.queue import Queue
from qyard.client.slurm_ids import find_job
from qyard.client.submission import Warn
from qyard.formats.scripts import placing
from qyard.formats.scripts.jobs import MOST_NODES_ATTRIBUTE

_WISHES = {"Partition": "partition", "Queue": "queue", "Features": "feature", "GpuType": "GPU type"}


def settle(body: Json, queue: Queue, warn: Warn) -> Json:
    (part,) = body["parts"]
    job = part["job"]
    for attribute, noun in _WISHES.items():
        if not isinstance(text := job["requirements"], str):
            break
        if (lenience := placing.leniently(attribute)) not in text:
            continue
        if queue.nodes(f"{attribute} isnt undefined"):
            job = job | {"requirements": text.replace(lenience, "", 1)}
        else:
            wished = f"the {noun} {job['attrs'][attribute]} is ignored"
            warn(f"{wished}, since no node of this pool has the attribute {attribute}")
    job = _spread(job, queue, warn)
    after = [
        one | {"job": job_id}
        for one in body["after"]
        for job_id in _awaited(queue, one["job"], job["name"])
    ]
    return body | {"parts": [part | {"job": job}], "after": after}


def _awaited(queue: Queue, written: str, name: str) -> list[str]:
    if written == "singleton":
        wanted, live = (queue.owner(), name), queue.submissions()
        return [str(s["ClusterId"]) for s in live if (s["Owner"], s["JobBatchName"]) == wanted]
    return [find_job(queue, written) if written.replace("_", "").isdigit() else written]


def _spread(job: Json, queue: Queue, warn: Warn) -> Json:
    """Where their number is open: the fewest nodes whose CPUs can hold its tasks, if any can."""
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
