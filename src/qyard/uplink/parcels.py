"""Handing in what a job has left. It stays on the node until its result is acknowledged."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from qyard.model.attempts import Result, parcel_link_name
from qyard.model.errors import DamagedError
from qyard.model.states import Outcome
from qyard.spool.packs import MAX_PIECES, MIN_PACK_BYTES, Piece, push
from qyard.spool.sweeping import entries
from qyard.uplink.left_files import LeftFiles
from qyard.uplink.pool_files import PoolFiles


class Parcels:
    def __init__(
        self, files: LeftFiles, pool: PoolFiles, on_progress: Callable[[], object]
    ) -> None:
        self._files, self._pool, self._on_progress = files, pool, on_progress

    def hand_in(self, result: Result) -> Result:
        """For a thread. It returns once the manager has all of the parcel, or cannot ever.

        It raises RefusedError if the manager cannot take it now.
        """
        try:
            self._upload(result)
        except (OSError, DamagedError) as error:
            cause = error.strerror if isinstance(error, OSError) else error.cause
            message = f"its outputs were damaged on the node: {cause}"
            return replace(result, outcome=Outcome.OUTPUT_FAILED, message=message, parcel=None)
        return result

    def _upload(self, result: Result) -> None:
        folder = self._files.path(result.serial, parcel_link_name(result.serial))
        sizes = [(name, status.st_size, 0) for name, status in entries(folder)]
        # Asking first would cost more than a small parcel does.
        is_small = len(sizes) <= MAX_PIECES and sum(size for _, size, _ in sizes) <= MIN_PACK_BYTES
        missing = sizes if is_small else []
        request = {"serial": result.serial, "parcel": msgspec.to_builtins(result.parcel)}

        def opener(digest: str) -> Callable[[], int]:
            return partial(self._files.open, result.serial, os.path.join(folder, digest))

        while True:
            push(missing, opener, partial(self._send, result.serial))
            if not (missing := json.loads(self._pool.call("parcel", request, _always))["missing"]):
                return

    def _send(self, serial: int, pieces: list[Piece], payload: bytes) -> bool:
        answer = self._pool.call("upload", {"serial": serial, "pieces": pieces}, _always, payload)
        self._on_progress()
        return bool(json.loads(answer)["accepted"])


def remove_parcel(link: str) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(os.readlink(link), ignore_errors=True)
        os.unlink(link)


def _always() -> bool:
    return True
