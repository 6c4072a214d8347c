"""The end of a job's output, at a cost that hardly grows with its length."""

import os
import re
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from qyard.client.job_output import end_of_file, file_of
from qyard.client.queue import Queue, job_id
from qyard.model.errors import RefusedError

WINDOW_BYTES = 64 << 10
PATIENCE_S = 1  # The page asks again by itself, and says meanwhile that the pool is away.
MAX_LAST_READS = 4  # A job may write as fast as we read.

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


class TailQuery(Struct, frozen=True):
    id: str
    stderr: bool = False
    attempt: Annotated[str, Meta(pattern=r"^[0-9]{1,19}\Z")] = "0"  # 0 for the latest.
    member: int = 0
    size: Annotated[int, Meta(ge=0, le=1 << 50)] = 0  # As last seen, which shortens the search.


class Tail(Struct):
    text: str
    size: int
    is_whole: bool
    path: str | None = None


def tail(queue: Queue, query: TailQuery) -> Tail:
    (ad,) = queue.connection.call("jobs", {"ids": [query.id], "limit": 1}, PATIENCE_S)["jobs"]
    if path := file_of(queue, ad, stderr=query.stderr):
        name = os.fsencode(path).decode("utf-8", "replace")
        return _shown(*end_of_file(queue, ad, path, WINDOW_BYTES), name)
    job = job_id(ad)
    request = {"id": job, "stderr": query.stderr, "member": query.member}
    attempt = int(query.attempt)

    def read(offset: int) -> bytes:
        nonlocal attempt
        asked = request | {"attempt": attempt, "offset": offset}
        piece = queue.connection.fetch("output", asked, PATIENCE_S)
        if piece.headers["qyard-status"] == "silent":
            raise RefusedError(f"the node that runs {job} does not answer")
        attempt = int(piece.headers["qyard-attempt"])
        return piece.body

    return _shown(*last_bytes(read, query.size))


def last_bytes(read: Callable[[int], bytes], likely_size: int) -> tuple[bytes, int]:
    """And the size, of a stream that tells only what it has from an offset on."""
    known = likely_size if likely_size and read(likely_size - 1) else 0
    step = WINDOW_BYTES
    while found := read(known + step):
        known, step = known + step + len(found), step * 2
    while step > WINDOW_BYTES:
        if found := read(known + (step := step // 2)):
            known += step + len(found)
    start, data = max(0, known - WINDOW_BYTES), b""
    for _ in range(MAX_LAST_READS):
        if not (found := read(start + len(data))):
            break
        data += found
    return data[-WINDOW_BYTES:], start + len(data)


def as_on_a_terminal(data: bytes) -> str:
    """Without colours, and with only the last drawing of a progress bar."""
    lines = _ESCAPES.sub("", data.decode("utf-8", "replace")).split("\n")
    drawn = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return _CONTROLS.sub("\ufffd", "\n".join(drawn))


def _shown(data: bytes, size: int, path: str | None = None) -> Tail:
    if not (is_whole := len(data) == size):
        data = data.partition(b"\n")[2] or data  # Its first line is likely to have been cut.
    return Tail(as_on_a_terminal(data), size, is_whole, path)
