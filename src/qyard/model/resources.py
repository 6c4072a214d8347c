"""Counting what jobs ask for against what a node has.

A job asks for whole GPUs or for a share of one. A node has each of its GPUs as a resource of its
own, and an attempt's *claim* names the ones that it was given. Among requests, a particular GPU
with the amount 0 is one that would not do.
"""

import math
from collections.abc import Mapping

from qyard.model.errors import InputError
from qyard.model.limits import MAX_REQUEST

Amounts = Mapping[str, int]

GPUS, GPU_SHARE = "gpus", "milligpus"
GPU_REQUESTS = (GPUS, GPU_SHARE)
GPU_PREFIX = "gpu:"  # Then its UUID. The amount is WHOLE_GPU, or 0 while it cannot be used.
WHOLE_GPU = 1_000
LOCAL_JOBS = "localjobs"  # What a job of the local universe takes in place of a slot.

_SPELLING = {"cpus": "Cpus", "memory": "Memory", "disk": "Disk", GPUS: "GPUs", GPU_SHARE: "GPUs"}
_SPELLING[LOCAL_JOBS] = "LocalJobs"


def attribute_name(resource: str) -> str:
    """The resource's name in a node's ad; a job's has "Request" in front."""
    return _SPELLING.get(resource) or resource.capitalize()


def request_attribute(resource: str) -> str:
    return f"Request{attribute_name(resource)}"


def as_request(resource: str, value: object) -> dict[str, int] | None:
    """An expression's value, rounded up. None if it is no amount."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    if not 0 <= value <= MAX_REQUEST:
        return None
    if resource == GPUS:
        return gpu_request(value if value < 1 else math.ceil(value))
    return {resource: max(math.ceil(value), int(resource == "cpus"))}


def as_attributes(amounts: Amounts) -> dict[str, float]:
    """Requests, claims or a node's resources as ads show them, with all GPUs as one number."""
    shown: dict[str, float] = {}
    thousandths = []
    for name, amount in amounts.items():
        if is_gpu(name):
            thousandths.append(amount * WHOLE_GPU if name == GPUS else amount)
        else:
            shown[attribute_name(name)] = amount
    if thousandths:
        whole, rest = divmod(total := sum(thousandths), WHOLE_GPU)
        shown["GPUs"] = total / WHOLE_GPU if rest else whole
    return shown


def gpu_request(count: float) -> dict[str, int]:
    """A number of GPUs, or a fraction of one, as a request."""
    if 0 < count < 1:
        return {GPU_SHARE: min(max(1, int(count * WHOLE_GPU + 1e-6)), WHOLE_GPU - 1)}
    if not 0 <= count < 1 << 50 or count % 1:
        fix = "ask for whole GPUs, or for a share of one, such as 0.25"
        raise InputError(f"a job cannot have {count:g} GPUs", fix=fix)
    return {GPUS: int(count)}


def is_gpu(name: str) -> bool:
    return name in GPU_REQUESTS or name.startswith(GPU_PREFIX)


def gpus_in(amounts: Amounts) -> dict[str, int]:
    """The amounts of single GPUs, by UUID."""
    named = ((name.removeprefix(GPU_PREFIX), name) for name in amounts)
    return {gpu: amounts[name] for gpu, name in named if gpu != name}


def times_it_fits(requests: Amounts, free: Amounts) -> int:
    """How many such jobs fit. One that asks for nothing, as no true job does, never fits."""
    least = None
    for name, amount in requests.items():
        if amount:
            if name in GPU_REQUESTS:
                times = _times_on_gpus(name, requests, free)
            else:
                times = free.get(name, 0) // amount
            if least is None or times < least:
                least = times
    return least if least and least > 0 else 0


def _rooms(requests: Amounts, free: Amounts) -> dict[str, int]:
    return {gpu: room for gpu, room in gpus_in(free).items() if GPU_PREFIX + gpu not in requests}


def _times_on_gpus(name: str, requests: Amounts, free: Amounts) -> int:
    amount, rooms = requests[name], _rooms(requests, free).values()
    if name == GPUS:
        return sum(room == WHOLE_GPU for room in rooms) // amount
    return sum(max(0, room) // amount for room in rooms)


def claim(requests: dict[str, int], free: Amounts) -> dict[str, int]:
    """The requests, which must fit, with particular GPUs in place of a number of them."""
    if GPUS not in requests and GPU_SHARE not in requests:
        return requests
    share = requests.get(GPU_SHARE) or WHOLE_GPU
    count = requests.get(GPUS) or int(share < WHOLE_GPU)
    rooms = _rooms(requests, free)
    # The fullest first, which leaves whole ones for the jobs that need them.
    chosen = sorted((gpu for gpu in rooms if rooms[gpu] >= share), key=rooms.__getitem__)[:count]
    others = {name: amount for name, amount in requests.items() if not is_gpu(name)}
    return others | {GPU_PREFIX + gpu: share for gpu in chosen}


def take(free: dict[str, int], requests: Amounts) -> None:
    for name, amount in requests.items():
        free[name] = free.get(name, 0) - amount


def give_back(free: dict[str, int], requests: Amounts) -> None:
    for name, amount in requests.items():
        free[name] += amount


def resize(free: dict[str, int], old_total: Amounts, new_total: Amounts) -> None:
    """Keeps what is in use while the node grows or shrinks, so `free` may go below zero."""
    for name in {**new_total, **old_total}:
        free[name] = free.get(name, 0) + new_total.get(name, 0) - old_total.get(name, 0)
