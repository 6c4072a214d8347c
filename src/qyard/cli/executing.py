"""qs exec."""

import os
import threading
import time

from qyard.cli import named_pools, options, running
from qyard.cli.program import say
from qyard.client.connection import Connection, Json
from qyard.client.foreground import Terminal
from qyard.client.lent_input import LentInput
from qyard.client.queue import FOREVER_S
from qyard.model.errors import InputError, QyardError, RefusedError

NODE_PATIENCE_S = 30


def exec(words: list[str]) -> int:
    parser = options.parser(
        "exec",
        "Run a command inside a running job of yours, and exit with its status.",
        "[--pty] ID -- COMMAND...",
        "qs exec --pty 12.3 -- top",
    )
    options.add_pty(parser)
    arguments, rest = running.split_command(parser, words)
    more, command = running.split_command(parser, rest[1:])  # Options may follow the id too.
    if not command:
        raise InputError(
            "a job and a command are needed", fix="write, for example: qs exec last -- ls"
        )
    arguments.pool, has_pty = more.pool or arguments.pool, more.pty or arguments.pty

    queue, job = named_pools.one_pool(arguments, rest[0])
    connection = queue.connection
    terminal = Terminal(
        connection.endpoint, LentInput(may_repeat=False), has_pty=has_pty, is_keyed=True
    )
    request = {"id": job, "argv": command, "term": os.environ.get("TERM", "") * has_pty}
    try:
        running.catch_signals(terminal, forward=not has_pty)
        return _attend(connection, terminal, request | {"callback": terminal.listen()})
    except running.Interrupted as interrupted:
        return 128 + interrupted.number  # The command is ended when it finds us gone.
    finally:
        terminal.close(0)


def _attend(connection: Connection, terminal: Terminal, request: Json) -> int:
    failures: list[QyardError] = []

    def keep_asking() -> None:
        try:
            _ask(connection, terminal, request)
        except QyardError as error:
            failures.append(error)
            terminal.has_ended.wait(running.LINGER_S * terminal.has_begun)
            terminal.has_ended.set()

    threading.Thread(target=keep_asking, daemon=True).start()
    terminal.has_ended.wait()
    terminal.take_back()
    if not terminal.last_word:
        raise failures[0]
    status, _, message = terminal.last_word.decode(errors="replace").partition(" ")
    if terminal.write_error:
        status, message = "1", f"cannot write the output: {terminal.write_error.strerror}"
    if message:
        say(f"qs: {message}")
    return int(status)


def _ask(connection: Connection, terminal: Terminal, request: Json) -> None:
    """Until the node calls back, this repeats the order. Later it learns of the job's end."""
    answer = connection.call("exec", request)
    request |= {"id": answer["id"], "attempt": answer["attempt"]}
    give_up_at = time.monotonic() + NODE_PATIENCE_S
    while terminal.has_begun or time.monotonic() < give_up_at:
        answer = connection.call("exec", request | {"has_begun": terminal.has_begun}, FOREVER_S)
        for _ in range(answer["relays"]):
            terminal.meet_at_manager(answer["meeting"])
    fix = "it may be out of reach, or still bringing the job's inputs; try again"
    raise RefusedError(f"the node {answer['node']} has not started the command", fix=fix)
