"""qm: make and serve a pool."""

import contextlib
import math
import os
import re
import stat
import sys
import time
from argparse import SUPPRESS
from typing import Any

from msgspec.structs import replace

from qyard.cli import program
from qyard.cli.program import Parser, checked, counted, say
from qyard.host import layout
from qyard.host.accounts import user_name
from qyard.host.state_dir import Post
from qyard.manager import stepping_down
from qyard.manager.directory import PoolDirectory, checked_url
from qyard.manager.doors.credentials import Credentials, Grant
from qyard.manager.settings import ALL_INTERFACES
from qyard.model.errors import InputError, QyardError, RefusedError, suggestion
from qyard.model.units import parse_seconds
from qyard.wire.addresses import format_address, parse_address
from qyard.wire.packets import NAME_PATTERN
from qyard.wire.pins import format_pin, parse_pin

_SUMMARIES = {
    "init": "Make a pool: its settings, its keys and an empty store.",
    "serve": "Run the manager, or a standby. It reloads on SIGHUP and stops on SIGTERM.",
    "enable": "Have systemd run the manager, and make its pool the default for this host's users.",
    "address": "Print where the pool is and its certificate's fingerprint, for qs login.",
    "token": "Print a token for nodes, a site or a user; or list or revoke tokens.",
    "drain": "Give nodes no more jobs.",
    "undrain": "Give jobs again to nodes that were drained or set aside.",
    "boost": "Put urgent jobs before all others.",
    "forget": "Free the name of a node that is gone for good.",
    "backup": "Copy the pool into a new directory, also while it runs.",
    "restore": "Go back to a backup, in place or in a new directory.",
    "move": "Move a stopped pool's store to PostgreSQL, or back to SQLite.",
    "check": "Read a pool or a backup, and print what is damaged or missing.",
    "salvage": "Make a new store of what can still be read in a damaged one.",
}
_EXAMPLES = {  # What follows the command and its directory.
    "init": "--listen head.example.org:9717",
    "token": "--node lab --expires 7d > lab.token",
    "drain": "node07 node08",
    "undrain": "node07 node08",
    "boost": "12",
    "forget": "node07",
    "backup": "/backups/monday",
    "restore": "/backups/monday",
    "move": "--database postgresql://qyard@db.example.org/pool",
}


def _init(parser: Parser, words: list[str]) -> None:
    parser.add_argument(
        "--listen", type=checked(parse_address), default=ALL_INTERFACES, metavar="HOST:PORT"
    )
    parser.add_argument("--user", metavar="ACCOUNT", help="root gives it to this; default: qyard")
    parser.add_argument("--database", metavar="URL", help="postgresql://...; - reads stdin")
    parser.add_argument(
        "--advertise", type=checked(parse_pin), metavar="HOST:PORT,...", help="of all its managers"
    )
    arguments = parser.read(words)
    if (url := arguments.database) is not None:
        url = checked_url(sys.stdin.readline() if url == "-" else url, "--database")
    advertise = parse_pin(arguments.advertise)[0] if arguments.advertise else []
    directory = PoolDirectory(arguments.directory)
    directory.refuse_if_made()
    stepping_down.step_down(stepping_down.hand_over(directory.path, arguments.user))
    os.umask(0o077)
    directory.make(arguments.listen, url or "", [*map(format_address, advertise)])
    say(f"qm: made a pool; its settings are in {directory.config_path}")


def _serve(parser: Parser, words: list[str]) -> None:
    parser.description = f"{parser.description}\n{program.ABOUT_LOGS}"
    parser.add_argument("--personal", action="store_true", help=SUPPRESS)
    parser.add_argument("--user", metavar="ACCOUNT", help="root becomes this; default: DIR's owner")
    parser.add_argument(
        "--listen", type=checked(parse_address), metavar="HOST:PORT", help="instead of the setting"
    )
    arguments = parser.read(words)
    from qyard.manager.service import serve

    path, listen = os.path.abspath(arguments.directory), arguments.listen or ""
    if status := serve(path, personal=arguments.personal, user=arguments.user, listen=listen):
        sys.exit(status)


