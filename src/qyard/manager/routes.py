"""HTTP: who is calling, which route they want, and how errors look."""

import asyncio
import os
import pwd
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiohttp import web

from qyard.manager import requests
from qyard.manager.administering import Administering
from qyard.manager.catalog import Caller
from qyard.manager.commands import Commands
from qyard.manager.credentials import Credentials
from qyard.manager.explaining import Explaining
from qyard.manager.listings import Json, Listings
from qyard.manager.outputs import Outputs
from qyard.manager.waiting import Waiting
from qyard.model.bodies import decode_body
from qyard.model.errors import InputError, QyardError
from qyard.model.limits import MAX_BODY_BYTES
from qyard.model.validation import decode_submission

MAX_QUERY_BYTES = 16 << 20
CHECK_IN_THREAD_BYTES = 32 << 10

_Body = TypeVar("_Body", bound=msgspec.Struct)
_Handler = Callable[[web.BaseRequest, Caller], Awaitable[web.Response]]


class _DeniedError(QyardError):
    pass


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class Routes:
    def __init__(
        self,
        credentials: Credentials,
        commands: Commands,
        listings: Listings,
        waiting: Waiting,
        outputs: Outputs,
        explaining: Explaining,
        administering: Administering,
    ) -> None:
        self._credentials, self._commands, self._outputs = credentials, commands, outputs
        self._admins = {uid: Caller(user_name(uid), is_admin=True) for uid in (0, os.getuid())}
        self._handlers: dict[str, _Handler] = {
            "/v1/submit": self._submit,
            "/v1/act": _json(requests.Command, commands.act),
            "/v1/jobs": _json(requests.Query, listings.jobs),
            "/v1/submissions": _json(requests.Query, listings.submissions),
            "/v1/wait": _json(requests.Wait, waiting.wait),
            "/v1/harvest": _json(requests.Harvest, waiting.harvest),
            "/v1/output": self._output,
            "/v1/nodes": _json(requests.NodeQuery, listings.nodes),
            "/v1/why": _json(requests.JobIds, explaining.why),
            "/v1/shares": _json(requests.Nothing, administering.shares),
            "/v1/drain": _json(requests.Drain, administering.drain),
            "/v1/forget": _json(requests.NodeName, administering.forget),
        }

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            caller = self._identify(request)
            if (handler := self._handlers.get(request.path)) is None:
                return _reply({"cause": f"there is no route {request.path}"}, 404)
            if request.method != "POST":
                return _reply({"cause": "every route takes POST"}, 405)
            return await handler(request, caller)
        except QyardError as error:
            status = {InputError: 400, _DeniedError: 401}.get(type(error), 409)
            response = _reply({"cause": error.cause, "fix": error.fix}, status)
            if status == 401:
                response.force_close()
            return response

    def _identify(self, request: web.BaseRequest) -> Caller:
        sock = request.transport.get_extra_info("socket") if request.transport else None
        if sock and sock.family == socket.AF_UNIX:
            peer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
            # Jobs run as the node's user, so other local users need a token as anyone does.
            if admin := self._admins.get(struct.unpack("iII", peer)[1]):
                return admin
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        grant = self._credentials.check_bearer(bearer)
        if grant is None or grant.refusal():
            reason = grant.refusal() if grant else "it has no token of this pool"
            raise _DeniedError(
                f"the request is refused: {reason}", fix="qs login, with a new token"
            )
        return Caller(grant.name, is_admin=grant.personal)

    async def _submit(self, request: web.BaseRequest, caller: Caller) -> web.Response:
        body = await _read(request, MAX_BODY_BYTES)
        if len(body) > CHECK_IN_THREAD_BYTES:
            submission = await asyncio.to_thread(decode_submission, body)
        else:
            submission = decode_submission(body)
        return _reply(await self._commands.submit(submission, caller))

    async def _output(self, request: web.BaseRequest, caller: Caller) -> web.Response:
        piece = await self._outputs.read(await _decode(request, requests.OutputQuery), caller)
        headers = {
            "Qyard-Attempt": str(piece.attempt),
            "Qyard-Latest": str(piece.latest),
            "Qyard-Status": piece.status,
        }
        return web.Response(
            body=piece.data, headers=headers, content_type="application/octet-stream"
        )


def _json(kind: type[_Body], answer: Callable[[_Body, Caller], Awaitable[Json]]) -> _Handler:
    async def handle(request: web.BaseRequest, caller: Caller) -> web.Response:
        return _reply(await answer(await _decode(request, kind), caller))

    return handle


async def _decode(request: web.BaseRequest, kind: type[_Body]) -> _Body:
    return decode_body(await _read(request, MAX_QUERY_BYTES) or b"{}", kind)


async def _read(request: web.BaseRequest, limit: int) -> bytes:
    body = bytearray()
    while max(len(body), request.content_length or 0) <= limit:
        if not (data := await request.content.readany()):
            return bytes(body)
        body += data
    raise InputError(f"the request is larger than the limit of {limit:,} bytes")


def _reply(answer: Json, status: int = 200) -> web.Response:
    body = msgspec.json.encode(answer)
    return web.Response(body=body, status=status, content_type="application/json")
