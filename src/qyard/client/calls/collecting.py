"""The thread that turns jobs that have ended into futures that are done."""

import pickle
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from qyard.client.calls.callee import Outcome
from qyard.client.calls.shipment import Shipment
from qyard.client.connection import Json
from qyard.client.job_output import kept_output
from qyard.client.queue import Queue, job_id
from qyard.model.errors import JobError, QyardError
from qyard.model.ranges import RangeSet

POLL_S = 0.2  # The longest that a new call goes unwatched.


class RemoteTracebackError(Exception):
    """The `__cause__` of an exception that a call has raised."""


class Call(Future[Any]):
    """It stays pending while its job runs, so that it can be cancelled then too."""

    def __init__(self, queue: Queue, job: str, *, is_chunk: bool) -> None:
        super().__init__()
        self.job_id, self.is_chunk, self._queue = job, is_chunk, queue
        self._dropping = threading.Lock()

    @property
    def id(self) -> str:
        """As `after=` reads it."""
        return self.job_id

    def cancel(self) -> bool:
        if self.done():
            return self.cancelled()
        self._queue.act("cancel", [self.job_id])
        return self.drop()

    def running(self) -> bool:
        return not self.done() and self._queue.counts([self.job_id])["running"] > 0

    def drop(self) -> bool:
        """Cancels it here alone."""
        if (is_cancelled := super().cancel()) and self._dropping.acquire(blocking=False):
            self.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.
        return is_cancelled


class _Flight:
    def __init__(self, shipment: Shipment, calls: list[Call]) -> None:
        self.shipment, self.calls = shipment, dict(enumerate(calls))
        self.awaited = RangeSet.span(0, len(calls))


class Collector:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._lock = queue, threading.Lock()
        self._flights: dict[int, _Flight] = {}
        self._thread: threading.Thread | None = None

    def follow(self, cluster: int, shipment: Shipment, calls: list[Call]) -> None:
        with self._lock:
            self._flights[cluster] = _Flight(shipment, calls)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="qyard-executor")
                self._thread.start()

    def cancel(self, clusters: list[int] | None = None) -> None:
        """All of them by default."""
        with self._lock:
            chosen = self._flights.keys() if clusters is None else self._flights.keys() & clusters
            ids = [*map(str, chosen)]
            calls = [call for number in chosen for call in self._flights[number].calls.values()]
        if ids:
            self._queue.act("cancel", ids)
        for call in calls:
            call.drop()

    def join(self) -> None:
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._flights:
                    self._thread = None
                    self._queue.connection.close()
                    return
                awaited = {number: [*one.awaited.spans()] for number, one in self._flights.items()}
            try:
                for ad in self._queue.harvest(awaited, POLL_S):
                    with suppress(SystemExit):  # Of a callback. The other calls still need us.
                        self._settle(ad)
            except QyardError as error:  # The pool is gone for good, or has shut us out.
                for number in awaited.keys() & self._flights.keys():
                    for proc in list(self._flights[number].calls):
                        with suppress(InvalidStateError):
                            self._take(number, proc).set_exception(error)

    def _settle(self, ad: Json) -> None:
        call, value, error = self._flights[ad["ClusterId"]].calls[ad["ProcId"]], None, None
        if ad["JobState"] == "cancelled":
            call.drop()
        elif not call.done():
            has_exited = "ExitCode" in ad
            told = kept_output(self._queue, job_id(ad), False, False) if has_exited else ()
            value, error = _read(b"".join(told), ad, call.is_chunk)
        self._take(ad["ClusterId"], ad["ProcId"])
        with suppress(InvalidStateError):  # It was cancelled.
            call.set_result(value) if error is None else call.set_exception(error)

    def _take(self, cluster: int, proc: int) -> Call:
        with self._lock:
            flight = self._flights[cluster]
            flight.awaited.remove(proc, proc + 1)
            if not flight.awaited:
                del self._flights[cluster]
                flight.shipment.discard()
            return flight.calls.pop(proc)


def _read(told: bytes, ad: Json, is_chunk: bool) -> tuple[Any, BaseException | None]:
    """A chunk's value is the values of its calls up to the first error, and that error."""
    try:
        outcomes = [Outcome(*fields) for fields in pickle.loads(told)]
    except Exception:
        return None, _job_error(ad)
    values, error = [], None
    for outcome in outcomes:
        try:
            if outcome.traceback:
                error = _raised(outcome, ad)
            else:
                values.append(pickle.loads(outcome.pickled))
        except BaseException as failure:
            error = failure
            break
    if is_chunk:
        return (values, error), None
    return values[0] if values else None, error


def _raised(outcome: Outcome, ad: Json) -> BaseException:
    error: BaseException
    try:
        error = pickle.loads(outcome.pickled)
    except Exception:
        last_line = outcome.traceback.splitlines()[-1]
        error = JobError(f"an exception cannot be brought here: {last_line}", job_id(ad), "exit")
    where = f"job {job_id(ad)} on {ad['LastRemoteHost']}"
    error.__cause__ = RemoteTracebackError(f"{where}\n{outcome.traceback.rstrip()}")
    return error


def _job_error(ad: Json) -> JobError:
    job, cause = job_id(ad), ad.get("FailureCause", "exit")
    message = ad.get("FailureMessage", "exited before its function had returned")
    fix = f"see qs logs {job} --stderr" if cause in ("exit", "signal") else f"see qs why {job}"
    return JobError(f"job {job} failed: {message}", job, cause, fix=fix)
