"""Where runners get their jobs' inputs: they name blobs, and are handed open files."""

import contextlib
import json
import logging
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec

from qyard.host.accounts import find_account
from qyard.model.errors import DamagedError, QyardError
from qyard.spool.cache import Cache
from qyard.spool.packs import Piece
from qyard.uplink.left_files import LeftFiles
from qyard.uplink.pool_files import AbandonedError, PoolFiles

DOWNLOADS_AT_ONCE = 3
CALLS_PER_USER = 64
MAX_REQUEST_BYTES = 64 << 10

_Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
_Size = Annotated[int, msgspec.Meta(ge=0)]
_decode = msgspec.json.Decoder(tuple[int, str, dict[_Digest, _Size]]).decode
log = logging.getLogger(__name__)


class Depot:
    def __init__(
        self, listener: socket.socket, files: LeftFiles, cache: Cache, pool: PoolFiles
    ) -> None:
        self._files, self._cache, self._pool = files, cache, pool
        self._turn = threading.Semaphore(DOWNLOADS_AT_ONCE)
        self._callers: dict[socket.socket, int] = {}  # To their uids.
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            runner = None
            try:
                runner = listener.accept()[0]
                peer = runner.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                uid = memoryview(peer).cast("I")[1]
                if list(self._callers.values()).count(uid) >= CALLS_PER_USER:
                    runner.close()  # A runner tries again.
                    continue
                self._callers[runner] = uid
                threading.Thread(target=self._serve, args=(runner, uid), daemon=True).start()
            except (OSError, RuntimeError) as error:
                log.warning("cannot serve a job's inputs just now: %s", error)
                if runner:
                    self._hang_up(runner)
                time.sleep(1)

    def _serve(self, runner: socket.socket, uid: int) -> None:
        def is_wanted() -> bool:
            """A runner that awaits its answer says nothing, unless by hanging up."""
            poller = select.poll()
            poller.register(runner, select.POLLIN)
            return not poller.poll(0)

        quiet = contextlib.suppress(OSError, AbandonedError, msgspec.DecodeError, UnicodeError)
        try:
            with quiet, runner.makefile("rb") as lines:
                while line := lines.readline(MAX_REQUEST_BYTES):
                    serial, owner, sizes = _decode(line)
                    if self._may_ask(uid, serial, owner):
                        opened, answer = self._open(serial, owner, sizes, is_wanted)
                    else:
                        opened, answer = [], ("that is not a job of yours", "")
                    try:
                        socket.send_fds(runner, [json.dumps(answer).encode() + b"\n"], opened)
                    finally:
                        for descriptor in opened:
                            os.close(descriptor)
        finally:
            self._hang_up(runner)

    def _hang_up(self, runner: socket.socket) -> None:
        self._callers.pop(runner, None)
        runner.close()

    def _may_ask(self, uid: int, serial: int, owner: str) -> bool:
        """Every user of a shared node can call, so their word about the owner is no proof."""
        if not self._files.is_shared:
            return True
        try:
            account = find_account(owner)
            return account is not None and uid == account.uid == self._files.owner(serial)
        except FileNotFoundError:
            return False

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
