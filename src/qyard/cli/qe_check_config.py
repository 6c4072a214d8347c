"""qe check-config: a cgroup configuration as one host would see it. It touches no cgroup."""

import argparse
import json
import socket
import sys

from qyard.cgroups import writing
from qyard.cgroups.patterns import MAX_NAME_LENGTH, Machine
from qyard.cgroups.reading import read_config
from qyard.cgroups.resolving import resolve
from qyard.cli import program
from qyard.formats.decoding import display_name, shown
from qyard.formats.site_file import read_site_file


def check_config(words: list[str], summary: str, example: str) -> int:
    parser = program.Parser(
        "qe check-config",
        summary,
        "FILE [--host H] [--vntype V] [--json]",
        example,
    )
    parser.add_argument("file", metavar="FILE", help="a pbs_cgroups file; - reads stdin")
    parser.add_argument("--host", metavar="H", type=_name, help="the host (default: this one)")
    parser.add_argument("--vntype", metavar="V", type=_name, help="its vntype (default: none)")
    parser.add_argument("--json", action="store_true", help="print plain JSON, without comments")
    arguments = parser.read(words)

    name = display_name(arguments.file)
    config = read_config(read_site_file(arguments.file), name)
    machine = Machine(arguments.host or socket.gethostname(), arguments.vntype or None)
    resolution = resolve(config, machine)
    for warning in resolution.warnings:
        program.say(f"qe: warning: {warning}")
    if arguments.json:
        text = json.dumps(writing.to_document(resolution.settings), indent=4)
    else:
        vntype = f"vntype {machine.vntype}" if machine.vntype else "no vntype"
        body = writing.to_text(resolution.settings, resolution.reasons)
        text = f"// Host {machine.host}, with {vntype}\n{body}"
    sys.stdout.buffer.write(f"{text}\n".encode(errors="surrogateescape"))  # In any locale.
    return 0


def _name(text: str) -> str:
    name = text.strip()
    if len(name) > MAX_NAME_LENGTH or not name.isprintable() or set(name) & set(" ,*?["):
        cause = f"{shown(text)} is not one name, of at most {MAX_NAME_LENGTH} characters"
        raise argparse.ArgumentTypeError(cause)
    return name
