"""The files that hold a job's output until the pool has it."""

import os
import sys

from qyard.host.files import read_if_present
from qyard.model.attempts import MAX_INLINE_OUTPUT_BYTES, STDERR, STDOUT, Result, output_file_name
from qyard.model.states import Outcome


def output_path(directory: str, serial: int, stream: int) -> str:
    return f"{directory}/{output_file_name(serial, stream)}"


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def collect(path: str, limit: int) -> bytes | int:
    """Small output itself, whose file then goes; otherwise the size of the file that stays."""
    try:
        size = os.stat(path).st_size
        if size > limit:
            os.truncate(path, size := limit)
        if size > MAX_INLINE_OUTPUT_BYTES:
            return size
        data = read_if_present(path, 0, size) if size else b""
        os.unlink(path)
    except OSError:
        return b""
    return data or b""


def collect_both(directory: str, serial: int, limit: int) -> tuple[bytes | int, bytes | int]:
    out, err = (collect(output_path(directory, serial, s), limit) for s in (STDOUT, STDERR))
    return out, err


def salvage(directory: str, known: set[int]) -> list[Result]:
    """What the jobs of a killed qe had written, as the results of lost attempts."""
    stems = (name.partition(".")[0] for name in os.listdir(directory) if "." in name)
    return [
        Result(
            serial,
            Outcome.LOST,
            message="its node was restarted",
            kept=collect_both(directory, serial, sys.maxsize),
        )
        for serial in sorted({int(stem) for stem in stems if stem.isdecimal()} - known)
    ]
