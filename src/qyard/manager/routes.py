"""HTTP: who is calling, which route they want, and how errors look."""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

import msgspec
from aiohttp import web

from qyard.host.accounts import user_name
from qyard.manager.catalog import Caller
from qyard.manager.credentials import Credentials
from qyard.manager.gateway import Gateway
from qyard.manager.listings import Json
from qyard.manager.undelivered import Undelivered
from qyard.model.bodies import decode_body
from qyard.model.errors import InputError, QyardError
from qyard.scheduling.node_view import NodeView
from qyard.spool.packs import MAX_PACK_BYTES, reuse_memory

MAX_QUERY_BYTES = 16 << 20
MAX_PACK_HEADER_BYTES = 64 << 10
PACKS_AT_ONCE = 8  # In memory. More wait in their sockets.
PACK_WITHIN_S = 30
COURIER_HEADER = "Qyard-Courier"  # The caller's; and in an answer, that it has work to do.

_Body = TypeVar("_Body", bound=msgspec.Struct)
_Who = TypeVar("_Who")
Handler = Callable[[web.BaseRequest, _Who], Awaitable[web.StreamResponse]]


class _DeniedError(QyardError):
    pass


class Routes:
    def __init__(
        self, credentials: Credentials, gateway: Gateway, undelivered: Undelivered
    ) -> None:
        self.for_users: dict[str, Handler[Caller]] = {}
        self.for_nodes: dict[str, Handler[NodeView]] = {}
        self._credentials, self._gateway, self._undelivered = credentials, gateway, undelivered
        self._admins = {uid: Caller(user_name(uid), is_admin=True) for uid in (0, os.getuid())}
        self._pack_slots = asyncio.Semaphore(PACKS_AT_ONCE)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if for_node := self.for_nodes.get(request.path):
                return await for_node(request, self._identify_node(request))
            caller = self._identify(request)
            if courier := request.headers.get(COURIER_HEADER):
                caller = replace(caller, courier=courier)
            if (handler := self.for_users.get(request.path)) is None:
                return reply({"cause": f"there is no route {request.path}"}, 404)
            if request.method != "POST":
                return reply({"cause": "every route takes POST"}, 405)
            response = await handler(request, caller)
            if courier and not response.prepared and self._undelivered.of_caller(caller):
                response.headers[COURIER_HEADER] = "wanted"
            return response
        except QyardError as error:
            status = {InputError: 400, _DeniedError: 401}.get(type(error), 409)
            answer: Json = {"cause": error.cause, "fix": error.fix}
            digest = getattr(error, "digest", None)
            response = reply(answer if digest is None else answer | {"damaged": digest}, status)
            if status == 401:
                response.force_close()
            return response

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

        return handle

    def _identify(self, request: web.BaseRequest) -> Caller:
        sock = request.transport.get_extra_info("socket") if request.transport else None
        if sock and sock.family == socket.AF_UNIX:
            peer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
            # Jobs run as the node's user, so other local users need a token as anyone does.
            if admin := self._admins.get(struct.unpack("iII", peer)[1]):
                return admin
        grant = self._credentials.check_bearer(_bearer(request))
        if grant is None or grant.refusal():
            reason = grant.refusal() if grant else "it has no token of this pool"
            raise _DeniedError(
                f"the request is refused: {reason}", fix="qs login, with a new token"
            )
        return Caller(grant.name, is_admin=grant.personal)

    def _identify_node(self, request: web.BaseRequest) -> NodeView:
        if (node := self._gateway.redeem(_bearer(request))) is None:
            raise _DeniedError("the request is refused: it comes from no node's session")
        return node


def taking_json(
    kind: type[_Body], answer: Callable[[_Body, _Who], Awaitable[Json]]
) -> Handler[_Who]:
    async def handle(request: web.BaseRequest, who: _Who) -> web.StreamResponse:
        return reply(await answer(await decode(request, kind), who))

    return handle


async def decode(request: web.BaseRequest, kind: type[_Body]) -> _Body:
    return decode_body(await read(request, MAX_QUERY_BYTES) or b"{}", kind)


async def read(request: web.BaseRequest, limit: int) -> bytes:
    pieces, size = list[bytes](), 0
    while max(size, request.content_length or 0) <= limit:
        if not (data := await request.content.readany()):
            return b"".join(pieces)
        pieces.append(data)
        size += len(data)
    raise InputError(f"the request is larger than the limit of {limit:,} bytes")


def reply(answer: Json, status: int = 200) -> web.Response:
    body = msgspec.json.encode(answer)
    return web.Response(body=body, status=status, content_type="application/json")


def _bearer(request: web.BaseRequest) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _hang_up(request: web.BaseRequest) -> web.Response:
    """To the caller it is a break, after which it goes on."""
    if request.transport:
        request.transport.abort()
    return reply({"cause": "the pack took too long"}, 408)
