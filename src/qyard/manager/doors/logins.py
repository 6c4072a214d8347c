"""The routes that trade a password for a token, and that take tokens back."""

import asyncio
import logging
import math
import time

from aiohttp import web
from msgspec.structs import replace

from qyard.host.logs import about
from qyard.manager.catalog import Caller
from qyard.manager.doors.access import Access, DeniedError, TooManyError
from qyard.manager.doors.credentials import Credentials, Grant
from qyard.manager.doors.failed_logins import Failures, source_of
from qyard.manager.doors.passwords import PasswordChecker
from qyard.manager.doors.routes import read, reply
from qyard.manager.queue.listings import Json
from qyard.manager.requests import Login, Nothing
from qyard.model.bodies import decode_body
from qyard.model.errors import RefusedError
from qyard.model.text import native
from qyard.model.units import format_seconds

FAILURES_PER_ACCOUNT, FAILURES_PER_SOURCE, WINDOW_S = 5, 20, 900
MAX_WAITING = 64
MAX_LOGIN_BYTES = 16 << 10
MAX_TOKENS_PER_USER = 100
_OR_TOKEN = "ask the pool's admin for a token, and: qs login --token FILE"

log = logging.getLogger(__name__)


class Logins:
    def __init__(
        self, credentials: Credentials, access: Access, checker: PasswordChecker | None
    ) -> None:
        self._credentials, self._access, self._checker = credentials, access, checker
        self._by_account = Failures(FAILURES_PER_ACCOUNT, WINDOW_S)
        self._by_source = Failures(FAILURES_PER_SOURCE, WINDOW_S)
        self._checks: set[asyncio.Future[str]] = set()
        self._writing = asyncio.Lock()

    async def login(self, request: web.BaseRequest, _: None) -> web.Response:
        if not (self._checker and self._access.settings.passwords):
            raise RefusedError("this pool takes no passwords", fix=_OR_TOKEN)
        if not (request.transport and request.transport.get_extra_info("ssl_object")):
            raise RefusedError("a password is taken only over TLS", fix="call the pool's port")
        host = request.transport.get_extra_info("peername")[0]
        asked = decode_body(await read(request, MAX_LOGIN_BYTES), Login)
        self._access.let_stay(request)
        name = await self._check(self._checker, asked, host)
        await self._access.require_welcome(name)
        expires_at = math.ceil(time.time() + self._access.settings.login_lasts_s)
        async with self._writing:
            grant = Grant("user", name, expires_at, from_login=True)
            token = await asyncio.to_thread(self._issue, grant)
        log.info(
            "%s has logged in from %s", name, host, extra=about("login", user=name, source=host)
        )
        return reply({"token": token, "user": name, "expires_at": expires_at})

    async def logout(self, request: Nothing, caller: Caller) -> Json:
        """A token that the admin made may serve in other places too, and so it stays."""
        grant = self._credentials.find(caller.token) if caller.token else None
        if grant is None or not grant.from_login:
            return {"revoked": False}
        await asyncio.shield(self._revoke(grant, caller))
        return {"revoked": True}

    async def _revoke(self, grant: Grant, caller: Caller) -> None:
        async with self._writing:
            ended = replace(grant, revoked=True)
            await asyncio.to_thread(self._credentials.record, caller.token, ended)
        await self._access.review(sparing=caller)

    async def _check(self, checker: PasswordChecker, asked: Login, host: str) -> str:
        """An attempt counts as failed until it has succeeded, so that parallel ones count too."""
        account, source, now_s = asked.user.strip().casefold(), source_of(host), time.monotonic()
        counters = ((self._by_account, account), (self._by_source, source))
        if wait_s := max(failures.wait_s(key, now_s) for failures, key in counters):
            fix = f"try again in {format_seconds(math.ceil(wait_s))}; or {_OR_TOKEN}"
            raise TooManyError("too many logins have failed for this name or address", fix=fix)
        if len(self._checks) >= MAX_WAITING:
            raise TooManyError("too many logins are under way", fix="try again in a minute")
        for failures, key in counters:
            failures.add(key, now_s)
        check = asyncio.ensure_future(checker.check(asked.user, native(asked.password), host))
        self._checks.add(check)
        check.add_done_callback(self._end_check)
        if not (name := await asyncio.shield(check)):  # To hang up must not free a turn early.
            cause = "the name or the password is wrong, or that account may not log in"
            raise DeniedError(cause, fix="give your name and password on the manager's host")
        self._by_account.forgive(account)
        self._by_source.take_back(source)
        return name

    def _end_check(self, check: asyncio.Future[str]) -> None:
        self._checks.remove(check)
        if not check.cancelled():
            check.exception()  # Marks it as seen, since the caller may be gone.

    def _issue(self, grant: Grant) -> str:
        own = [
            (old.refusal() == "", old.expires_at, token_id)
            for token_id, old in self._credentials.issued().items()
            if old.from_login and old.name == grant.name
        ]
        for place, (is_valid, _, token_id) in enumerate(sorted(own, reverse=True), start=2):
            if not is_valid or place > MAX_TOKENS_PER_USER:
                self._credentials.discard(token_id)
        return str(self._credentials.issue(grant))