def _enable(parser: Parser, words: list[str]) -> None:
    from qyard.host.units import Units, require_root, write_public

    directory = PoolDirectory(parser.read(words).directory)
    require_root("a manager")
    directory.require_made()
    is_for_all = stepping_down.keeper_of(directory.path) is not None
    units = Units()
    units.enable(directory.path, {"qm": ["serve", directory.path]})
    if is_for_all:
        name = _pin_as_keeper(directory.path) if directory.has_standby else directory.path
        write_public(layout.system_pool_path(), f"{name}\n")
    units.control("start", "qm")
    if not (post := Post(_enter(directory.path).path, "qm")).other_host():
        units.await_ready(post)
    default = f", and {layout.system_pool_path()} names its pool" * is_for_all
    say(f"qm: systemd runs the manager{default}")


def _pin_as_keeper(path: str) -> str:
    """In another process, since this one must stay root."""
    import subprocess

    command = [sys.executable, "-m", "qyard.cli.qm", "address", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RefusedError(done.stderr.strip().removeprefix("qm: "))
    return done.stdout.strip()


def _address(parser: Parser, words: list[str]) -> None:
    directory = _unlock(parser.read(words).directory)
    print(format_pin(directory.addresses(), directory.fingerprint()))


def _token(parser: Parser, words: list[str]) -> None:
    parser.usage = "qm token DIR ((--node | --site | --user) NAME | list | revoke NAME) [OPTIONS]"
    parser.add_argument("verb", nargs="*", metavar="list | revoke NAME")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--node", metavar="NAME", help="any number of nodes can join with it")
    kind.add_argument("--site", metavar="NAME", help="another pool joins with it, by that name")
    kind.add_argument("--user", metavar="NAME")
    parser.add_argument("--expires", type=checked(parse_seconds), metavar="TIME", help="such as 7d")
    parser.add_argument("--owner", metavar="USER", help="its nodes get only this user's jobs")
    parser.add_argument("--admin", action="store_true", help="its user sees and controls all jobs")
    parser.add_argument("--json", action="store_true", help="for list")
    arguments = parser.read(words)
    joiner = arguments.node or arguments.site
    if (arguments.admin and not arguments.user) or (arguments.owner and not joiner):
        parser.error("--admin goes with --user, and --owner with --node or --site")
    if name := joiner or arguments.user:
        _keep_stdout_private()
    credentials = Credentials(directory := _unlock(arguments.directory))
    if arguments.verb == ["list"]:
        _list_tokens(credentials, as_json=arguments.json)
    elif len(arguments.verb) == 2 and arguments.verb[0] == "revoke":
        _revoke(credentials, directory.path, arguments.verb[1])
    elif arguments.verb or not name:
        parser.error("give --node NAME, --site NAME, --user NAME, list, or revoke NAME")
    elif not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"{name!r} cannot name a token", fix="use letters, digits and _ . @ : + -")
    else:
        expires_at = arguments.expires and math.ceil(time.time() + parse_seconds(arguments.expires))
        holder = "node" if arguments.node else "site" if arguments.site else "user"
        grant = Grant(holder, name, expires_at, admin=arguments.admin)
        print(credentials.issue(replace(grant, only_owner=arguments.owner or "")))


