"""Smaller requests, for jobs that have asked for far more than any of them used."""

import math
from typing import NamedTuple

from msgspec import Struct

FAR = 4  # Times the most that any run used.
MEMORY_MARGIN, TIME_MARGIN = 1.25, 2
LEAST_MEMORY_MIB, TIME_STEP_S = 128, 600
CPU_NOISE = 0.1


class Appetite(NamedTuple):
    """Jobs of one user, name and request, and the most that any run of theirs has used."""

    user: str
    name: str
    cpus: int
    memory_mib: int
    time_s: int
    succeeded: int
    peak_kib: int
    longest_ms: int
    millicpus: int
    ran_out: int  # Of memory, in which case the peak says too little.
    cluster: int


class Excess(Struct, frozen=True):
    """In CPUs, MiB or seconds."""

    requested: int
    used: float
    suggested: int


class Suggestion(Struct, frozen=True):
    user: str
    name: str
    cluster: int  # The latest such submission.
    runs: int
    cpus: Excess | None
    memory: Excess | None
    time: Excess | None


def suggest(kind: Appetite) -> Suggestion | None:
    if not kind.succeeded:  # They may all have failed before they got going.
        return None
    busy, peak, longest = kind.millicpus / 1000, kind.peak_kib / 1024, kind.longest_ms / 1000
    cpus = max(1, math.ceil(busy - CPU_NOISE))
    memory = 1 << (max(LEAST_MEMORY_MIB, math.ceil(peak * MEMORY_MARGIN)) - 1).bit_length()
    time_s = max(1, math.ceil(longest * TIME_MARGIN / TIME_STEP_S)) * TIME_STEP_S
    excesses = (
        _excess(kind.cpus, busy, cpus) if cpus * FAR <= kind.cpus else None,
        _excess(kind.memory_mib, peak, memory) if peak and not kind.ran_out else None,
        _excess(kind.time_s, longest, time_s),
    )
    if not any(excesses):
        return None
    return Suggestion(kind.user, kind.name, kind.cluster, kind.succeeded, *excesses)


def weight(kind: Appetite) -> int:
    """Roughly how much room they have kept from others."""
    return kind.succeeded * max(1_000, kind.longest_ms) * max(kind.cpus * 2_048, kind.memory_mib)


def _excess(requested: int, used: float, suggested: int) -> Excess | None:
    is_worth_it = used * FAR <= requested and suggested * 2 <= requested
    return Excess(requested, round(used, 3), suggested) if is_worth_it else None
