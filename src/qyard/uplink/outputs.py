"""Output too large to ride with its result: uploading it, and reading it for `qs logs`."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Callable, Collection
from functools import partial

from qyard.host.files import move_durably, remove_if_present
from qyard.host.loop import in_thread
from qyard.model import messages
from qyard.model.attempts import STDERR, STDOUT, Result, output_file_name, parcel_link_name
from qyard.uplink.left_files import LeftFiles

CHUNK_BYTES = 512 << 10
UPLOADS_AT_ONCE = 4
FIRST_WAIT_S, LONGEST_WAIT_S = 1.0, 16.0


class Outputs:
    def __init__(
        self,
        files: LeftFiles,
        pool_directory: str | None,
        send: Callable[[messages.Upstream], None],
    ) -> None:
        """`pool_directory` is the manager's own, where the two share a file system."""
        self._files, self._pool_directory, self._send = files, pool_directory, send
        self._turn = asyncio.Semaphore(UPLOADS_AT_ONCE)
        self._answers: dict[tuple[int, int], asyncio.Queue[messages.OutputStored]] = {}
        self._with_files: set[int] = set()

    def keep_only(self, serials: Collection[int]) -> None:
        if self._files.is_shared:  # qe has them removed, as their owners.
            return
        for name in os.listdir(self._files.directory):
            serial = name.partition(".")[0]
            if serial.isdigit() and int(serial) not in serials and "." in name:
                _remove_parcel(path := self._files.path(int(serial), name))
                remove_if_present(path)

    def forget(self, serials: Collection[int]) -> None:
        if self._files.is_shared:
            self._with_files.difference_update(serials)
            return
        # Also where the result has no parcel: its runner may have been killed.
        links = (self._files.path(serial, parcel_link_name(serial)) for serial in serials)
        for link in filter(os.path.islink, links):
            with contextlib.suppress(RuntimeError):  # If no thread starts, it waits for the next.
                asyncio.get_running_loop().run_in_executor(None, _remove_parcel, link)
        for serial in self._with_files.intersection(serials):
            self._with_files.remove(serial)
            for stream in (STDOUT, STDERR):
                remove_if_present(self._path(serial, stream))

    def answer(self, message: messages.OutputStored | messages.TailRequest) -> None:
        if isinstance(message, messages.TailRequest):
            name = output_file_name(message.serial, message.stream)
            data = self._files.read(message.serial, name, message.offset, CHUNK_BYTES)
            self._send(messages.Tail(message.ticket, data or b""))
        elif answers := self._answers.get((message.serial, message.stream)):
            answers.put_nowait(message)

    async def upload(self, result: Result) -> None:
        self._with_files.add(result.serial)
        for stream, size in enumerate(result.kept):
            if isinstance(size, int) and not await self._hand_over(result.serial, stream):
                async with self._turn:
                    await self._upload(result.serial, stream, size)

    async def _hand_over(self, serial: int, stream: int) -> bool:
        if self._pool_directory:
            target = os.path.join(self._pool_directory, output_file_name(serial, stream))
            with contextlib.suppress(OSError):
                await in_thread(partial(move_durably, self._path(serial, stream), target))
                return True
        return False

    async def _upload(self, serial: int, stream: int, size: int) -> None:
        answers = self._answers[serial, stream] = asyncio.Queue()
        offset, wait_s = 0, FIRST_WAIT_S
        while True:
            name, wanted = output_file_name(serial, stream), max(0, min(CHUNK_BYTES, size - offset))
            data = await in_thread(partial(self._files.read, serial, name, offset, wanted))
            if data is None:
                break  # Handed over or acknowledged in an earlier life.
            last = offset + wanted >= size or len(data) < wanted
            self._send(messages.OutputChunk(serial, stream, offset, data, last))
            try:
                async with asyncio.timeout(wait_s):
                    # An answer that moves nothing is a repeat, and must not double the traffic.
                    while (stored := await answers.get()).offset == offset and not stored.complete:
                        pass
            except TimeoutError:
                wait_s = min(wait_s * 2, LONGEST_WAIT_S)
                continue
            if stored.complete:
                break
            offset = stored.offset
        del self._answers[serial, stream]

    def _path(self, serial: int, stream: int) -> str:
        return self._files.path(serial, output_file_name(serial, stream))


def _remove_parcel(link: str) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(os.readlink(link), ignore_errors=True)
        os.unlink(link)
