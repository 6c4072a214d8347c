"""HTTP: who is calling, which route they want, and how errors look."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from qyard.manager.catalog import Caller
from qyard.manager.doors.access import COURIER_HEADER, Access, DeniedError, TooManyError, bearer_of
from qyard.manager.doors.doorway import STALL_S
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.journal import Journal
from qyard.manager.queue.listings import Json
from qyard.manager.requests import Nothing
from qyard.manager.sessions.gateway import Gateway
from qyard.model.bodies import decode_body
from qyard.model.errors import InputError, NoRoomError, QyardError
from qyard.model.variants import spelt_out
from qyard.scheduling.node_view import NodeView
from qyard.spool.packs import MAX_PACK_BYTES, reuse_memory

MAX_QUERY_BYTES = 16 << 20
MAX_PACK_HEADER_BYTES = 64 << 10
PACKS_AT_ONCE = 8  # In memory. More wait in their sockets.
PACK_WITHIN_S = 30
LARGE_BYTES = 1 << 20
LARGE_AT_ONCE = 3  # Packs and large bodies of one user or node, who thus cannot take all turns.
_STATUSES = {InputError: 400, DeniedError: 401, TooManyError: 429, NoRoomError: 507}
# While the store cannot be written the others are refused. A submit sees to that itself.
_SERVED_IN_A_STALL = frozenset(
    f"/v1/{name}"
    for names in (
        ("whoami", "logout", "routes", "terms", "review", "exec", "submit", "submit_workflow"),
        ("jobs", "submissions", "workflow_nodes", "graph", "output", "short_outputs", "why"),
        ("nodes", "sites", "pilots", "shares", "wait", "harvest", "announced", "deliveries"),
        ("changes", "history", "summaries", "histograms", "attempts", "outline"),
        ("node_map", "node", "usage", "failures", "holds", "metrics", "openapi.json"),
    )
    for name in names
)
TAKING_GET = ("/v1/health", "/v1/metrics", "/v1/openapi.json")  # Their callers can do no other.
_ALSO_GET = f"only {', '.join(TAKING_GET)} also take GET"
TROUBLE_HEADER = "Qyard-Trouble"

_Body = TypeVar("_Body", bound=msgspec.Struct)
_Who = TypeVar("_Who")
Handler = Callable[[web.BaseRequest, _Who], Awaitable[web.StreamResponse]]


class _StalledError(Exception):
    """The rest of a body does not come."""


class Routes:
    """The table that a route is in says who may call it. A user's handler gets at jobs only
    through the `Catalog`, to which another's job does not exist."""

    def __init__(
        self, access: Access, gateway: Gateway, undelivered: Undelivered, journal: Journal
    ) -> None:
        self.for_anyone: dict[str, Handler[None]] = {}
        self.for_users: dict[str, Handler[Caller]] = {}
        self.for_admins: dict[str, Handler[Caller]] = {}
        self.for_nodes: dict[str, Handler[NodeView]] = {}
        self._access, self._gateway, self._undelivered = access, gateway, undelivered
        self._journal = journal
        self._pack_slots = asyncio.Semaphore(PACKS_AT_ONCE)
        self._pack_handlers: set[object] = set()
        self._turns = WeakValueDictionary[object, asyncio.Semaphore]()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            is_get = request.method in ("GET", "HEAD") and request.path in TAKING_GET
            if not (is_get or request.method == "POST"):
                return reply({"cause": f"every route takes POST; {_ALSO_GET}"}, 405)
            if for_node := self.for_nodes.get(request.path):
                node = self._identify_node(request)
                return await self._in_turn(for_node, request, node, node)
            if for_anyone := self.for_anyone.get(request.path):
                response = await for_anyone(request, None)
                response.force_close()
                return response
            async with self._access.admitting(request) as caller:
                return await self._serve_user(request, caller)
        except _StalledError:
            return _hang_up(request)
        except QyardError as error:
            if request.writer.output_size:  # Broken off in the middle of a pack.
                return _hang_up(request)
            status = _STATUSES.get(type(error), 409)
            answer: Json = {"cause": error.cause, "fix": error.fix}
            digest = getattr(error, "digest", None)
            response = reply(answer if digest is None else answer | {"damaged": digest}, status)
            if status in (401, 429) or request.path in self.for_anyone:
                response.force_close()
            return response

    async def describe(self, request: Nothing, caller: Caller) -> Json:
        return {"routes": self.callers()}

    def callers(self) -> dict[str, str]:
        tables: dict[str, Iterable[str]] = {"anyone": self.for_anyone, "user": self.for_users}
        tables |= {"admin": self.for_admins, "node": self.for_nodes}
        return {path: who for who, table in tables.items() for path in table}

    async def _serve_user(self, request: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        if handler := self.for_admins.get(request.path):
            caller.require_admin(f"use {request.path.rpartition('/')[2]}")
        elif (handler := self.for_users.get(request.path)) is None:
            return reply({"cause": f"there is no route {request.path}"}, 404)
        if request.path not in _SERVED_IN_A_STALL:
            self._journal.require_writable()
        response = await self._in_turn(handler, request, caller, caller.name)
        if self._journal.trouble and not response.prepared:
            response.headers[TROUBLE_HEADER] = self._journal.trouble
        if caller.courier and not response.prepared and self._undelivered.of_caller(caller):
            response.headers[COURIER_HEADER] = "wanted"
        return response

    async def _in_turn(
        self, handler: Handler[_Who], request: web.BaseRequest, who: _Who, key: object
    ) -> web.StreamResponse:
        size = request.content_length
        is_small = not request.body_exists if size is None else size <= LARGE_BYTES
        if is_small and handler not in self._pack_handlers:
            return await handler(request, who)
        async with self._turns.setdefault(key, asyncio.Semaphore(LARGE_AT_ONCE)):
            return await handler(request, who)

    def taking_pack(
        self, kind: type[_Body], answer: Callable[[_Body, memoryview, _Who], Awaitable[Json]]
    ) -> Handler[_Who]:
        async def handle(request: web.BaseRequest, who: _Who) -> web.StreamResponse:
            reuse_memory()
            async with self._pack_slots:
                try:
                    async with asyncio.timeout(PACK_WITHIN_S):
                        body = await read(request, MAX_PACK_BYTES + MAX_PACK_HEADER_BYTES)
                except TimeoutError:
                    return _hang_up(request)
                end = max(0, body.find(b"\n", 0, MAX_PACK_HEADER_BYTES))
                header = decode_body(body[:end], kind)
                return reply(await answer(header, memoryview(body)[end + 1 :], who))

        self._pack_handlers.add(handle)
        return handle

    def giving_pack(
        self, kind: type[_Body], answer: Callable[[_Body, _Who], Awaitable[bytes]]
    ) -> Handler[_Who]:
        async def handle(request: web.BaseRequest, who: _Who) -> web.StreamResponse:
            asked = await decode(request, kind)
            reuse_memory()
            async with self._pack_slots:
                body = await answer(asked, who)
                response = web.Response(body=body, content_type="application/octet-stream")
                try:
                    async with asyncio.timeout(PACK_WITHIN_S):
                        await response.prepare(request)
                        await response.write_eof()
                except (TimeoutError, ConnectionError):
                    _hang_up(request)
                response.body = None  # The connection keeps its last response.
                return response

        self._pack_handlers.add(handle)
        return handle

    def _identify_node(self, request: web.BaseRequest) -> NodeView:
        if (node := self._gateway.redeem(bearer_of(request))) is None:
            raise DeniedError("the request is refused: it comes from no node's session")
        self._access.let_stay(request)
        return node


def taking_json(
    kind: type[_Body], answer: Callable[[_Body, _Who], Awaitable[Json | msgspec.Struct]]
) -> Handler[_Who]:
    async def handle(request: web.BaseRequest, who: _Who) -> web.StreamResponse:
        return reply(await answer(await decode(request, kind), who))

    return handle


async def decode(request: web.BaseRequest, kind: type[_Body]) -> _Body:
    return decode_body(await read(request, MAX_QUERY_BYTES) or b"{}", kind)


async def read(request: web.BaseRequest, limit: int) -> bytes:
    pieces, size = list[bytes](), 0
    while max(size, request.content_length or 0) <= limit:
        if not (data := await _next_piece(request)):
            return b"".join(pieces)
        pieces.append(data)
        size += len(data)
    raise InputError(f"the request is larger than the limit of {limit:,} bytes")


async def _next_piece(request: web.BaseRequest) -> bytes:
    content = request.content
    try:
        if content.is_eof():
            return content.read_nowait()
        async with asyncio.timeout(STALL_S):
            return await content.readany()
    except TimeoutError:
        raise _StalledError from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise InputError("the request's body is malformed, or was broken off") from None


def reply(answer: Json | msgspec.Struct, status: int = 200) -> web.Response:
    body = msgspec.json.encode(answer, enc_hook=spelt_out)
    return web.Response(body=body, status=status, content_type="application/json")


def _hang_up(request: web.BaseRequest) -> web.Response:
    """To the caller it is a break, after which it goes on."""
    if request.transport:
        request.transport.abort()
    return reply({"cause": "the request took too long"}, 408)
