"""Reading a job's stdout or stderr, wherever it is: in the pool, on its node or in a file."""

import binascii
import contextlib
import os
import stat
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from qyard.client.connection import PATIENCE_S, Json
from qyard.client.queue import FOREVER_S, LIVE_STATES, Queue, is_live, job_id
from qyard.model.errors import InputError, RefusedError
from qyard.model.limits import MAX_SHORT_OUTPUTS

FOLLOW_INTERVAL_S = 0.2
_NOT_RUNNING = ("waiting", "idle", "held")


def job_output(queue: Queue, job: str, *, stderr: bool, follow: bool) -> Iterator[bytes]:
    """What each job's latest attempt has written, in order; with `follow`, until they end.

    One that cannot be read keeps back no other: the error comes last.
    """
    if "/" in job:
        if follow:
            _await_job_of_node(queue, job)
        job = str(next(queue.jobs([job]))["ClusterId"])
    shown: Counter[str] = Counter()  # Jobs may share a file, of which nothing should come twice.
    ads, refusal, refused = queue.jobs([job]), None, 0
    while some := [*islice(ads, MAX_SHORT_OUTPUTS)]:
        short = _short_outputs(queue, some, stderr)
        for ad in some:
            try:
                data = short.get(ad["ProcId"])
                yield from _output_of(queue, ad, stderr, follow, shown) if data is None else [data]
            except RefusedError as error:
                refusal, refused = refusal or error, refused + 1
    if refusal:
        others = f"; of {refused:,} jobs in all it cannot be shown" * (refused > 1)
        raise RefusedError(refusal.cause + others, fix=refusal.fix)


def file_of(queue: Queue, ad: Json, *, stderr: bool) -> str | None:
    """Where the stream is at this moment. None if the pool is to be asked for it."""
    job, path = job_id(ad), _named_path(ad, stderr)
    if path is None and ad.get("Foreground"):
        raise RefusedError(f"{job} ran in the foreground, so qs run had its output")
    if path == os.devnull:
        raise RefusedError(f"that output of {job} is discarded")
    if path is None or not _is_carried(ad):
        return path
    if ad["JobState"] in LIVE_STATES or "OutputState" not in ad:
        return None
    if ad["OutputState"] != "delivered":
        raise RefusedError(f"the outputs of {job} are in the pool", fix=f"qs fetch {job}")
    # A remap, or another job's claim, may have sent it elsewhere.
    role = "stderr" if stderr else "stdout"
    files = (file for one in queue.pages("outputs", {"ids": [job]}) for file in one["files"])
    return next((file["base"] for file in files if file["role"] == role), path)


