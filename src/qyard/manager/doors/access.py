"""Who is calling and in which role, for as long as the call lasts."""

import asyncio
import contextlib
import os
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from qyard.host.accounts import is_service, user_name
from qyard.manager.catalog import Caller
from qyard.manager.doors.credentials import EXPIRED, Credentials
from qyard.manager.doors.people import People, Person, warn_of_missing_groups
from qyard.manager.settings import ManagerSettings
from qyard.model.errors import QyardError

COURIER_HEADER = "Qyard-Courier"  # The caller's; and in an answer, that it has work to do.
_NO_TOKEN = "it has no token of this pool"


class DeniedError(QyardError):
    """The caller has no valid credential."""


class TooManyError(QyardError):
    """The caller has used up a limit on connections or on attempts."""


@dataclass
class _Guest:
    """A connection, as of its latest request."""

    caller: Caller
    transport: asyncio.BaseTransport | None
    deadline: asyncio.Timeout | None = None  # While that request is being answered.
    denial: DeniedError | None = None


class Access:
    def __init__(self, credentials: Credentials, *, has_left_root: bool) -> None:
        self.on_review: list[Callable[[], Awaitable[None]]] = []
        self._credentials, self._has_left_root = credentials, has_left_root
        self._keepers = {uid: user_name(uid) for uid in (0, os.getuid())}
        self.most_connections = 1 << 30  # For one user, so that places are left for the others.
        self._people = People()
        self._known: set[object] = set()  # Connections, by their protocols.
        self._guests: dict[object, _Guest] = {}
        self._connections: Counter[str] = Counter()
        self.configure(ManagerSettings())

    def configure(self, settings: ManagerSettings) -> None:
        self.settings, self._limits = settings.access, settings.limits_of
        # Where jobs all run as one user, to let somebody in is to lend them that account.
        chosen = settings.access.local_users
        self.admits_local_users = self._has_left_root if chosen is None else chosen
        self._people.forget()
        if named := (*settings.access.admins, *settings.access.banned):
            threading.Thread(target=warn_of_missing_groups, args=(named,), daemon=True).start()

    @contextlib.asynccontextmanager
    async def admitting(self, request: web.BaseRequest) -> AsyncIterator[Caller]:
        """What is done inside is broken off when the caller's credential stops being valid."""
        caller, expires_at = await self._identify(request)
        guest = self._count(request, caller)
        try:
            async with asyncio.timeout(expires_at and expires_at - time.time()) as deadline:
                guest.deadline = deadline
                yield caller
        except TimeoutError:
            if not deadline.expired():
                raise
            raise guest.denial or _denial(EXPIRED) from None
        finally:
            guest.deadline = None

    async def review(self, sparing: Caller | None = None) -> None:
        """Ends all that rests on a credential which is no longer good, or on a lost role."""
        names = {guest.caller.name for guest in self._guests.values()}
        people = {name: await self._people.find(name) for name in names}
        for guest in list(self._guests.values()):
            caller = guest.caller
            if caller is sparing or caller.is_keeper or caller.name not in people:
                continue
            try:
                person = people[caller.name]
                is_admin, _ = self._judge(person, caller.token)
                if caller.is_admin and not is_admin:
                    raise _denial(f"{caller.name} is no longer an admin", "try again")
            except DeniedError as error:
                guest.denial = error
                if guest.deadline and not guest.deadline.expired():
                    guest.deadline.reschedule(0)
                elif guest.transport and not guest.deadline:
                    guest.transport.close()
        for follow_up in self.on_review:
            await follow_up()

    async def is_revoked(self, name: str, token: bytes) -> bool:
        grant = self._credentials.find(token) if token else None
        return bool(token and (not grant or grant.revoked)) or await self._is_banned(name)

    async def require_welcome(self, name: str) -> None:
        if await self._is_banned(name):
            raise _ban(name)

    def is_keeper(self, uid: int) -> bool:
        """They can read the pool's keys anyway."""
        return uid in self._keepers

    def let_stay(self, request: web.BaseRequest) -> None:
        if request.transport:  # Otherwise `forget` has been called already.
            self._known.add(request.protocol)

    def may_stay(self, protocol: object) -> bool:
        return protocol in self._known

    def forget(self, protocol: object) -> None:
        self._known.discard(protocol)
        if guest := self._guests.pop(protocol, None):
            self._connections[name := guest.caller.name] -= 1
            if not self._connections[name]:
                del self._connections[name]

    async def _is_banned(self, name: str) -> bool:
        return (await self._people.find(name)).is_among(self.settings.banned)

    async def _identify(self, request: web.BaseRequest) -> tuple[Caller, int | None]:
        sock = request.transport.get_extra_info("socket") if request.transport else None
        uid, courier = sock and peer_uid(sock), request.headers.get(COURIER_HEADER, "")
        if uid in self._keepers:
            return Caller(self._keepers[uid], True, courier, is_keeper=True), None
        if uid is not None and not bearer_of(request):
            person, token = await self._people.find(uid), b""
            if not person.name or is_service(person.name):
                raise _denial(f"the uid {uid} is no user's of this host", "use a user's account")
        elif found := self._credentials.check_bearer(bearer_of(request)):
            token, grant = found
            if grant.personal:
                return Caller(grant.name, True, courier, is_keeper=True), None
            person = await self._people.find(grant.name)
        else:
            raise _denial(_NO_TOKEN)
        # Nothing is awaited from here until the guest is on record, so no review can miss it.
        is_admin, expires_at = self._judge(person, token)
        return Caller(person.name, is_admin, courier, token), expires_at

    def _judge(self, person: Person, token: bytes) -> tuple[bool, int | None]:
        """Whether they are an admin, and when their token expires."""
        grant = self._credentials.find(token) if token else None
        if token and (reason := grant.refusal() if grant else _NO_TOKEN):
            raise _denial(reason)
        if not (token or self.admits_local_users):
            raise _denial("this pool takes local users only with a token")
        if person.is_among(self.settings.banned):
            raise _ban(person.name)
        is_admin = person.is_among(self.settings.admins)
        return (is_admin or grant.admin, grant.expires_at) if grant else (is_admin, None)

    def _count(self, request: web.BaseRequest, caller: Caller) -> _Guest:
        self.forget(request.protocol)
        if not caller.is_admin:
            limit = self._limits(caller.name).max_connections
            if self._connections[caller.name] >= limit:
                cause = f"{caller.name} has reached max_connections, which is {limit:,}"
                raise TooManyError(cause, fix="let one qs wait for many jobs, or end some commands")
            if self._connections[caller.name] >= self.most_connections:
                cause = f"{caller.name} has {self.most_connections:,} connections, half of qm's"
                raise TooManyError(cause, fix="end some commands, or raise qm's ulimit -n")
        guest = _Guest(caller, request.transport)
        if request.transport:
            self.let_stay(request)
            self._guests[request.protocol] = guest
            self._connections[caller.name] += 1
        return guest


def peer_uid(sock: socket.socket) -> int | None:
    if sock.family != socket.AF_UNIX:
        return None
    peer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", peer)[1])


def bearer_of(request: web.BaseRequest) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _denial(reason: str, fix: str = "qs login, with your password or a new token") -> DeniedError:
    return DeniedError(f"the request is refused: {reason}", fix=fix)


def _ban(name: str) -> DeniedError:
    return _denial(f"{name} is banned from this pool", "ask its admin")
