"""Calls to a pool, which carry on across a restart of its manager."""

import contextlib
import json
import os
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any

from qyard.client.courier_post import CourierPost
from qyard.client.endpoints import Endpoint
from qyard.client.http import Response, exchange
from qyard.model.errors import DamagedError, InputError, NoRoomError, RefusedError, UnreachableError
from qyard.model.limits import MAX_BODY_BYTES
from qyard.model.text import native, portable

Json = dict[str, Any]

FIRST_CONTACT_PATIENCE_S = 2
TAKEOVER_PATIENCE_S = 15  # In its place, if the pool can have a standby.
PATIENCE_S = 300  # For a manager that has been reached before.
ANSWER_TIMEOUT_S = 120
SAY_SO_AFTER_S = 3
LONG_POLL_S = 5


def encode(request: Json) -> bytes:
    try:
        body = portable(json.dumps(request, ensure_ascii=False, allow_nan=False)).encode()
    except (ValueError, TypeError) as error:
        raise InputError(f"the request cannot be written down: {error}") from None
    if len(body) > MAX_BODY_BYTES:
        cause = f"the request has {len(body):,} bytes, and the limit is {MAX_BODY_BYTES:,}"
        raise InputError(cause, fix="submit the jobs in several pieces")
    return body


def decode(body: bytes) -> Json:
    answer: Json = json.loads(native(body.decode()).decode("utf-8", "surrogateescape"))
    return answer


@contextlib.contextmanager
def repeatable_with(key: str) -> Iterator[None]:
    """A submission whose answer never came may have been queued."""
    try:
        yield
    except UnreachableError as error:
        fix = f"{error.fix}; then repeat this with --key {key}, which is safe"
        raise UnreachableError(error.cause, fix=fix) from None


class Connection:
    """Safe to use from several threads: each call takes a socket of its own."""

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        as_courier: str = "",
        first_patience_s: float = FIRST_CONTACT_PATIENCE_S,
    ) -> None:
        self.endpoint, self.courier = endpoint, CourierPost(endpoint)
        self._as_courier, self._first_patience_s = as_courier, first_patience_s
        self._idle: list[socket.socket] = []
        self._process = os.getpid()
        self._has_reached, self._trouble = False, ""

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def call(self, route: str, request: Json, patience_s: float = PATIENCE_S) -> Json:
        return decode(self.fetch(route, request, patience_s).body)

    def fetch(
        self,
        route: str,
        request: Json,
        patience_s: float = PATIENCE_S,
        payload: bytes | None = None,
    ) -> Response:
        """Repeats the request until it is answered, so it must be one that can be repeated."""
        body, failing_since, has_said_so, pause_s = encode(request), None, False, 0.01
        body += b"" if payload is None else b"\n" + payload
        while True:
            self.endpoint.prepare(first_use=not self._has_reached)
            try:
                return _checked(self._exchange(f"/v1/{route}", body))
            except NoRoomError as error:
                if not self._as_courier:  # Nobody is there to try again.
                    raise
                self._tell_of(error.cause.partition(", so ")[0])
                failing_since = None
            except OSError as error:
                failing_since = failing_since or time.monotonic()
                waited_s = time.monotonic() - failing_since
                trouble = f"the pool at {self.endpoint.name} does not answer"
                if waited_s >= (patience_s if self._has_reached else self._first_patience()):
                    cause = f"{trouble}: {error.strerror or error}"
                    raise UnreachableError(cause, fix=self.endpoint.silence_fix) from None
                if waited_s > SAY_SO_AFTER_S and not has_said_so:
                    print(f"qs: {trouble}; still trying", file=sys.stderr)
                    has_said_so = True
            time.sleep(pause_s := min(pause_s * 2, 1))

    def _first_patience(self) -> float:
        may_take_over = self._first_patience_s and self.endpoint.has_standby
        return TAKEOVER_PATIENCE_S if may_take_over else self._first_patience_s

    def _exchange(self, route: str, body: bytes) -> Response:
        if self._process != os.getpid():  # On a socket shared by a fork, answers would cross.
            self._idle, self._process = [], os.getpid()
        try:
            sock = self._idle.pop()
        except IndexError:
            sock = self.endpoint.open()
            sock.settimeout(ANSWER_TIMEOUT_S)
            self._has_reached = True
        try:
            response = exchange(
                sock, route, body, self.endpoint.bearer, self._as_courier or self.courier.name
            )
        except BaseException:
            sock.close()
            raise
        self._idle.append(sock)
        if trouble := response.headers.get("qyard-trouble"):
            self._tell_of(trouble)
        if "qyard-courier" in response.headers and not self._as_courier:
            self.courier.revive()
        return response

    def _tell_of(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            with contextlib.suppress(OSError):  # Our own log may be on that disk.
                os.write(2, f"qs: warning: {trouble}, so results wait on their nodes\n".encode())


def _checked(response: Response) -> Response:
    if response.status == 200:
        return response
    if not response.headers.get("content-type", "").startswith("application/json"):
        raise RefusedError(f"qm failed with HTTP status {response.status}", fix="see its log")
    error = decode(response.body)
    if "damaged" in error:
        raise DamagedError(error["cause"], error["damaged"])
    kind = {400: InputError, 507: NoRoomError}.get(response.status, RefusedError)
    raise kind(error["cause"], fix=error.get("fix", ""))
