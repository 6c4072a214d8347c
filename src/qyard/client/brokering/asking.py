"""Asking several pools side by side. One that is slow is left behind."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import msgspec

from qyard.client import sandboxing
from qyard.client.brokering.candidates import Candidate, is_this_hosts
from qyard.client.connection import Connection, Json
from qyard.client.endpoints import LocalEndpoint, find_endpoint
from qyard.client.parts import count_jobs
from qyard.model.appraisals import MAX_SAMPLES, Appraisal
from qyard.model.errors import InputError, QyardError, UnreachableError
from qyard.model.units import parse_seconds

WAIT_VARIABLE = "QYARD_BROKER_WAIT"
WAIT_S = 2
LONG_WAIT_FACTOR = 5  # While the answers so far are not enough to go on with.
_MATCHED = ("requirements", "rank", "attrs")
_TRAITS = (*_MATCHED, "requests", "formulas", "references", "exclusive", "parallel", "universe")

Answers = dict[Candidate, Appraisal | QyardError]


def ask_all(
    candidates: Sequence[Candidate],
    submission: Json | None = None,
    key: str = "",
    is_enough: Callable[[Answers], bool] = lambda answers: True,
) -> Answers:
    """Each one's appraisal of the submission, or else of itself; or what went wrong."""
    wait_s, arrivals = _wait_s(), queue.SimpleQueue[tuple[Candidate, Appraisal | QyardError]]()
    inquiry = {"key": key} | (_about(submission) if submission else {})
    answers: Answers = {}
    for one in sorted(candidates, key=lambda one: one.place == "personal"):
        try:
            (endpoint := find_endpoint(one.place)).prepare(
                first_use=True
            )  # A start is not cut off.
        except QyardError as error:
            answers[one] = error
            continue
        connection = Connection(endpoint, first_patience_s=0)
        words = (one, connection, inquiry, arrivals)
        threading.Thread(target=_ask, args=words, daemon=True).start()
    began_s = time.monotonic()
    while len(answers) < len(candidates):
        allowed_s = wait_s * (1 if is_enough(answers) else LONG_WAIT_FACTOR)
        try:
            one, answer = arrivals.get(timeout=max(0, began_s + allowed_s - time.monotonic()))
        except queue.Empty:
            late = UnreachableError(f"it has not answered in {allowed_s:g} s")
            return {one: answers.get(one, late) for one in candidates}
        answers[one] = answer
    return {one: answers[one] for one in candidates}


def _ask(
    candidate: Candidate,
    connection: Connection,
    inquiry: Json,
    arrivals: queue.SimpleQueue[tuple[Candidate, Appraisal | QyardError]],
) -> None:
    answer: Appraisal | QyardError
    try:
        if samples := inquiry.get("samples"):
            terms = connection.call("terms", {"host": samples["host"]}, 0)
            samples = sandboxing.settled(
                samples, by_default=terms["sandbox"], shared=terms["shared"]
            )
            is_local = isinstance(connection.endpoint, LocalEndpoint)
            inquiry = inquiry | {"samples": samples}
            inquiry["is_at_home"] = is_local or is_this_hosts(candidate)
        answer = msgspec.convert(connection.call("appraise", inquiry, 0), Appraisal)
    except UnreachableError as error:
        answer = UnreachableError(
            error.cause.replace(f"the pool at {connection.endpoint.name}", "it")
        )
    except QyardError as error:
        answer = error
    except (ValueError, LookupError, TypeError):
        answer = UnreachableError("its answer makes no sense")
    finally:
        connection.close()
    arrivals.put((candidate, answer))


def _about(submission: Json) -> Json:
    """Pools that may not get the job are not shown the submitter's environment."""
    kinds: dict[str, Json] = {}
    for part in submission["parts"]:
        job = part["job"]
        files = job.get("transfer", "unsettled")
        files = files["sandbox"] if isinstance(files, dict) else files
        traits = repr([*map(job.get, _TRAITS), bool(job.get("image")), files])
        texts = [job.get("requirements"), job.get("rank"), *job.get("attrs", {}).values()]
        varies = any(isinstance(text, tuple) for text in texts)
        for number, single in enumerate(islice(_rows(part), MAX_SAMPLES if varies else 1)):
            kinds.setdefault(f"{traits} {number}", single)
        if len(kinds) >= MAX_SAMPLES:
            break
    samples = {"parts": [*kinds.values()][:MAX_SAMPLES], "host": submission["host"]}
    samples["directory"] = submission["directory"]
    return {"samples": samples, "count": sum(map(count_jobs, submission["parts"]))}


def _rows(part: Json) -> Iterator[Json]:
    """Parts of one job each."""
    job = {"job": part["job"]}
    for row, item in enumerate(part.get("items", ())):
        yield job | {"items": [item], "columns": [[c[row]] for c in part.get("columns", ())]}
    for number in (number for bounds in part.get("array", ()) for number in range(*bounds)):
        yield job | {"array": [(number, number + 1, 1)]}
    if not (part.get("items") or part.get("array")):
        yield job


def _wait_s() -> float:
    try:
        return parse_seconds(text) if (text := os.environ.get(WAIT_VARIABLE)) else WAIT_S
    except InputError as error:
        raise error.at(f"${WAIT_VARIABLE}") from None
