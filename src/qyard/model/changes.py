"""What `qs edit`, `qs retry` and `qm boost` change about jobs after they were submitted."""

from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from qyard.model.resources import GPU_REQUESTS, GPU_SHARE, GPUS
from qyard.model.spec import JobSpec

_T = TypeVar("_T")
_REPLACED = ("requirements", "rank", "priority", "retries", "name", "preemptible", "exclusive")


class Changes(Struct, frozen=True, omit_defaults=True):
    """None leaves a setting as it is."""

    requests: dict[str, int] = {}
    time_limit_s: float | None = None  # 0 takes the limit away.
    attrs: dict[str, str] = {}
    requirements: str | None = None
    rank: str | None = None
    priority: int | None = None
    retries: int | None = None
    name: str | None = None
    preemptible: bool | None = None
    exclusive: bool | None = None
    boosted: bool | None = None


def with_changes(job: JobSpec, changes: Changes | None) -> JobSpec:
    if changes is None:
        return job
    limit_s = job.time_limit_s if changes.time_limit_s is None else changes.time_limit_s or None
    if job.formulas:
        fixed = (GPUS if name == GPU_SHARE else name for name in changes.requests)
        job = replace(job, formulas=_without(job.formulas, tuple(fixed)))
    return replace(job, time_limit_s=limit_s, **_applied(job, changes, _REPLACED))


def merge(old: Changes | None, new: Changes) -> Changes:
    if old is None:
        return new
    return replace(old, **_applied(old, new, (*_REPLACED, "time_limit_s", "boosted")))


def _applied(old: JobSpec | Changes, new: Changes, names: tuple[str, ...]) -> dict[str, Any]:
    given = {name: value for name in names if (value := getattr(new, name)) is not None}
    outdated = GPU_REQUESTS if new.requests.keys() & GPU_REQUESTS else ()
    requests = _without(old.requests, outdated) | new.requests
    attrs = _without(old.attrs, tuple(map(str.lower, new.attrs))) | new.attrs
    return given | {"requests": requests, "attrs": attrs}


def _without(table: Mapping[str, _T], names: tuple[str, ...]) -> dict[str, _T]:
    dropped = set(names)
    return {name: value for name, value in table.items() if name.lower() not in dropped}
