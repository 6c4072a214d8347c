"""Submissions and jobs, as Python programs see them."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

from qyard.client import submission
from qyard.client.job_output import job_output
from qyard.client.queue import Queue, has_succeeded, job_id
from qyard.model.errors import RefusedError


def warn(text: str) -> None:
    """Blames the first caller outside qyard."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("qyard."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)


class Job:
    """A job as it was when it was fetched. `ad` holds everything, as `qs jobs --json` does."""

    def __init__(self, queue: Queue, ad: Mapping[str, Any]) -> None:
        self._queue = queue
        self.ad = ad
        self.id: str = job_id(dict(ad))
        self.state: str = ad["JobState"]
        self.item: str | None = ad.get("Item")
        self.exit_code: int | None = ad.get("ExitCode")
        self.failure_cause: str | None = ad.get("FailureCause")

    def stdout(self) -> bytes:
        return b"".join(job_output(self._queue, self.id, stderr=False, follow=False))

    def stderr(self) -> bytes:
        return b"".join(job_output(self._queue, self.id, stderr=True, follow=False))

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.state}>"


class Batch:
    """The jobs of one submission. The actions return how many jobs they changed."""

    def __init__(self, queue: Queue, cluster: int, count: int) -> None:
        self._queue, self._count, self._ids = queue, count, [str(cluster)]
        self.id = cluster

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Batch {self.id} of {self._count} jobs>"

    def counts(self) -> dict[str, int]:
        """The number of jobs in each state."""
        return self._queue.counts(self._ids)

    def jobs(self) -> list[Job]:
        return [Job(self._queue, ad) for ad in self._queue.jobs(self._ids)]

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until all have ended, and says whether all succeeded. Raises `TimeoutError`."""
        *_, last = self._queue.watch(self._ids, timeout_s=timeout)
        return has_succeeded(last)

    def as_completed(self, timeout: float | None = None) -> Iterator[Job]:
        """Each job once, when it has ended. Raises `TimeoutError`."""
        return (
            Job(self._queue, ad) for ad in self._queue.as_completed(self.id, len(self), timeout)
        )

    def cancel(self) -> int:
        return self._queue.act("cancel", self._ids)

    def hold(self) -> int:
        return self._queue.act("hold", self._ids)

    def release(self) -> int:
        return self._queue.act("release", self._ids)

    def suspend(self) -> int:
        return self._queue.act("suspend", self._ids)

    def resume(self) -> int:
        return self._queue.act("resume", self._ids)

    def edit(
        self, attrs: Mapping[str, object] | None = None, **needs: Unpack[submission.Needs]
    ) -> int:
        """Sets attributes to ClassAd expressions, and requests as `submit` takes them."""
        submission.refuse_unknown(needs, submission.Needs.__optional_keys__)
        from qyard.formats.condor.editing import as_attributes

        texts = as_attributes({name: str(value) for name, value in (attrs or {}).items()}, warn)
        return int(
            self._queue.edit(self._ids, None, submission.changes(needs, warn), texts)["count"]
        )

    def fetch(self, to: submission.Word | None = None) -> int:
        """Brings outputs, as `qs fetch` does. Returns how many jobs had any."""
        problems = [
            problem
            for _, problem in self._queue.fetch(self._ids, None if to is None else os.fspath(to))
        ]
        if problem := next(filter(None, problems), None):
            raise RefusedError(problem)
        return len(problems)

    def why(self) -> list[dict[str, Any]]:
        """What `qs why --json` prints."""
        return self._queue.why(self._ids)

    def retry(self, **needs: Unpack[submission.Needs]) -> int:
        """Runs the failed jobs again, with new requests if any are given."""
        submission.refuse_unknown(needs, submission.Needs.__optional_keys__)
        return self._queue.act("retry", self._ids, changes=submission.changes(needs, warn))
