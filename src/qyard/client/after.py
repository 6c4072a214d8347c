"""From `--after 12:each:any`, or batches and jobs, to a submission's dependencies."""

import re
from collections.abc import Iterable
from typing import Protocol

from qyard.client.connection import Json
from qyard.model.errors import InputError, suggestion

_CONDITIONS = ("success", "failure", "any", "start")
_FORM = "write ID, ID:failure, ID:any or ID:start, and add :each to go item by item"


class _HasId(Protocol):
    @property
    def id(self) -> int | str: ...


After = int | str | _HasId | Iterable[int | str | _HasId]


def dependencies(after: After) -> list[Json]:
    return [_dependency(text.strip()) for one in as_texts(after) for text in one.split(",")]


def as_texts(after: After, preferred: str = "id") -> list[str]:
    given = after if isinstance(after, Iterable) and not isinstance(after, str) else [after]
    return [str(getattr(one, preferred, getattr(one, "id", one))) for one in given]


def _dependency(text: str) -> Json:
    job, *words = text.lower().split(":")
    conditions = [word for word in words if word != "each"]
    if not re.fullmatch(r"(last|[0-9]{1,15})(\.[0-9]{1,15})?", job) or conditions[1:]:
        raise InputError(f"{text[:100]!r} is not a dependency", fix=_FORM, where="--after")
    if (on := conditions[0] if conditions else "success") not in _CONDITIONS:
        fix = suggestion(on, (*_CONDITIONS, "each")) or _FORM
        raise InputError(f"{on[:100]!r} is not a condition", fix=fix, where="--after")
    return {"job": job, "on": on, "each": "each" in words}
