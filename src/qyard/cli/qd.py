"""qd: volunteer this machine to a pool."""

import os
from argparse import SUPPRESS, Namespace

from msgspec.structs import replace

from qyard import __version__
from qyard.cli import program
from qyard.cli.program import Parser, assignment, checked, whole_number
from qyard.host import launch, layout
from qyard.host.accounts import Account, service_account
from qyard.model.errors import InputError
from qyard.model.pilot_terms import DEFAULT_IDLE_S
from qyard.model.units import parse_seconds, parse_size
from qyard.node.options import NodeOptions
from qyard.node.service import serve
from qyard.node.settings import PERSONAL_LOCAL_JOBS, NodeSettings, read_settings


def dispatch(words: list[str]) -> int:
    parser = Parser(
        "qd",
        "Volunteer this machine to a pool. SIGHUP reloads the settings. SIGTERM hands the running\n"
        f"jobs back and stops; SIGUSR1 lets them finish first.\n{program.ABOUT_LOGS}",
        example="qd --join lab.token --dir ~/qyard-node --attr 'Rack=\"b2\"'",
    )
    add = parser.add_argument
    add("--join", metavar="TOKEN_FILE", help="from qm token DIR --node NAME")
    add("--dir", metavar="DIR", help="this node's own; one for each qd")
    add("--name", help="default: the host's")
    add("--cpus", type=whole_number, metavar="N", help="default: all")
    add("--memory", type=checked(lambda text: parse_size(text, unit=1)), metavar="SIZE")
    add(
        "--attr", type=assignment, action="append", metavar="NAME=EXPR", help="add to the node's ad"
    )
    add("--config", metavar="FILE", help=f"default: {layout.NODE_CONFIG} in DIR, if it is there")
    add("--cgroups", metavar="FILE", help="a pbs_cgroups file; default: the pool's, if it has one")
    add("--vntype", metavar="NAME", help="this kind of node, for the conditions in that file")
    who = parser.add_mutually_exclusive_group().add_argument
    who("--user", metavar="ACCOUNT", help="started as root, qd becomes this; default: qyard-node")
    who(
        "--single-user",
        action="store_true",
        help="started as root, stay root and run every job as root, not as its owner",
    )
    add("--wait-for-qe", action="store_true", help="somebody else starts qe serve DIR")
    add("--enable", action="store_true", help="have systemd run it so, now and at every boot")
    add("--version", action="version", version=f"qyard {__version__}")
    add("--personal", metavar="POOL_DIR", help=SUPPRESS)
    add(launch.HELD, action="store_true", help=SUPPRESS)
    _add_pilot_options(parser)
    arguments = parser.read(words)
    if arguments.held and not launch.await_go():
        return 1
    arguments.config = arguments.config and os.path.abspath(arguments.config)
    if arguments.pilot is not None:
        from qyard.cli.qd_pilot import fly

        fly(arguments, lambda: _read_settings(arguments, ""))
        return 0
    if missing := [f"--{name}" for name in ("join", "dir") if not getattr(arguments, name)]:
        parser.error(f"the following arguments are required: {', '.join(missing)}")
    if arguments.time or arguments.gpus is not None:
        parser.error("--time and --gpus are for a --pilot")
    directory = os.path.abspath(arguments.dir)
    usual = os.path.join(arguments.personal or directory, layout.NODE_CONFIG)
    options = NodeOptions(
        arguments.join if arguments.join == "-" else _absolute_if_file(arguments.join),
        directory,
        arguments.name,
        read_settings=lambda: _read_settings(arguments, usual),
        settings_directory=os.path.dirname(os.path.abspath(arguments.config or usual)),
        pool_directory=arguments.personal,
        cgroups_path=arguments.cgroups and os.path.abspath(arguments.cgroups),
        account=_account(arguments),
        waits_for_qe=arguments.wait_for_qe,
    )
    if arguments.enable:
        from qyard.node.enabling import enable

        enable(options, _words_to_keep(arguments))
        program.say(f"qd: systemd runs the node in {directory}")
    else:
        serve(options)
    return 0


def _add_pilot_options(parser: Parser) -> None:
    add, time = parser.add_argument_group("inside a batch job").add_argument, checked(parse_seconds)
    add("--pilot", metavar="ID", help="keep to the job's allocation, in a new directory under DIR")
    add("--gpus", type=whole_number, metavar="N", help="take no more than these")
    add("--time", type=time, help="how long the batch job may run")
    idle = f"{DEFAULT_IDLE_S}s"
    add("--idle", type=time, default=idle, metavar="TIME", help=f"then it leaves; default: {idle}")
    add("--patience", type=time, default="3m", help=SUPPRESS)  # For a pool that is silent.
    for name in ("--submit-host", "--submit-home", "--witness"):
        add(name, default="", help=SUPPRESS)


def _words_to_keep(arguments: Namespace) -> list[str]:
    given = vars(arguments) | {"cgroups": arguments.cgroups and os.path.abspath(arguments.cgroups)}
    keys = ("name", "cpus", "memory", "config", "cgroups", "vntype", "user")
    words = [f"--{key}={given[key]}" for key in keys if given[key] is not None]
    words += [f"--attr={name}={value}" for name, value in arguments.attr or ()]
    return words + ["--single-user"] * bool(arguments.single_user)


def _absolute_if_file(text: str) -> str:
    return os.path.abspath(text) if os.path.exists(text) else text


def _account(arguments: Namespace) -> Account | None:
    if os.geteuid() and arguments.user:
        raise InputError("only root can become another user", where="--user")
    if os.geteuid() or arguments.single_user or arguments.personal:
        return None
    if (account := service_account("qd", arguments.user)).uid == 0:
        fix = "name another account; or, if every job may run as root: --single-user"
        raise InputError("qd does not stay root beside other users' jobs", fix=fix, where="--user")
    return account


def _read_settings(arguments: Namespace, usual: str) -> NodeSettings:
    path = arguments.config or (usual if os.path.exists(usual) else None)
    given = {"cpus": arguments.cpus, "memory": arguments.memory, "vntype": arguments.vntype}
    settings = read_settings(path, given, dict(arguments.attr or ()))
    is_personal = arguments.personal and settings.local_jobs is None
    return replace(settings, local_jobs=PERSONAL_LOCAL_JOBS) if is_personal else settings


def main() -> None:
    program.run("qd", dispatch)


if __name__ == "__main__":
    main()
