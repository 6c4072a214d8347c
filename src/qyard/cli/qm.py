"""qm: make and serve a pool."""

import os
import sys
from argparse import SUPPRESS

from qyard.cli import program, qm_tokens
from qyard.cli.program import Parser, checked, counted, say
from qyard.cli.qm_access import call, enter, unlock
from qyard.host import layout
from qyard.host.collector import without_collection
from qyard.host.state_dir import Post
from qyard.manager import stepping_down
from qyard.manager.directory import PoolDirectory, checked_url
from qyard.manager.settings import ALL_INTERFACES
from qyard.model.errors import RefusedError
from qyard.wire.addresses import format_address, parse_address
from qyard.wire.pins import format_pin, parse_pin
from qyard.wire.tls import without_authorities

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
    # aiohttp would load the authorities twice, for a client that qm never uses.
    with without_authorities(), without_collection():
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
    if not (post := Post(enter(directory.path).path, "qm")).other_host():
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
    directory = unlock(parser.read(words).directory)
    print(format_pin(directory.addresses(), directory.fingerprint()))


def _drain(parser: Parser, words: list[str]) -> None:
    parser.add_argument("nodes", nargs="+", metavar="NODE")
    parser.add_argument("--now", action="store_true", help="also preempt the jobs that they run")
    arguments = parser.read(words)
    request = {"names": arguments.nodes, "now": arguments.now}
    running = call(arguments.directory, "drain", request)["running"]
    fate = "being stopped" if arguments.now else "left to finish"
    jobs = f"; {running:,} job{' is' if running == 1 else 's are'} {fate}" * bool(running)
    say(f"qm: no more jobs go to {', '.join(arguments.nodes)}{jobs}")


def _undrain(parser: Parser, words: list[str]) -> None:
    parser.add_argument("nodes", nargs="+", metavar="NODE")
    arguments = parser.read(words)
    call(arguments.directory, "drain", {"names": arguments.nodes, "drained": False})
    say(f"qm: jobs go to {', '.join(arguments.nodes)} again")


def _boost(parser: Parser, words: list[str]) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="12 or 12.3")
    parser.add_argument("--undo", action="store_true", help="make them ordinary again")
    arguments = parser.read(words)
    request = {"action": "edit", "ids": arguments.ids, "changes": {"boosted": not arguments.undo}}
    if not (count := call(arguments.directory, "act", request)["count"]):
        raise RefusedError("there is nothing to boost: those jobs have ended")
    say(f"qm: {'un' * arguments.undo}boosted {counted(count, 'job')}")


def _forget(parser: Parser, words: list[str]) -> None:
    parser.add_argument("node", metavar="NODE")
    parser.add_argument("--lost", action="store_true", help="a site's jobs run elsewhere at once")
    arguments = parser.read(words)
    call(arguments.directory, "forget", {"name": arguments.node, "lost": arguments.lost})
    say(f"qm: the name {arguments.node} is free")


_COMMANDS = {
    "init": _init,
    "serve": _serve,
    "enable": _enable,
    "address": _address,
    "token": qm_tokens.token,
    "drain": _drain,
    "undrain": _undrain,
    "boost": _boost,
    "forget": _forget,
}


def dispatch(words: list[str]) -> int:
    example = "qm init /srv/pool && qm serve /srv/pool"
    name = program.choose("qm", _SUMMARIES, words, "The manager of a qyard pool.", example)
    example = f"qm {name} /srv/pool {_EXAMPLES.get(name, '')}".rstrip()
    parser = Parser(f"qm {name}", _SUMMARIES[name], example=example)
    parser.add_argument("directory", metavar="DIR", help="the pool's directory")
    if command := _COMMANDS.get(name):
        command(parser, words[1:])
    else:
        from qyard.cli.qm_state import COMMANDS

        COMMANDS[name](parser, words[1:])
    return 0


def main() -> None:
    program.run("qm", dispatch)


if __name__ == "__main__":
    main()
