"""Puts qm together, and runs it until it is told to stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sqlite3

import msgspec
import uvloop
from aiohttp import web

from qyard.host import daemon, layout
from qyard.host.accounts import user_name
from qyard.host.files import write_durably
from qyard.host.pacer import crash_on_internal_errors, until_abolished
from qyard.host.state_dir import Post
from qyard.manager import stepping_down
from qyard.manager.credentials import Credentials, Grant
from qyard.manager.desks import Desks
from qyard.manager.directory import PoolDirectory
from qyard.manager.doorway import Doorway
from qyard.manager.engine import Engine
from qyard.manager.gateway import Gateway
from qyard.manager.relay import Relay
from qyard.manager.store import Store
from qyard.model.errors import QyardError, RefusedError
from qyard.wire import tls
from qyard.wire.addresses import format_address

MAX_CONNECTIONS = 2_048  # On each of the two listeners.
DESCRIPTORS_KEPT_BACK = 64
READ_BUFFER_BYTES = 256 << 10
PERSONAL_LISTEN = "127.0.0.1:0"

log = logging.getLogger(__name__)


def serve(path: str, *, personal: bool = False, user: str | None = None) -> None:
    daemon.begin("qm")
    stepping_down.step_down(None if personal else stepping_down.keeper_of(path, user))
    os.umask(0o077)
    directory, post = PoolDirectory(path), Post(path, "qm")
    if not personal:
        directory.settings()
        if os.geteuid() == 0 and not user:
            log.warning("staying root, since %s is root's; --user root says that is meant", path)
    post.occupy()
    try:
        if personal and not directory.is_made:
            directory.make(PERSONAL_LISTEN)
        credentials = Credentials(directory)
        listener, datagrams = directory.bind()
        if personal:
            _write_own_tokens(directory, credentials)
        uvloop.run(_run(directory, credentials, post, listener, datagrams))
    finally:
        post.vacate()
    log.info("stopped")


def _write_own_tokens(directory: PoolDirectory, credentials: Credentials) -> None:
    for kind, file in (("node", layout.NODE_TOKEN), ("user", layout.OWNER_TOKEN)):
        token = credentials.issue(Grant(kind, user_name(os.getuid()), personal=True))
        write_durably(directory.file(file), f"{token}\n".encode())


async def _run(
    directory: PoolDirectory,
    credentials: Credentials,
    post: Post,
    listener: socket.socket,
    datagrams: socket.socket,
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.set_exception_handler(crash_on_internal_errors)
    settings = directory.settings()
    writer, reader = Store(directory.store_path), Store(directory.store_path)
    try:
        engine = Engine(writer, settings.rules)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        fix = "it was left as it is; restore it from a backup"
        raise RefusedError(
            f"the store {directory.store_path} is damaged: {error}", fix=fix
        ) from None
    relay, gateway = Relay(engine), Gateway(datagrams, credentials, engine)
    gateway.publish(directory.site_file(settings))
    desks = Desks(directory, credentials, engine, reader, gateway, relay)
    http = web.Server(
        desks.routes.handle,
        handler_cancellation=True,
        access_log=None,
        read_bufsize=READ_BUFFER_BYTES,
    )
    doorway, cap = Doorway(http, gateway.new_tunnel, relay), _connection_cap()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    parts = (directory, engine, desks, gateway)
    loop.add_signal_handler(signal.SIGHUP, _reload, *parts, settings.listen)
    gc.freeze()
    async with asyncio.TaskGroup() as group:
        doors = [
            group.create_task(doorway.serve(listener, tls.server_context(directory.tls_path), cap)),
            group.create_task(doorway.serve(post.listen(), None, cap)),
            group.create_task(desks.collector.run()),
        ]
        doors.append(abolished := group.create_task(until_abolished(post)))
        abolished.add_done_callback(lambda _: stop.set())
        gateway.announce_restart()
        post.announce_ready()
        log.info("serving %s on %s", directory.path, format_address(listener.getsockname()[:2]))
        await stop.wait()
        for door in doors:
            door.cancel()
    loop.remove_reader(datagrams)
    await engine.journal.durable()


def _reload(
    directory: PoolDirectory, engine: Engine, desks: Desks, gateway: Gateway, listening: str
) -> None:
    try:
        settings = directory.settings()
        gateway.publish(directory.site_file(settings))
    except QyardError as error:
        log.error("kept the old settings: %s", error)
        return
    engine.step(settings.rules)
    desks.configure(settings)
    later = "; listen changes at the next start" * (settings.listen != listening)
    log.info("reloaded the settings%s", later)


def _connection_cap() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, 2 * MAX_CONNECTIONS + DESCRIPTORS_KEPT_BACK))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(4, min(MAX_CONNECTIONS, (soft - DESCRIPTORS_KEPT_BACK) // 2))