def end_of_file(queue: Queue, ad: Json, path: str, most_bytes: int) -> tuple[bytes, int]:
    """And its size. This is for what is shown unasked, so it must be a plain file of the caller's.

    Another's job could name any file of the admin who looks at it.
    """
    if ad["Owner"] != queue.owner():
        raise RefusedError(f"it goes to {path}, and only its owner is shown that")
    if not ad["NumJobStarts"]:  # The file is some earlier job's.
        return b"", 0
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Even to open a pipe or a device is a deed.
            raise RefusedError(f"{path} is not a plain file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - most_bytes))
            data = file.read(most_bytes)
    except OSError as error:
        raise RefusedError(f"cannot read {path}: {error.strerror}") from None
    return data, start + len(data)


def end_of_stderr(queue: Queue, ad: Json, kept_bytes: int, most_bytes: int) -> bytes:
    """Of a job that has ended. Nothing, where it is not to be had at once."""
    with contextlib.suppress(RefusedError):
        if kept_bytes:
            request = {"id": job_id(ad), "stderr": True, "offset": max(0, kept_bytes - most_bytes)}
            return queue.connection.fetch("output", request).body
        if path := file_of(queue, ad, stderr=True):
            return end_of_file(queue, ad, path, most_bytes)[0]
    return b""


def _short_outputs(queue: Queue, ads: list[Json], stderr: bool) -> dict[int, bytes]:
    """By proc: all that one request can bring."""
    elsewhere = {"Err" if stderr else "Out", "Foreground", "ParallelOnEvery"}
    ended = (ad for ad in ads if ad["JobState"] not in LIVE_STATES)
    if len(procs := [ad["ProcId"] for ad in ended if not any(map(ad.get, elsewhere))]) < 2:
        return {}
    request = {"cluster": ads[0]["ClusterId"], "procs": procs, "stderr": stderr}
    try:
        texts = zip(procs, queue.connection.call("short_outputs", request)["outputs"], strict=True)
    except RefusedError:  # An older pool lacks the route.
        return {}
    return {proc: binascii.a2b_base64(text) for proc, text in texts if text is not None}


def _output_of(
    queue: Queue, ad: Json, stderr: bool, follow: bool, shown: Counter[str]
) -> Iterator[bytes]:
    if "DAG_NodesTotal" in ad:
        fix = f"name one of its nodes, as {ad['ClusterId']}/NAME"
        raise InputError(f"{ad['ClusterId']} is a workflow", fix=fix)
    job, has_ended = job_id(ad), ad["JobState"] not in LIVE_STATES
    is_away = _is_carried(ad) and not (has_ended and ad.get("OutputState") == "delivered")
    if is_away and _named_path(ad, stderr) not in (None, os.devnull):
        yield from _carried_output(queue, job, stderr, follow)
    elif (path := file_of(queue, ad, stderr=stderr)) is None:
        if follow or ad["JobState"] not in _NOT_RUNNING or ad["NumJobStarts"]:
            for rank in range(ad["MaxHosts"] if ad.get("ParallelOnEvery") else 1):
                yield from kept_output(queue, job, stderr, follow, rank)
    elif not has_ended:
        yield from _growing_file(queue, job, path, follow, shown)
    elif ad["NumJobStarts"]:  # Otherwise the file is some earlier job's.
        yield from _rest_of(path, shown)


def _is_carried(ad: Json) -> bool:
    """Under IF_NEEDED it shows only afterwards."""
    return ad.get("ShouldTransferFiles") == "YES" or "OutputState" in ad


def _named_path(ad: Json, stderr: bool) -> str | None:
    if (path := ad.get("Err" if stderr else "Out")) is None:
        return None
    if "ScriptKind" in ad:  # Only its node could fill these in.
        node, starts = ad.get("LastRemoteHost", ""), max(0, ad["NumJobStarts"] - 1)
        path = path.replace("%N", ad.get("RemoteHost", node)).replace("%r", str(starts))
    return str(os.path.join(ad["Iwd"], path))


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


def _carried_output(queue: Queue, job: str, stderr: bool, follow: bool) -> Iterator[bytes]:
    """It is on the node while the job runs, and at its path once it has been delivered."""
    offset = 0
    for data in kept_output(queue, job, stderr, follow):
        offset += len(data)
        yield data
    if not is_live(queue.counts([job])):
        *_, _ = queue.watch([job])
        if path := file_of(queue, next(queue.jobs([job])), stderr=stderr):
            yield from _rest_of(path, Counter({path: offset}))


def _growing_file(
    queue: Queue, job: str, path: str, follow: bool, shown: Counter[str]
) -> Iterator[bytes]:
    for progress in queue.watch([job], interval_s=FOLLOW_INTERVAL_S * follow):
        counts = progress["counts"]
        # Until the job starts, the file is some earlier job's.
        never_ran = not counts["running"] and not next(queue.jobs([job]))["NumJobStarts"]
        is_due = counts["idle"] or (follow and counts["held"])
        if not (never_ran or is_due):
            yield from _rest_of(path, shown, may_lack=is_live(counts))
        if not follow:
            return


def _rest_of(path: str, shown: Counter[str], *, may_lack: bool = False) -> Iterator[bytes]:
    """What the file has gained. One that has shrunk was begun afresh."""
    try:
        with open(path, "rb") as file:
            shown[path] = file.seek(shown[path] if shown[path] <= os.path.getsize(path) else 0)
            while data := file.read(1 << 20):
                shown[path] += len(data)
                yield data
    except OSError as error:
        if not (may_lack and isinstance(error, FileNotFoundError)):
            raise RefusedError(f"cannot read {path}: {error.strerror}") from None
