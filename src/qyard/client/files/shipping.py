"""Submitting jobs with their files: only what the pool lacks is sent."""

import os
import time
from functools import partial

from qyard.client.connection import Connection, Json, decode
from qyard.client.files.freezing import Freezer
from qyard.client.parts import count_jobs
from qyard.client.personal import home_directory
from qyard.model.errors import DamagedError, InputError, RefusedError
from qyard.spool.checksums import Checksums
from qyard.spool.packs import Piece, push

AWAIT_OTHERS_S = 0.1


def submit_with_files(connection: Connection, submission: Json, calculate: list[str]) -> Json:
    checksums = Checksums(os.path.join(home_directory(), "checksums"))
    try:
        # The pool may know a program by cheaper marks. If not, it is read after all.
        for hash_programs in (False, True):
            freezer = Freezer(checksums, calculate, hash_programs=hash_programs)
            frozen = _frozen(submission, freezer) | {"courier": connection.courier.name}
            checksums.save()
            if answer := _submit(connection, frozen, freezer):
                return answer
        raise RefusedError("the pool does not accept the program's checksum")
    except DamagedError as error:
        source = freezer.sources.get(error.digest)
        if not isinstance(source, str):
            raise RefusedError(
                f"a list of files was damaged: {error.cause}", fix="submit again"
            ) from None
        checksums.forget(source)
        raise InputError(f"{source} changed while it was being sent", fix="submit again") from None
    finally:
        checksums.save()


def _frozen(submission: Json, freezer: Freezer) -> Json:
    parts, first = [], 0
    for part in submission["parts"]:
        parts.append(_frozen_part(part, first, freezer) if part["job"].get("transfer") else part)
        first += count_jobs(part)
    return {**submission, "parts": parts}


def _frozen_part(part: Json, first: int, freezer: Freezer) -> Json:
    try:
        return freezer.freeze(part, first)
    except InputError:
        if part["job"]["transfer"]["sandbox"] != "unstated":
            raise
        return {**part, "job": {**part["job"], "transfer": None}}  # It can still run in place.


def _submit(connection: Connection, submission: Json, freezer: Freezer) -> Json | None:
    while "cluster" not in (answer := connection.call("submit", submission)):
        if answer["lacks_digest"]:
            return None
        if unknown := [digest for digest, *_ in answer["missing"] if digest not in freezer.sources]:
            raise DamagedError("the pool has lost a file", unknown[0])
        try:
            send = partial(_send, connection, submission["key"])
            push(answer["missing"], freezer.sources.__getitem__, send)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        if not answer["missing"]:
            time.sleep(AWAIT_OTHERS_S)  # Another submission is sending the same files.
    return answer


def _send(connection: Connection, key: str, pieces: list[Piece], payload: bytes) -> bool:
    response = connection.fetch("upload", {"key": key, "pieces": pieces}, payload=payload)
    return bool(decode(response.body)["accepted"])