def _keep_stdout_private() -> None:
    """The shell made the file under the user's umask, and a token is a secret."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(mode := os.fstat(1).st_mode):
            os.fchmod(1, stat.S_IMODE(mode) & 0o700)


def _list_tokens(credentials: Credentials, *, as_json: bool) -> None:
    from qyard.cli import tables

    listed = [
        {
            "id": token_id.hex(),
            "kind": "admin" if grant.admin else "login" if grant.from_login else grant.kind,
            "name": grant.name,
            "state": "revoked" if grant.revoked else "expired" if grant.refusal() else "valid",
            "expires": grant.expires_at
            and time.strftime("%F %T", time.localtime(grant.expires_at)),
            "owner": grant.only_owner or None,
        }
        for token_id, grant in credentials.issued().items()
        if not grant.personal
    ]
    if as_json:
        tables.print_json(listed)
    else:
        header = ["ID", "KIND", "NAME", "STATE", "EXPIRES", "OWNER"]
        tables.print_table(header, ([*map(tables.cell, row.values())] for row in listed))


def _revoke(credentials: Credentials, path: str, name: str) -> None:
    issued = {i: grant for i, grant in credentials.issued().items() if not grant.personal}
    chosen = {i: grant for i, grant in issued.items() if name in (grant.name, i.hex())}
    if not chosen:
        fix = suggestion(name, (grant.name for grant in issued.values()))
        raise RefusedError(f"no token has the name or id {name}", fix=fix)
    for token_id, grant in chosen.items():
        credentials.record(token_id, replace(grant, revoked=True))
    if Post(path, "qm").host():  # Otherwise the next qm sees to it as it starts.
        try:
            _call(path, "review", {})
        except QyardError as error:
            say(f"qm: warning: what is open may go on until a SIGHUP, since {error.cause}")
    say(f"qm: revoked {counted(len(chosen), 'token')}")


def _drain(parser: Parser, words: list[str]) -> None:
    parser.add_argument("nodes", nargs="+", metavar="NODE")
    parser.add_argument("--now", action="store_true", help="also preempt the jobs that they run")
    arguments = parser.read(words)
    request = {"names": arguments.nodes, "now": arguments.now}
    running = _call(arguments.directory, "drain", request)["running"]
    fate = "being stopped" if arguments.now else "left to finish"
    jobs = f"; {running:,} job{' is' if running == 1 else 's are'} {fate}" * bool(running)
    say(f"qm: no more jobs go to {', '.join(arguments.nodes)}{jobs}")


def _undrain(parser: Parser, words: list[str]) -> None:
    parser.add_argument("nodes", nargs="+", metavar="NODE")
    arguments = parser.read(words)
    _call(arguments.directory, "drain", {"names": arguments.nodes, "drained": False})
    say(f"qm: jobs go to {', '.join(arguments.nodes)} again")


def _boost(parser: Parser, words: list[str]) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="12 or 12.3")
    parser.add_argument("--undo", action="store_true", help="make them ordinary again")
    arguments = parser.read(words)
    request = {"action": "edit", "ids": arguments.ids, "changes": {"boosted": not arguments.undo}}
    if not (count := _call(arguments.directory, "act", request)["count"]):
        raise RefusedError("there is nothing to boost: those jobs have ended")
    say(f"qm: {'un' * arguments.undo}boosted {counted(count, 'job')}")


def _forget(parser: Parser, words: list[str]) -> None:
    parser.add_argument("node", metavar="NODE")
    parser.add_argument("--lost", action="store_true", help="a site's jobs run elsewhere at once")
    arguments = parser.read(words)
    _call(arguments.directory, "forget", {"name": arguments.node, "lost": arguments.lost})
    say(f"qm: the name {arguments.node} is free")


def _enter(path: str) -> PoolDirectory:
    directory = PoolDirectory(path)
    stepping_down.step_down(stepping_down.keeper_of(directory.path))
    directory.require_made()
    return directory


def _unlock(path: str) -> PoolDirectory:
    """For the commands that read its keys."""
    directory = _enter(path)
    if not os.access(directory.config_path, os.R_OK):
        cause = f"only root and the owner of {directory.path} can do this"
        raise RefusedError(cause, fix="use sudo, or ask the pool's admin")
    return directory


def _call(directory: str, route: str, request: dict[str, Any]) -> dict[str, Any]:
    from qyard.client.connection import Connection
    from qyard.client.endpoints import LocalEndpoint, RemoteEndpoint, find_endpoint

    if os.path.isfile(directory) or (":" in directory and not os.path.isdir(directory)):
        return Connection(find_endpoint(directory)).call(route, request)  # An admin elsewhere.
    pool = _enter(directory)
    if pool.has_standby and Post(pool.path, "qm").other_host():
        keeper = Grant("user", user_name(os.getuid()), personal=True)
        token = Credentials(_unlock(pool.path)).issue(keeper)
        return Connection(RemoteEndpoint(token)).call(route, request)
    return Connection(LocalEndpoint(pool.path)).call(route, request)


def dispatch(words: list[str]) -> int:
    example = "qm init /srv/pool && qm serve /srv/pool"
    name = program.choose("qm", _SUMMARIES, words, "The manager of a qyard pool.", example)
    example = f"qm {name} /srv/pool {_EXAMPLES.get(name, '')}".rstrip()
    parser = Parser(f"qm {name}", _SUMMARIES[name], example=example)
    parser.add_argument("directory", metavar="DIR", help="the pool's directory")
    commands = (_init, _serve, _enable, _address, _token, _drain, _undrain, _boost, _forget)
    if command := dict(zip(_SUMMARIES, commands, strict=False)).get(name):
        command(parser, words[1:])
    else:
        from qyard.cli.qm_state import COMMANDS

        COMMANDS[name](parser, words[1:])
    return 0


def main() -> None:
    program.run("qm", dispatch)


if __name__ == "__main__":
    main()
