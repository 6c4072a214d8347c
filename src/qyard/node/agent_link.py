"""qd's connection to qe, which it finds by its socket or else starts."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec

from qyard.host.launch import Launch
from qyard.host.loop import in_thread
from qyard.host.state_dir import Post
from qyard.model import foreign, orders
from qyard.model.errors import RefusedError
from qyard.wire.framed_protocol import Framed

_decode: Callable[[bytes], orders.FromAgent | None] = foreign.reader(orders.FromAgent)
_Notice = TypeVar("_Notice")
POLL_S = 0.005


class AgentLink:
    def __init__(self, directory: str, *, launches: bool) -> None:
        self._post, self._launches = Post(directory, "qe"), launches
        self._launch: Launch | None = None
        self._early: list[orders.FromAgent] = []  # Until somebody listens.
        self._has_come = asyncio.Event()
        self._hear: Callable[[orders.FromAgent], None] | None = None
        self.connection = Framed(self._receive)

    async def attach(self, *, is_shared: bool) -> orders.Inventory:
        inventory = None
        while inventory is None:
            try:
                sock = self._post.connect()
            except (FileNotFoundError, ConnectionRefusedError):
                self._start_if_absent()
                await asyncio.sleep(POLL_S)
                continue
            self.connection = Framed(self._receive)
            loop = asyncio.get_running_loop()
            await loop.create_unix_connection(lambda: self.connection, sock=sock)
            inventory = await self._first(orders.Inventory)
        if inventory.is_shared != is_shared:
            how = "their owners" if inventory.is_shared else "one user"
            fix = f"start qd as before; or end its jobs first: kill {self.pid()}"
            raise RefusedError(f"the qe that is still running runs jobs as {how}", fix=fix)
        return inventory

    async def first_capacity(self) -> orders.Capacity:
        if (capacity := await self._first(orders.Capacity)) is None:
            raise RefusedError("qe has ended", fix=f"see {self._post.log_path}")
        return capacity

    def pid(self) -> int | None:
        return self._post.pid()

    def listen(self, hear: Callable[[orders.FromAgent], None]) -> None:
        self._hear = hear
        while self._early:
            hear(self._early.pop(0))

    def send(self, order: orders.ToAgent) -> None:
        self.connection.send(msgspec.msgpack.encode(order))

    async def dismiss(self) -> None:
        """Returns once qe has ended its jobs, saved what is unacknowledged, and gone."""
        self.send(orders.Exit())
        await self.connection.closed.wait()
        if self._launch:
            await in_thread(self._launch.process.wait)

    async def _first(self, kind: type[_Notice]) -> _Notice | None:
        closed = asyncio.ensure_future(self.connection.closed.wait())
        closed.add_done_callback(lambda _: self._has_come.set())
        try:
            while True:
                for index, notice in enumerate(self._early):
                    if isinstance(notice, kind):
                        del self._early[index]
                        return notice
                if closed.done():
                    return None
                self._has_come.clear()
                await self._has_come.wait()
        finally:
            closed.cancel()

    def _start_if_absent(self) -> None:
        if self._launch and (words := self._launch.last_words()):
            raise RefusedError(f"qe could not start: {words}")
        if self._launches and not self._launch and self._post.pid() is None:
            self._post.refuse_other_host()
            self._launch = Launch(self._post, "qyard.cli.qe", "serve", self._post.directory)

    def _receive(self, payload: bytes, _: Framed) -> None:
        if (notice := _decode(payload)) is None:
            return  # A later qe's.
        if self._hear:
            self._hear(notice)
        else:
            self._early.append(notice)
            self._has_come.set()
