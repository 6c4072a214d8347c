"""A runner's sources of inputs: its node's depot and files, and the web."""

import contextlib
import json
import os
import signal
import socket
import stat
from collections.abc import Iterator, Mapping

from qyard.host.state_dir import Post
from qyard.model.text import native
from qyard.runner.spawn import InputFailedError
from qyard.runner.tether import Wait
from qyard.spool.blobs import CHUNK_BYTES

MAX_BLOBS_AT_ONCE = 64
URL_TIMEOUT_S = 30
LISTEN_EVERY_S = 0.1
URL_TRIES = 5  # In a row, without a byte gained.


class Supply:
    def __init__(self, node_directory: str, serial: int, owner: str, wait: Wait) -> None:
        self._post, self._asker, self._wait = Post(node_directory, "qd"), (serial, owner), wait
        self._sock: socket.socket | None = None

    def close(self) -> None:
        if self._sock:
            self._sock.close()
        self._sock = None

    def open(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Descriptors, by digest. If qd is away, it waits for the next."""
        while True:
            try:
                failure, opened = self._ask(sizes)
            except OSError:
                self.close()
                self._wait(0.2, None)
                continue
            if failure:
                raise InputFailedError(*failure)
            return dict(zip(sizes, opened, strict=True))

    def download(self, url: str, target: int) -> None:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.parse import quote

        if url.lower().startswith("file://"):
            return self._copy(native(url[len("file://") :]), target)
        url = quote(native(url), safe="%/:?#[]@!$&'()*+,;=")  # Spaces, and what is not ASCII.
        tries, most, validator = 0, 0, list[str]()
        while True:
            try:
                with self._listening():
                    return self._download(url, target, validator)
            except HTTPError as error:
                cause = f"the server answered {error.code} {error.reason}"
                tries = tries if error.code >= 500 or error.code in (408, 429) else URL_TRIES
            except (OSError, HTTPException) as error:
                cause = str(
                    getattr(error, "reason", None) or getattr(error, "strerror", None) or error
                )
            except ValueError as error:
                cause, tries = str(error), URL_TRIES
            size = os.fstat(target).st_size  # It falls if the server can only begin again.
            tries, most = (0, size) if size > most else (tries + 1, most)
            if tries >= URL_TRIES:
                raise InputFailedError(cause)
            self._wait(0.1 * 2**tries, None)

    def _copy(self, path: bytes, target: int) -> None:
        """A file of this node, read with the owner's rights. Opening a pipe must not block."""
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise InputFailedError(error.strerror or "") from None
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise InputFailedError("it is not a regular file")
            with open(target, "wb", closefd=False) as copy:
                while data := os.read(descriptor, CHUNK_BYTES):
                    copy.write(data)
                    self._wait(0, None)
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        """By a signal, so that an order is heard even while a server keeps silent."""

        def listen(*_: object) -> None:
            if is_on:
                self._wait(0, None)
                signal.setitimer(signal.ITIMER_REAL, LISTEN_EVERY_S)

        is_on = True
        signal.signal(signal.SIGALRM, listen)
        try:
            listen()
            yield
        finally:
            is_on = False
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _ask(self, sizes: Mapping[str, int]) -> tuple[list[str] | None, list[int]]:
        self._sock = sock = self._sock or self._post.connect()
        sock.sendall(json.dumps([*self._asker, sizes]).encode() + b"\n")
        while not self._wait(60, sock.fileno()):
            pass
        line, opened, _, _ = socket.recv_fds(sock, 1 << 16, MAX_BLOBS_AT_ONCE)
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        return json.loads(line), opened

    def _download(self, url: str, target: int, validator: list[str]) -> None:
        """Goes on from the file's end, if the server can and its content is still the same."""
        from http.client import IncompleteRead
        from urllib import request

        opener = request.OpenerDirector()  # `build_opener` would follow a redirect to ftp.
        for name in ("Proxy", "HTTP", "HTTPS", "HTTPRedirect", "HTTPDefaultError", "Unknown"):
            opener.add_handler(getattr(request, f"{name}Handler")())
        opener.add_handler(request.HTTPErrorProcessor())
        offset = os.fstat(target).st_size
        headers = {"User-Agent": "qyard"} | ({"Range": f"bytes={offset}-"} if offset else {})
        headers |= {"If-Range": validator[0]} if offset and validator else {}
        with opener.open(request.Request(url, headers=headers), timeout=URL_TIMEOUT_S) as response:
            if not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
                os.ftruncate(target, offset := 0)
                validator[:] = filter(None, map(response.headers.get, ("ETag", "Last-Modified")))
            while data := response.read1(CHUNK_BYTES):
                while data:
                    written = os.pwrite(target, data, offset)
                    offset, data = offset + written, data[written:]
            if response.length:
                raise IncompleteRead(b"", response.length)
