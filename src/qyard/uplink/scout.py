"""Finds out early that a standby has taken over, and where.

A manager that is silent may only be slow, so the session is kept while the others are asked whether
they know it. A standby says nothing. One that has taken over says no.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterable

from qyard.wire import packets
from qyard.wire.addresses import Address

SUSPECT_AFTER_S = 0.5
ASK_EVERY_S = 1


class Scout:
    def __init__(self, on_found: Callable[[Address], None]) -> None:
        self._on_found, self._loop = on_found, asyncio.get_running_loop()
        self._searches: list[asyncio.Task[None]] = []

    def begin(self, addresses: Iterable[Address], session: int, *, at_once: bool = False) -> None:
        """It goes on until `end`."""
        if not self._searches:
            searches = (self._search(address, session, at_once) for address in addresses)
            self._searches = [*map(self._loop.create_task, searches)]

    def end(self) -> None:
        while self._searches:
            self._searches.pop().cancel()

    async def _search(self, address: Address, session: int, at_once: bool) -> None:
        await asyncio.sleep(0 if at_once else SUSPECT_AFTER_S)
        while True:
            next_s = self._loop.time() + ASK_EVERY_S
            with contextlib.suppress(OSError):
                if await self._denies(address, session):
                    self._on_found(address)
            await asyncio.sleep(next_s - self._loop.time())

    async def _denies(self, address: Address, session: int) -> bool:
        sock, target = await open_udp(address)
        with sock:
            sock.sendto(packets.probe(session), target)
            async with asyncio.timeout(ASK_EVERY_S):
                answer = await self._loop.sock_recv(sock, packets.MAX_DATAGRAM_BYTES)
        return answer == packets.unknown(session)


async def open_udp(address: Address) -> tuple[socket.socket, Address]:
    """A socket, and where to send. It is not connected: a manager may answer from elsewhere."""
    found = await asyncio.get_running_loop().getaddrinfo(*address, type=socket.SOCK_DGRAM)
    family, *_, (host, port, *_) = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    with socket.socket(family, socket.SOCK_DGRAM) as router:
        router.connect(target := (str(host), int(port)))
        sock = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        sock.bind((router.getsockname()[0], 0))
    return sock, target
