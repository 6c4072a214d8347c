"""qd's connection to qe, which it finds by its socket or else starts."""

import asyncio
from collections.abc import Callable

import msgspec

from qyard.host.launch import Launch
from qyard.host.state_dir import Post
from qyard.model import orders
from qyard.model.errors import RefusedError
from qyard.wire.framed_protocol import Framed

_decode = msgspec.msgpack.Decoder(orders.Notice).decode
POLL_S = 0.005


class AgentLink:
    def __init__(self, directory: str) -> None:
        self._post = Post(directory, "qe")
        self._launch: Launch | None = None
        self._notices: asyncio.Queue[orders.Notice] = asyncio.Queue()
        self._on_progress: Callable[[orders.Progress], None] | None = None
        self.connection = Framed(self._receive)

    async def attach(self) -> orders.Inventory:
        while True:
            try:
                sock = self._post.connect()
            except (FileNotFoundError, ConnectionRefusedError):
                self._start_if_absent()
                await asyncio.sleep(POLL_S)
                continue
            self.connection = Framed(self._receive)
            loop = asyncio.get_running_loop()
            await loop.create_unix_connection(lambda: self.connection, sock=sock)
            first = asyncio.ensure_future(self._notices.get())
            closed = asyncio.ensure_future(self.connection.closed.wait())
            await asyncio.wait((first, closed), return_when=asyncio.FIRST_COMPLETED)
            closed.cancel()
            if not first.cancel() and isinstance(inventory := first.result(), orders.Inventory):
                return inventory

    def pid(self) -> int | None:
        return self._post.pid()

    def listen(self, on_progress: Callable[[orders.Progress], None]) -> None:
        self._on_progress = on_progress
        while not self._notices.empty():
            if isinstance(notice := self._notices.get_nowait(), orders.Progress):
                on_progress(notice)

    def send(self, order: orders.Order) -> None:
        self.connection.send(msgspec.msgpack.encode(order))

    async def dismiss(self) -> None:
        """Returns once qe has ended its jobs, saved what is unacknowledged, and gone."""
        self.send(orders.Exit())
        await self.connection.closed.wait()
        if self._launch:
            await asyncio.to_thread(self._launch.process.wait)

    def _start_if_absent(self) -> None:
        if self._launch and (words := self._launch.last_words()):
            raise RefusedError(f"qe could not start: {words}")
        if not self._launch and self._post.pid() is None:
            self._post.refuse_other_host()
            self._launch = Launch(self._post, "qyard.cli.qe", "serve", self._post.directory)

    def _receive(self, payload: bytes, _: Framed) -> None:
        notice = _decode(payload)
        if self._on_progress and isinstance(notice, orders.Progress):
            self._on_progress(notice)
        else:
            self._notices.put_nowait(notice)
