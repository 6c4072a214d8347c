"""Joins a runner to the `qs run` that it cannot reach. What passes is sealed between those two."""

import asyncio
import contextlib
import hmac
import socket
import time
from collections import Counter
from collections.abc import Callable

from qyard.manager.doors.noticeboard import Noticeboard
from qyard.manager.engine import Engine
from qyard.model.errors import RefusedError
from qyard.wire import line, rendezvous
from qyard.wire.frames import FrameTooLargeError

REQUEST_TIMEOUT_S = 10
CHUNK_BYTES = 256 << 10
FIRST_VISIT = 1 << 62  # Meetings below it are known by their cluster, and the rest are qs exec's.
EXPECT_FOR_S = 30
MAX_EXPECTED = 1_000  # For one user.

_Meeting = asyncio.Future[tuple[socket.socket, asyncio.Event]]


class Relay:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._loop = engine, asyncio.get_running_loop()
        self._runners: dict[int, list[_Meeting]] = {}
        self._expected: dict[int, tuple[str, str, float]] = {}  # Secret, user and until when.
        self._noticeboard = Noticeboard(engine)
        self.most_per_user = 1 << 30
        self._places = Counter[str]()
        self._began = time.monotonic()

    def expect(self, meeting: int, secret: str, user: str) -> None:
        now = time.monotonic()
        if meeting not in self._expected:
            self._expected = {n: one for n, one in self._expected.items() if one[2] > now}
            if sum(one[1] == user for one in self._expected.values()) >= MAX_EXPECTED:
                cause = f"you have used qs exec {MAX_EXPECTED:,} times in {EXPECT_FOR_S} s"
                raise RefusedError(cause, fix="wait a little")
        self._expected[meeting] = secret, user, now + EXPECT_FOR_S

    def waiting(self, cluster: int) -> int:
        return len(self._runners.get(cluster, ()))

    async def serve(self, sock: socket.socket, on_proof: Callable[[], None]) -> None:
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            request = await self._read(sock, line.RELAY_REQUEST_BYTES)
            side, number = request[1:2], int.from_bytes(request[2:10])
            if side == rendezvous.MEMBER:
                node, card = await self._read_frame(sock), await self._read_frame(sock)
                answer = self._noticeboard.answer(request, number, card, node.decode("latin-1"))
                await self._loop.sock_sendall(sock, answer)
                return
        cluster = self._engine.core.jobs.clusters.get(number)
        callback = cluster.record.submission.callback if cluster else None
        secret = callback.secret if callback else self._expected.get(number, (None,))[0]
        is_early = time.monotonic() - self._began < line.RELAY_PATIENCE_S
        if secret is None and number >= FIRST_VISIT and is_early:
            return  # It will call again, and by then its qs may have found us restarted.
        proof = b"" if secret is None else line.relay_request(side, number, secret)
        host = self._host_runner if side == line.RUNNER else self._host_client
        if hmac.compare_digest(request, proof):
            on_proof()
            # Their owner knows the secret, and must not be able to take every place with it.
            user = cluster.record.owner if cluster and callback else self._expected[number][1]
            if side == line.RUNNER and self._places[user] >= self.most_per_user:
                return  # It will call again.
            self._places[user] += 1
            try:
                if await host(sock, number):
                    return
            finally:
                self._places[user] -= 1
        await self._loop.sock_sendall(sock, line.RELAY_ALONE)

    async def _read(self, sock: socket.socket, size: int) -> bytes:
        read = b""
        while missing := size - len(read):
            if not (data := await self._loop.sock_recv(sock, missing)):
                raise ConnectionResetError
            read += data
        return read

    async def _read_frame(self, sock: socket.socket) -> bytes:
        if (size := int.from_bytes(await self._read(sock, 4))) > rendezvous.MAX_CARD_BYTES:
            raise FrameTooLargeError
        return await self._read(sock, size)

    async def _host_runner(self, runner: socket.socket, cluster: int) -> bool:
        meeting: _Meeting = self._loop.create_future()
        self._runners.setdefault(cluster, []).append(meeting)
        self._engine.stir(cluster)
        await asyncio.wait([meeting], timeout=line.RELAY_PATIENCE_S)
        if not meeting.done():
            self._take(cluster, meeting)
            return False
        client, over = meeting.result()
        copies = [
            asyncio.create_task(self._copy(*ends)) for ends in ((runner, client), (client, runner))
        ]
        try:
            await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for copy in copies:
                copy.cancel()
            await asyncio.wait(copies)
            over.set()
        return True

    async def _host_client(self, client: socket.socket, cluster: int) -> bool:
        if cluster not in self._runners:
            return False
        over = asyncio.Event()
        self._take(cluster, self._runners[cluster][0]).set_result((client, over))
        await over.wait()
        return True

    def _take(self, cluster: int, meeting: _Meeting) -> _Meeting:
        self._runners[cluster].remove(meeting)
        if not self._runners[cluster]:
            del self._runners[cluster]
        return meeting

    async def _copy(self, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            data = line.RELAY_PAIRED
            while data:
                await self._loop.sock_sendall(target, data)
                data = await self._loop.sock_recv(source, CHUNK_BYTES)
