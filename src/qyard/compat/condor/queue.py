"""The jobs that HTCondor's commands name, and which of them it would have in its queue."""

import re
from collections import deque
from collections.abc import Iterator, Sequence

from qyard.client.connection import Json
from qyard.client.queue import LIVE_STATES, Queue, job_id
from qyard.model.errors import InputError, RefusedError

ENDED_STATES = ("done", "failed", "cancelled")
RUNNING, REMOVED = 2, 3  # Values of JobStatus.


def is_id(word: str) -> bool:
    if word[:1].isdigit() and not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{0,15})?", word):
        raise InputError(f"{word!r} is not a job id", fix="write 12 or 12.3")
    return word[:1].isdigit()


def owned_by(user: str) -> str:
    from qyard.classad import unparse

    return f"Owner == {unparse(user)}"


def all_of(conditions: Sequence[str]) -> str | None:
    return " && ".join(f"({condition})" for condition in conditions) or None


def known(queue: Queue, ids: Sequence[str]) -> list[str]:
    """To HTCondor's commands, a job that does not exist is like one that has left the queue."""
    ids = [one.removesuffix(".") for one in ids]
    try:
        queue.progress(ids)
    except RefusedError as error:
        if not error.cause.startswith("there is no job"):
            raise
        half = len(ids) // 2
        return known(queue, ids[:half]) + known(queue, ids[half:]) if half else []
    return ids


class Choice:
    """Ids and owners add up, and the conditions narrow that down."""

    def __init__(
        self, queue: Queue, names: Sequence[str], conditions: Sequence[str], *, own: bool
    ) -> None:
        self._queue, ids = queue, [name for name in names if is_id(name)]
        owners = [name for name in names if not is_id(name)] or [queue.owner()] * (own > bool(ids))
        self._ids = known(queue, ids) if ids else []
        self._is_empty = bool(ids and not self._ids and not owners)
        if owners:
            either = [*map(owned_by, owners), *map(_having_id, self._ids)]
            self._ids, conditions = [], [" || ".join(either), *conditions]
        self._conditions = conditions

    def ads(self, states: Sequence[str], *more: str) -> Iterator[Json]:
        if not self._is_empty:
            yield from self._queue.jobs(self._ids, states, all_of([*self._conditions, *more]))

    def newest_ended(self, limit: int | None) -> Iterator[Json]:
        """Backwards, a submission at a time, so that a limit spares the older ones."""
        if self._ids or self._is_empty or limit is None:
            yield from reversed(deque(self.ads(ENDED_STATES), limit))
            return
        for summary in reversed([*self._queue.submissions(ENDED_STATES)]):
            ids = [str(summary["ClusterId"])]
            found = deque(self._queue.jobs(ids, ENDED_STATES, all_of(self._conditions)), limit)
            yield from reversed(found)
            if not (limit := limit - len(found)):
                return

    def in_the_queue(self) -> Iterator[Json]:
        """The live ones, those whose files are on their way, and named ones that asked to stay."""
        shown = set()
        for ad in self.ads(LIVE_STATES):
            shown.add(job_id(ad))
            yield ad
        coming = self._queue.connection.call("deliveries", {"only_count": True})["jobs"]
        if self._ids or self._is_empty:
            named = {".".join(str(int(number)) for number in one.split(".")) for one in self._ids}
            coming = [one for one in coming if {one, one.partition(".")[0]} & named]
        if coming := [one for one in coming if one not in shown]:
            for ad in self._queue.jobs(coming, ENDED_STATES, all_of(self._conditions)):
                shown.add(job_id(ad))
                is_removed = ad["JobStatus"] == REMOVED
                yield ad if is_removed else ad | {"JobStatus": RUNNING, "TransferringOutput": True}
        if self._ids:
            staying = self.ads(("done", "failed"), "LeaveJobInQueue")
            yield from (ad for ad in staying if job_id(ad) not in shown)


def _having_id(text: str) -> str:
    names = ("ClusterId", "ProcId")
    return " && ".join(
        f"{name} == {int(n)}" for name, n in zip(names, text.split("."), strict=False)
    )
