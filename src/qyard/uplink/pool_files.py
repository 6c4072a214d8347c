"""Requests to the manager about files. They are made from threads, and outlast any break."""

import contextlib
import json
import logging
import socket
import threading
import time
from collections.abc import Callable
from itertools import count, takewhile

from qyard.client.http import Response, exchange
from qyard.model.errors import DamagedError, RefusedError
from qyard.wire import tls
from qyard.wire.addresses import Address, format_address
from qyard.wire.vigilance import break_on_silence

CONNECT_TIMEOUT_S, ANSWER_TIMEOUT_S = 10, 60
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 4
WARN_AFTER_TRIES = 5
IDLE_S = 5

# Where the manager is, its certificate's fingerprint, and a ticket. None without a session.
Introduction = Callable[[], tuple[Address, bytes, str] | None]

log = logging.getLogger(__name__)


class AbandonedError(Exception):
    """Nobody wants the answer any more."""


class PoolFiles:
    def __init__(self, introduce: Introduction, has_standby: bool) -> None:
        self._introduce, self._has_standby = introduce, has_standby
        self._idle: list[socket.socket] = []
        self._used_s = 0.0
        self._has_closer = False
        self._lock = threading.Lock()

    def call(
        self,
        route: str,
        request: object,
        is_wanted: Callable[[], bool] = lambda: True,
        payload: bytes | None = None,
    ) -> bytes:
        body = json.dumps(request).encode() + (b"" if payload is None else b"\n" + payload)
        for tries in takewhile(lambda _: is_wanted(), count()):
            try:
                response = self._exchange(f"/node/{route}", body)
            except (OSError, RefusedError) as error:
                if tries == WARN_AFTER_TRIES:
                    log.warning("a transfer has broken off, and will go on: %s", error)
            else:
                if response.status == 200:
                    return response.body
                if response.status in (400, 409, 507):
                    answer = json.loads(response.body)
                    if "damaged" in answer:
                        raise DamagedError(answer["cause"], answer["damaged"])
                    raise RefusedError(answer["cause"])
            time.sleep(min(FIRST_PAUSE_S * 2 ** min(tries, 16), LONGEST_PAUSE_S))
        raise AbandonedError

    def _exchange(self, route: str, body: bytes) -> Response:
        if (introduction := self._introduce()) is None:
            raise RefusedError("the node has no session")
        address, fingerprint, ticket = introduction
        with self._lock:
            sock = self._idle.pop() if self._idle else None
        if sock is None:
            sock = _connect(address, fingerprint)
            if self._has_standby:
                break_on_silence(sock)
        try:
            response = exchange(sock, route, body, ticket)
        except BaseException:
            sock.close()
            raise
        with self._lock:
            self._idle.append(sock)
            self._used_s = time.monotonic()
            if not self._has_closer:
                with contextlib.suppress(RuntimeError):  # No thread can be had just now.
                    threading.Thread(target=self._close_when_idle, daemon=True).start()
                    self._has_closer = True
        return response

    def _close_when_idle(self) -> None:
        """So that the manager holds no descriptor for a node that moves no files."""
        while True:
            time.sleep(IDLE_S)
            with self._lock:
                if time.monotonic() - self._used_s >= IDLE_S:
                    while self._idle:
                        self._idle.pop().close()
                    self._has_closer = False
                    return


def _connect(address: Address, fingerprint: bytes) -> socket.socket:
    with contextlib.ExitStack() as stack:
        plain = stack.enter_context(socket.create_connection(address, CONNECT_TIMEOUT_S))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secured = stack.enter_context(tls.client_context(tls.HTTP).wrap_socket(plain))
        tls.check_pin(secured, fingerprint, format_address(address))
        secured.settimeout(ANSWER_TIMEOUT_S)
        stack.pop_all()
    return secured
