"""How many pilots the waiting work needs from each of a user's sources. A core: no I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qyard.model.resources import GPU_SHARE, GPUS, WHOLE_GPU, Amounts, is_gpu
from qyard.scheduling.matcher import without


class Seat(NamedTuple):
    """What one job takes of a source's pilot."""

    takes: Amounts
    is_certain: bool = True  # Otherwise only a pilot that has joined can tell whether it fits.

    def on_node(self, of_pool: dict[str, int]) -> "Seat":
        return self._replace(takes=without(dict(self.takes), of_pool))


class Want(NamedTuple):
    """Jobs that are alike, and that nothing but the lack of a node keeps waiting."""

    jobs: int  # Of a parallel job, each member counts.
    seats: Mapping[str, Seat]  # By source.
    most_each: int = 0  # On one pilot, where members must be spread.


class Supply(NamedTuple):
    id: str
    size: Amounts
    coming: int  # Submitted, and yet to join.
    prompt: int  # Of those, the ones that other sources wait for.
    room: int


class Share(NamedTuple):
    useful: int
    more: int


def plan(wants: Sequence[Want], supplies: Sequence[Supply]) -> dict[str, Share]:
    """A pilot keeps its place in a slow queue, but then stops no other source from trying."""
    whole = [want.jobs for want in wants]
    shares, promised = {}, {one.id: one.prompt for one in supplies}
    for supply in sorted(supplies, key=_has_gpus):
        own = [_seat(want, supply, supplies) for want in wants]
        left = whole.copy()
        useful = _fill(supply, own, wants, left, supply.coming)
        for other in supplies:
            if other is not supply:
                seats = [_seat(want, other, supplies) for want in wants]
                _fill(other, seats, wants, left, promised[other.id])
        certain = [seat if seat and seat.is_certain else None for seat in own]
        more = _fill(supply, certain, wants, left, supply.room)
        if not (more or supply.coming):  # One goes ahead, to see.
            more = _fill(supply, own, wants, left, min(1, supply.room))
        promised[supply.id] += more
        shares[supply.id] = Share(useful, more)
    return shares


def _has_gpus(supply: Supply) -> bool:
    return any(map(is_gpu, supply.size))


def _seat(want: Want, supply: Supply, supplies: Sequence[Supply]) -> Seat | None:
    """GPUs are not called for by jobs that a source without any is sure to suit."""
    if _has_gpus(supply):
        plain = (want.seats.get(other.id) for other in supplies if not _has_gpus(other))
        if any(seat and seat.is_certain for seat in plain):
            return None
    return want.seats.get(supply.id)


def _fill(
    supply: Supply, seats: Sequence[Seat | None], wants: Sequence[Want], left: list[int], most: int
) -> int:
    """Packs what is left into pilots, the largest jobs first, and returns how many it took."""
    size, used = _pooled(supply.size), 0
    takes = {n: _pooled(seat.takes) for n, seat in enumerate(seats) if seat and most}
    order = sorted(takes, key=lambda n: _times(takes[n], size))
    while used < most and (order := [n for n in order if left[n]]):
        free, load = size.copy(), {}
        for n in order:
            if count := min(left[n], _times(takes[n], free), wants[n].most_each or left[n]):
                load[n] = count
                free |= {name: free[name] - count * each for name, each in takes[n].items()}
                if not free["cpus"]:
                    break
        if not load:
            break
        alike = min(most - used, *(left[n] // count for n, count in load.items()))
        used += alike
        for n, count in load.items():
            left[n] -= alike * count
    return used


def _pooled(amounts: Amounts) -> dict[str, int]:
    """With all GPUs as one amount."""
    pooled = {name: amount for name, amount in amounts.items() if amount and not is_gpu(name)}
    gpus = (n * WHOLE_GPU if name == GPUS else n for name, n in amounts.items() if is_gpu(name))
    return pooled | ({GPU_SHARE: share} if (share := sum(gpus)) else {})


def _times(takes: Amounts, free: Amounts) -> int:
    return min((free.get(name, 0) // each for name, each in takes.items()), default=0)
