"""HTTP on loopback: the page's files for anybody, and the pool for a browser that has a key."""

import asyncio
import logging
import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from threading import Thread

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from qyard.client.connection import Connection
from qyard.model.bodies import decode_body
from qyard.model.errors import InputError, QyardError, UnreachableError
from qyard.web import relay
from qyard.web.passes import Passes, uid_at

MAX_BODY_BYTES = 64 << 10
BODY_WITHIN_S = 10
CALLS_AT_ONCE = 24

# Any port, since ssh may forward another. It is the name that gives a rebound domain away.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATUSES = {InputError: 400, UnreachableError: 503}


class _Opening(msgspec.Struct):
    token: str


class Server:
    def __init__(self, connection: Connection, passes: Passes) -> None:
        self._connection, self._passes = connection, passes
        self._calls = {f"/api/{name}": call for name, call in relay.calls(connection).items()}
        self._files = dict(_read_files(files("qyard.web") / "page", ""))
        self._files["/"] = self._files.pop("/index.html")
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)

    async def serve(self, listener: socket.socket) -> None:
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        server = web.Server(self._handle, access_log=None, auto_decompress=False)
        async with await asyncio.get_running_loop().create_server(server, sock=listener) as door:
            try:
                await asyncio.Event().wait()
            finally:
                door.close()
                await server.shutdown(0.01)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        try:
            response = await self._answer(request)
        except QyardError as error:
            if isinstance(error, UnreachableError):
                self._connection.close()  # Its other idle sockets are as dead.
            response = _refusal(_STATUSES.get(type(error), 409), error.cause, error.fix)
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not _OWN_HOST.fullmatch(host):
            return _refusal(403, "this page is served only as 127.0.0.1 or localhost")
        if origin != f"http://{host}" and (origin is not None or request.method != "GET"):
            return _refusal(403, "the request does not come from this page")
        if request.method == "GET" and (file := self._files.get(request.path)):
            return web.Response(body=file[0], content_type=file[1], charset="utf-8")
        if request.method == "POST" and request.path == "/open":
            return self._open(request, decode_body(await _body(request), _Opening))
        if request.method != "POST" or (call := self._calls.get(request.path)) is None:
            return _refusal(404, "there is no such page")
        if not self._passes.admits(request.headers.get("Qyard-Key", "")):
            return _refusal(401, "this browser has not been let in")
        body = await _body(request)
        async with self._turns:
            return _json(await _in_a_thread(partial(call, body)))

    def _open(self, request: web.BaseRequest, opening: _Opening) -> web.Response:
        def find_uid() -> int | None:
            theirs, ours = (request.get_extra_info(end) for end in ("peername", "sockname"))
            return uid_at(theirs, ours) if theirs and ours else None

        if (key := self._passes.redeem(opening.token, find_uid)) is None:
            return _refusal(401, "this link has been used, or is not for this browser")
        return _json(msgspec.json.encode({"key": key}))


def _read_files(directory: Traversable, path: str) -> Iterator[tuple[str, tuple[bytes, str]]]:
    """Once, so that no request ever names a file."""
    for entry in directory.iterdir():
        if entry.is_dir():
            yield from _read_files(entry, f"{path}/{entry.name}")
        elif kind := _TYPES.get(entry.name.rpartition(".")[2]):
            yield f"{path}/{entry.name}", (entry.read_bytes(), kind)


async def _body(request: web.BaseRequest) -> bytes:
    if request.content_length is None or request.content_length > MAX_BODY_BYTES:
        raise InputError(f"a request must state its length, of at most {MAX_BODY_BYTES:,} bytes")
    try:
        return await asyncio.wait_for(request.read(), BODY_WITHIN_S)
    except (OSError, web.RequestPayloadError, HttpProcessingError):
        raise InputError("the request's body is malformed, or was broken off") from None


async def _in_a_thread(call: Callable[[], bytes]) -> bytes:
    """Not in an executor, whose threads would delay Ctrl-C until their long polls had ended."""
    outcome = Future[bytes]()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A stranger's bad HTTP must not write on the user's terminal."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


def _refusal(status: int, cause: str, fix: str = "") -> web.Response:
    cause, fix = (text.encode("utf-8", "replace").decode() for text in (cause, fix))
    return _json(msgspec.json.encode({"cause": cause, "fix": fix}), status)
