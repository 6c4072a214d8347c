"""When a node will have room for a job, and what can run there meanwhile without delaying it."""

from collections.abc import Callable
from math import inf

from qyard.model.resources import (
    GPU_PREFIX,
    GPU_REQUESTS,
    Amounts,
    give_back,
    gpus_in,
    times_it_fits,
)
from qyard.scheduling.node_view import NodeView, OpenAttempt

SHORTEST_GUESS_MS = 1_000


def latest_end_ms(opened: OpenAttempt) -> float:
    limit_s = opened.lane.template.job.time_limit_s
    return inf if limit_s is None else opened.sent_ms + limit_s * 1000


def likely_wait_ms(node: NodeView, needs: Amounts, now_ms: int) -> float:
    def likely_end_ms(opened: OpenAttempt) -> float:
        age_ms = now_ms - opened.sent_ms
        left_ms = (opened.lane.cluster.pace.run_ms or 0) - age_ms
        # With nothing else to go by, a job runs for as long again as it has run.
        guess_ms = now_ms + (left_ms if left_ms > 0 else max(age_ms, SHORTEST_GUESS_MS))
        return min(guess_ms, latest_end_ms(opened))

    return max(0, room_at_ms(node, needs, likely_end_ms) - now_ms)


def room_at_ms(node: NodeView, needs: Amounts, end_ms: Callable[[OpenAttempt], float]) -> float:
    free, at_ms = dict(node.free), -inf
    for opened in sorted(node.occupants(), key=end_ms):
        if times_it_fits(needs, free):
            break
        give_back(free, opened.claim)
        at_ms = end_ms(opened)
    return at_ms


def ends_in_time(node: NodeView, awaited: Amounts, limit_s: float | None, now_ms: int) -> bool:
    """Whether a job with this limit ends before the limits of the running ones make room."""
    if limit_s is None:
        return False
    return now_ms + limit_s * 1000 <= room_at_ms(node, awaited, latest_end_ms) < inf


def surplus(node: NodeView, awaited: Amounts, needs: Amounts) -> int:
    """How many jobs fit in what the awaited one will not need."""
    if _uses(awaited, GPU_REQUESTS[0]) and _uses(needs, GPU_REQUESTS[0]):
        free = (GPU_PREFIX + gpu for gpu, room in gpus_in(node.free).items() if room > 0)
        if any(gpu not in awaited and gpu not in needs for gpu in free):  # Either would take it.
            return 0
    # For each resource that is short, one of its holders must end, and frees the rest of its claim.
    short = [name for name, n in awaited.items() if n and not times_it_fits({name: n}, node.free)]
    claims = [opened.claim for opened in node.occupants()]
    holders = [[claim for claim in claims if _uses(claim, name)] for name in short]
    spare = dict(node.free)
    for name in awaited.keys() & needs.keys():
        freed = (min((claim.get(name, 0) for claim in some), default=0) for some in holders)
        spare[name] = spare.get(name, 0) - max(0, awaited[name] - max(freed, default=0))
    return times_it_fits(needs, spare)


def _uses(amounts: Amounts, name: str) -> bool:
    if name not in GPU_REQUESTS:
        return bool(amounts.get(name))
    return any(
        n and (key in GPU_REQUESTS or key.startswith(GPU_PREFIX)) for key, n in amounts.items()
    )
