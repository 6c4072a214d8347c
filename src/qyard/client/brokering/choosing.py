"""Which pool gets a submission. The same figures and key give the same choice, anywhere."""

import hashlib
import math
from collections.abc import Mapping
from typing import TypeVar

from qyard.model.appraisals import Appraisal

_Pool = TypeVar("_Pool")


def choose(appraisals: Mapping[_Pool, Appraisal], count: int, key: str) -> _Pool | None:
    """By Rank, and among equals by a lot that the key draws. Keys differ, so clients spread."""
    able = {pool: one for pool, one in appraisals.items() if not one.refusal}
    if not able:
        return None
    best = max(_standing(one, count) for one in able.values())
    level = {pool: one for pool, one in able.items() if _standing(one, count) == best}
    # Of exponential waits, each is the shortest with a chance in proportion to its rate.
    return min(level, key=lambda pool: _wait(key, level[pool]) / _weight(level[pool], count))


def _standing(appraisal: Appraisal, count: int) -> tuple[bool, float, bool]:
    return appraisal.slots > 0, appraisal.rank, appraisal.free >= count


def _weight(appraisal: Appraisal, count: int) -> float:
    """Its room; or without enough, the inverse of the rounds until the last job would start."""
    if appraisal.free >= count:
        return appraisal.free
    ahead = 0 if appraisal.free else appraisal.waiting  # They would have taken what is free.
    return max(1, appraisal.slots) / (ahead + count - appraisal.free)


def _wait(key: str, appraisal: Appraisal) -> float:
    digest = hashlib.sha256(f"{appraisal.identity} {key}".encode(errors="replace")).digest()
    return -math.log((int.from_bytes(digest[:6]) + 1) / (2**48 + 1))
