"""qd: volunteer this machine to a pool."""

import os
from argparse import SUPPRESS, Namespace

from qyard import __version__
from qyard.cli import program
from qyard.cli.program import Parser, assignment, checked, whole_number
from qyard.host import layout
from qyard.model.units import parse_size
from qyard.node.service import NodeOptions, serve
from qyard.node.settings import NodeSettings, read_settings


def _run(words: list[str]) -> int:
    parser = Parser(
        "qd",
        "Volunteer this machine to a pool. SIGHUP reloads the settings. SIGTERM hands the running\n"
        "jobs back and stops; SIGUSR1 lets them finish first.",
        example="qd --join lab.token --dir ~/qyard-node --attr 'Rack=\"b2\"'",
    )
    add = parser.add_argument
    add("--join", metavar="TOKEN_FILE", required=True, help="from qm token DIR --node NAME")
    add("--dir", metavar="DIR", required=True, help="this node's own; one for each qd")
    add("--name", help="default: the host's")
    add("--cpus", type=whole_number, metavar="N", help="default: all")
    add("--memory", type=checked(lambda text: parse_size(text, unit=1)), metavar="SIZE")
    add(
        "--attr", type=assignment, action="append", metavar="NAME=EXPR", help="add to the node's ad"
    )
    add("--config", metavar="FILE", help=f"default: {layout.NODE_CONFIG} in DIR, if it is there")
    add("--version", action="version", version=f"qyard {__version__}")
    add("--personal", metavar="POOL_DIR", help=SUPPRESS)
    arguments = parser.read(words)
    directory = os.path.abspath(arguments.dir)
    place = (arguments.join, directory, arguments.name)
    usual = os.path.join(arguments.personal or arguments.dir, layout.NODE_CONFIG)
    beside = os.path.dirname(os.path.abspath(arguments.config or usual))
    serve(NodeOptions(*place, lambda: _read_settings(arguments, usual), beside, arguments.personal))
    return 0


def _read_settings(arguments: Namespace, usual: str) -> NodeSettings:
    path = arguments.config or (usual if os.path.exists(usual) else None)
    given = {"cpus": arguments.cpus, "memory": arguments.memory}
    return read_settings(path, given, dict(arguments.attr or ()))


def main() -> None:
    program.run("qd", _run)


if __name__ == "__main__":
    main()
