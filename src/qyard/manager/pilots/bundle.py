"""This installation of qyard as one archive, for pilots on nodes that do not see it."""

import asyncio
import hashlib
import importlib.util
import os
import platform
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web

from qyard.manager.doors.access import Access, DeniedError, bearer_of
from qyard.manager.doors.credentials import Credentials
from qyard.manager.doors.routes import reply
from qyard.manager.queue.listings import Json
from qyard.model.errors import RefusedError

# What qd, qe and the look-alike commands import. A pilot's node may well lack any of them.
MODULES = ("qyard", "msgspec", "cryptography", "_cffi_backend", "psutil", "uvloop", "regex")
MODULES_IF_PRESENT = ("typing_extensions", "cloudpickle", "pynvml")
_NOT_NEEDED = (".pyc", ".pyi", ".pyx", ".pxd", ".pxi", ".c", ".h")
DOWNLOADS_AT_ONCE = 16
DOWNLOAD_WITHIN_S = 300


class Bundle:
    def __init__(self, path: str, credentials: Credentials, access: Access) -> None:
        self._path, self._credentials, self._access = path, credentials, access
        self._about: Json | None = None
        self._packing, self._downloads = asyncio.Lock(), asyncio.Semaphore(DOWNLOADS_AT_ONCE)

    async def about(self, request: web.BaseRequest, _: None) -> web.StreamResponse:
        return reply(await self._prepare(request))

    async def content(self, request: web.BaseRequest, _: None) -> web.StreamResponse:
        await self._prepare(request)
        response = web.StreamResponse()
        response.content_length = os.path.getsize(self._path)
        try:
            async with self._downloads, asyncio.timeout(DOWNLOAD_WITHIN_S):
                await response.prepare(request)
                with open(self._path, "rb") as file:
                    while data := await asyncio.to_thread(file.read, 1 << 20):
                        await response.write(data)
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
        return response

    async def _prepare(self, request: web.BaseRequest) -> Json:
        found = self._credentials.check_bearer(bearer_of(request), "node")
        if refusal := found[1].refusal() if found else "it has no node's token":
            raise DeniedError(f"the request is refused: {refusal}")
        self._access.let_stay(request)
        return await asyncio.shield(self._pack_once())

    async def _pack_once(self) -> Json:
        async with self._packing:
            if self._about is None or not os.path.exists(self._path):
                try:
                    self._about = await asyncio.to_thread(_pack, self._path)
                except OSError as error:
                    raise RefusedError(f"qm cannot pack its installation: {error}") from None
            return self._about


def _pack(path: str) -> Json:
    """The same files give the same bytes, so nodes' copies outlast a restart of qm."""
    files = dict(sorted(_files()))
    with zipfile.ZipFile(draft := f"{path}.new", "w") as archive:
        for name, source in files.items():
            archive.writestr(zipfile.ZipInfo(name), source.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    with open(draft, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    os.replace(draft, path)
    python = "{}.{}".format(*sys.version_info)
    return {"sha256": digest, "files": len(files), "python": python, "machine": platform.machine()}


def _files() -> Iterator[tuple[str, Path]]:
    for module in (*MODULES, *MODULES_IF_PRESENT):
        if (spec := importlib.util.find_spec(module)) is None or spec.origin is None:
            continue
        top = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        libraries = top.parent / f"{module.strip('_').partition('_')[0]}.libs"  # A wheel's own.
        for path in (top, *top.rglob("*"), *libraries.glob("*")):
            if (
                path.is_file()
                and path.suffix not in _NOT_NEEDED
                and "__pycache__" not in path.parts
            ):
                yield str(path.relative_to(top.parent)), path
