"""Where runners get their jobs' inputs: they name blobs, and are handed open files."""

import contextlib
import json
import logging
import os
import select
import socket
import threading
from collections.abc import Callable
from functools import partial

from qyard.model.errors import DamagedError, QyardError
from qyard.node.pool_files import AbandonedError, PoolFiles
from qyard.spool.cache import Cache
from qyard.spool.packs import Piece

DOWNLOADS_AT_ONCE = 3

log = logging.getLogger(__name__)


class Depot:
    def __init__(self, listener: socket.socket, cache: Cache, pool: PoolFiles) -> None:
        self._cache, self._pool = cache, pool
        self._turn = threading.Semaphore(DOWNLOADS_AT_ONCE)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                threading.Thread(
                    target=self._serve, args=(listener.accept()[0],), daemon=True
                ).start()
            except (OSError, RuntimeError) as error:
                log.warning("cannot serve a job's inputs just now: %s", error)
                threading.Event().wait(1)

    def _serve(self, runner: socket.socket) -> None:
        def is_wanted() -> bool:
            """A runner that awaits its answer says nothing, unless by hanging up."""
            poller = select.poll()
            poller.register(runner, select.POLLIN)
            return not poller.poll(0)

        with runner, runner.makefile("rb") as lines, contextlib.suppress(OSError, AbandonedError):
            for line in lines:
                serial, owner, sizes = json.loads(line)
                opened, answer = self._open(serial, owner, sizes, is_wanted)
                try:
                    socket.send_fds(runner, [json.dumps(answer).encode() + b"\n"], opened)
                finally:
                    for descriptor in opened:
                        os.close(descriptor)

    def _open(
        self, serial: int, owner: str, sizes: dict[str, int], is_wanted: Callable[[], bool]
    ) -> tuple[list[int], tuple[str, str] | None]:
        """The files in the order asked for; or else why not, and the digest at fault."""
        try:
            opened = self._cache.open(owner, sizes, partial(self._download, serial, is_wanted))
        except DamagedError as error:
            try:
                self._pool.call("inspect", {"serial": serial, "digest": error.digest}, is_wanted)
            except QyardError as verdict:
                return [], (f"{verdict.cause}; submit the file again, which mends it", error.digest)
            return [], (error.cause, error.digest)
        except QyardError as error:
            return [], (error.cause, "")
        except OSError as error:
            return [], (f"the node cannot store it: {error.strerror}", "")
        return [opened[digest] for digest in sizes], None

    def _download(self, serial: int, is_wanted: Callable[[], bool], pieces: list[Piece]) -> bytes:
        with self._turn:
            return self._pool.call("download", {"serial": serial, "pieces": pieces}, is_wanted)
