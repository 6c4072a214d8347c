"""Reading a job's stdout or stderr, wherever it is: in the pool, on its node or in a file."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator

from qyard.client.connection import PATIENCE_S, Json
from qyard.client.queue import FOREVER_S, Queue, is_live, job_id
from qyard.model.errors import InputError, RefusedError

FOLLOW_INTERVAL_S = 0.2


def job_output(queue: Queue, job: str, *, stderr: bool, follow: bool) -> Iterator[bytes]:
    """What each job's latest attempt has written, in order; with `follow`, until they end."""
    if "/" in job:
        if follow:
            _await_job_of_node(queue, job)
        job = str(next(queue.jobs([job]))["ClusterId"])
    shown: Counter[str] = Counter()  # Jobs may share a file, of which nothing should come twice.
    for ad in queue.jobs([job]):
        if "DAG_NodesTotal" in ad:
            fix = f"name one of its nodes, as {ad['ClusterId']}/NAME"
            raise InputError(f"{ad['ClusterId']} is a workflow", fix=fix)
        if (path := named_path(ad, stderr=stderr)) is None:
            yield from _pool_output(queue, ad, stderr, follow)
        elif ad.get("ShouldTransferFiles") == "YES" and path != os.devnull:
            yield from _carried_output(queue, job_id(ad), stderr, path, follow)
        else:
            for data in _named_output(queue, job_id(ad), path, follow, shown[path]):
                shown[path] += len(data)
                yield data


def _pool_output(queue: Queue, ad: Json, stderr: bool, follow: bool) -> Iterator[bytes]:
    if ad.get("Foreground"):
        raise RefusedError(f"{job_id(ad)} ran in the foreground, so qs run had its output")
    ranks = range(ad["MaxHosts"] if ad.get("ParallelOnEvery") else 1)
    return (data for rank in ranks for data in kept_output(queue, job_id(ad), stderr, follow, rank))


def end_of_stderr(queue: Queue, ad: Json, kept_bytes: int, most_bytes: int) -> bytes:
    """Of a job that has ended. Nothing, where it is not to be had at once."""
    with contextlib.suppress(OSError, RefusedError):
        if kept_bytes:
            request = {"id": job_id(ad), "stderr": True, "offset": max(0, kept_bytes - most_bytes)}
            return queue.connection.fetch("output", request).body
        path = named_path(ad, stderr=True)
        is_home = ad.get("OutputState", "delivered") == "delivered"
        if path and is_home and os.path.isfile(path) and is_own(queue, ad):
            with open(path, "rb") as file:
                file.seek(max(0, os.path.getsize(path) - most_bytes))
                return file.read(most_bytes)
    return b""


def is_own(queue: Queue, ad: Json) -> bool:
    """Another's job could name any file of the admin who looks at it."""
    return bool(ad["Owner"] == queue.owner())


def named_path(ad: Json, *, stderr: bool) -> str | None:
    if (path := ad.get("Err" if stderr else "Out")) is None:
        return None
    if "ScriptKind" in ad:  # Only its node could fill these in.
        node, starts = ad.get("LastRemoteHost", ""), max(0, ad["NumJobStarts"] - 1)
        path = path.replace("%N", ad.get("RemoteHost", node)).replace("%r", str(starts))
    return str(os.path.join(ad["Iwd"], path))


def delivered_path(queue: Queue, job: str, path: str, *, stderr: bool) -> str:
    """A remap, or another job's claim, may have sent it elsewhere."""
    role = "stderr" if stderr else "stdout"
    files = (f for one in queue.pages("outputs", {"ids": [job]}) for f in one["files"])
    return next((file["base"] for file in files if file["role"] == role), path)


def _await_job_of_node(queue: Queue, node: str) -> None:
    """Returns also if it never will have one."""
    from qyard.client.workflows import nodes

    if "/" in (outer := node.rpartition("/")[0]):
        with contextlib.suppress(RefusedError):  # That slash is part of a name, then.
            _await_job_of_node(queue, outer)
    for _ in queue.watch([node], interval_s=FOLLOW_INTERVAL_S):
        if "ClusterId" in next(nodes(queue.connection, [node])[0]):
            return


def kept_output(
    queue: Queue, job: str, stderr: bool, follow: bool, member: int = 0
) -> Iterator[bytes]:
    attempt = offset = 0
    while True:
        request = {
            "id": job,
            "stderr": stderr,
            "attempt": attempt,
            "offset": offset,
            "member": member,
        }
        piece = queue.connection.fetch("output", request, FOREVER_S if follow else PATIENCE_S)
        attempt, latest = (int(piece.headers[f"qyard-{n}"]) for n in ("attempt", "latest"))
        status = piece.headers["qyard-status"]
        if piece.body:
            offset += len(piece.body)
            yield piece.body
            if follow or status == "ended" or len(piece.body) >= 64 << 10:
                continue  # Otherwise it has caught up with a job that may write for ever.
        if status == "silent" and not follow:
            raise RefusedError(f"the node that runs {job} does not answer")
        if follow and latest != attempt:
            attempt, offset = latest, 0
        elif status == "ended" or not follow:
            return
        else:
            queue.connection.call("wait", {"ids": [job], "timeout_s": FOLLOW_INTERVAL_S})


def _carried_output(
    queue: Queue, job: str, stderr: bool, path: str, follow: bool
) -> Iterator[bytes]:
    """It is on the node while the job runs, and at its path once it has been delivered."""
    offset = 0
    for data in kept_output(queue, job, stderr, follow):
        offset += len(data)
        yield data
    if not is_live(queue.counts([job])):
        *_, _ = queue.watch([job])
        if (ad := next(queue.jobs([job]))).get("OutputState") == "delivered":
            path = delivered_path(queue, job, path, stderr=stderr)
            yield from _named_output(queue, job, path, follow=False, offset=offset)
        elif "OutputState" in ad:
            raise RefusedError(f"the outputs of {job} are in the pool", fix=f"qs fetch {job}")


def _named_output(
    queue: Queue, job: str, path: str, follow: bool, offset: int = 0
) -> Iterator[bytes]:
    if path == os.devnull:
        raise RefusedError(f"that output of {job} is discarded")
    for progress in queue.watch([job], interval_s=FOLLOW_INTERVAL_S * follow):
        counts = progress["counts"]
        # Until the job starts, the file is some earlier job's.
        never_ran = not counts["running"] and not next(queue.jobs([job]))["NumJobStarts"]
        if not (never_ran or counts["idle"] or (follow and counts["held"])):
            try:
                with open(path, "rb") as file:
                    file.seek(offset := offset * (offset <= os.path.getsize(path)))
                    while data := file.read(1 << 20):
                        offset += len(data)
                        yield data
            except OSError as error:
                if not (isinstance(error, FileNotFoundError) and is_live(counts)):
                    raise RefusedError(f"cannot read {path}: {error.strerror}") from None
        if not follow:
            return
