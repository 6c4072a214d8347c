"""Puts qm together, and runs it until it is told to stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
from functools import partial

import msgspec
import uvloop
from aiohttp import web

from qyard.host import daemon, layout
from qyard.host.accounts import user_name
from qyard.host.collector import without_collection
from qyard.host.files import write_durably
from qyard.host.logs import about
from qyard.host.loop import crash_on_internal_errors, until_abolished
from qyard.host.state_dir import Post
from qyard.manager import stepping_down
from qyard.manager.desks import Desks
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.access import Access
from qyard.manager.doors.credentials import Credentials, Grant
from qyard.manager.doors.doorway import Doorway
from qyard.manager.doors.http_log import http_log
from qyard.manager.doors.logins import Logins
from qyard.manager.doors.passwords import PasswordChecker
from qyard.manager.doors.relay import Relay
from qyard.manager.engine import Engine
from qyard.manager.sessions.gateway import Gateway
from qyard.manager.settings import ManagerSettings
from qyard.manager.site.upstream import Upstream
from qyard.manager.standby import Standby, Term
from qyard.manager.store import Store
from qyard.manager.store.database import DamagedStoreError, require_psycopg
from qyard.manager.store.soundness import require_sound
from qyard.model.errors import QyardError, RefusedError
from qyard.wire import tls
from qyard.wire.addresses import format_address

MAX_CONNECTIONS = 2_048  # On each of the two listeners.
DESCRIPTORS_KEPT_BACK = 64
READ_BUFFER_BYTES = 256 << 10
PERSONAL_LISTEN = "127.0.0.1:0"

log = logging.getLogger(__name__)


def serve(path: str, *, personal: bool = False, user: str | None = None, listen: str = "") -> int:
    daemon.begin("qm")
    keeper = None if personal else stepping_down.keeper_of(path, user)
    checker = PasswordChecker() if keeper else None
    stepping_down.step_down(keeper)
    os.umask(0o077)
    directory = PoolDirectory(path, listen)
    if not personal:
        directory.settings()
        if os.geteuid() == 0 and not user:
            log.warning("staying root, since %s is root's; --user root says that is meant", path)
    if not directory.has_standby:
        _serve(directory, checker, personal, None)
        return 0
    require_psycopg()
    from qyard.manager.store.seat import SeatRow

    directory.check_listen()
    row, trust_ms = SeatRow(directory.store), directory.settings().trust_ms
    return Standby(row, trust_ms, partial(_serve, directory, checker, personal)).run()


def _serve(
    directory: PoolDirectory, checker: PasswordChecker | None, personal: bool, term: Term | None
) -> None:
    post = Post(directory.path, "qm")
    if term:
        post.usurp()
    else:
        post.occupy()
    try:
        if personal and not directory.is_made:
            directory.make(PERSONAL_LISTEN)
        credentials = Credentials(directory)
        if not term:
            require_sound(directory.store_path)
        listener, datagrams = directory.bind()
        if checker:  # Already, so that users' commands wait for the recovery and do not fail.
            directory.open_to_local_users(True)
        if personal:
            _write_own_tokens(directory, credentials)
        uvloop.run(_run(directory, credentials, checker, post, listener, datagrams, term))
    finally:
        post.vacate()
    log.info("stopped", extra=about("stopped"))


def _write_own_tokens(directory: PoolDirectory, credentials: Credentials) -> None:
    for kind, file in (("node", layout.NODE_TOKEN), ("user", layout.OWNER_TOKEN)):
        token = credentials.issue(Grant(kind, user_name(os.getuid()), personal=True))
        write_durably(directory.file(file), f"{token}\n".encode())


async def _run(
    directory: PoolDirectory,
    credentials: Credentials,
    checker: PasswordChecker | None,
    post: Post,
    listener: socket.socket,
    datagrams: socket.socket,
    term: Term | None,
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.set_exception_handler(crash_on_internal_errors)
    settings = directory.settings()
    epoch = term.epoch if term else 0
    writer, reader = Store(directory.store, epoch=epoch), Store(directory.store)
    engine = _recover(writer, settings)
    relay, gateway = Relay(engine), Gateway(datagrams, credentials, engine)
    gateway.epoch = epoch
    gateway.publish(directory.site_file(settings))
    access = Access(credentials, has_left_root=checker is not None)
    logins = Logins(credentials, access, checker)
    upstream = Upstream(directory, engine, reader, settings)
    desks = Desks(directory, credentials, access, logins, engine, reader, gateway, relay, upstream)
    upstream.configure(settings)
    http = _http_server(desks)
    doorway, cap = Doorway(http, gateway.new_tunnel, relay, access), _connection_cap()
    access.most_connections, relay.most_per_user = max(2, cap // 2), max(2, cap // 3)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, (hangup := asyncio.Event()).set)
    local_listener = post.listen()

    async def apply_access() -> None:
        try:
            directory.open_to_local_users(access.admits_local_users or checker is not None)
        except OSError as error:
            log.error("cannot set who reaches %s: %s", error.filename, error.strerror)
        await access.review()

    async def reload_when_asked() -> None:
        while await hangup.wait():
            hangup.clear()
            if new := _reload(directory, engine, desks, gateway):
                await apply_access()
                later = "; listen changes at the next start" * (new.listen != settings.listen)
                log.info("reloaded the settings%s", later, extra=about("reloaded"))

    await apply_access()  # Tokens may have been revoked while qm was down.
    gc.freeze()
    async with asyncio.TaskGroup() as group:
        works = [
            doorway.serve(listener, tls.server_context(directory.tls_path), cap),
            doorway.serve(local_listener, None, cap),
            *desks.chores(),
            reload_when_asked(),
            *([checker.listen()] if checker else []),
            *([term.pulse()] if term else []),
        ]
        doors = [*map(group.create_task, works)]
        doors.append(abolished := group.create_task(until_abolished(post)))
        abolished.add_done_callback(lambda _: stop.set())
        gateway.announce_restart()
        post.announce_ready()
        address = format_address(listener.getsockname()[:2])
        log.info(
            "serving %s on %s", directory.path, address, extra=about("serving", address=address)
        )
        await stop.wait()
        for door in doors:
            door.cancel()
    gateway.close()
    await engine.journal.durable()
    await desks.gazetteer.close()


def _recover(writer: Store, settings: ManagerSettings) -> Engine:
    damage: tuple[type[Exception], ...] = (
        *writer.database.errors,
        DamagedStoreError,
        msgspec.DecodeError,
    )
    try:
        with without_collection():
            engine = Engine(writer, settings.rules)
            gc.freeze()
    except damage as error:
        fix = "it was left as it is; restore it from a backup"
        raise RefusedError(
            f"the store {writer.database.name} is damaged: {error}", fix=fix
        ) from None
    return engine


def _http_server(desks: Desks) -> web.Server:
    return web.Server(
        desks.routes.handle,
        handler_cancellation=True,
        access_log=None,
        logger=http_log(),
        auto_decompress=False,
        read_bufsize=READ_BUFFER_BYTES,
    )


def _reload(
    directory: PoolDirectory, engine: Engine, desks: Desks, gateway: Gateway
) -> ManagerSettings | None:
    try:
        settings = directory.settings()
        site_file = directory.site_file(settings)
        desks.upstream.configure(settings)
        gateway.publish(site_file)
    except QyardError as error:
        log.error("kept the old settings: %s", error, extra=about("reload_failed"))
        return None
    engine.step(settings.rules)
    desks.configure(settings)
    return settings


def _connection_cap() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, 2 * MAX_CONNECTIONS + DESCRIPTORS_KEPT_BACK))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(4, min(MAX_CONNECTIONS, (soft - DESCRIPTORS_KEPT_BACK) // 2))
