"""From a script's bytes to its text, its interpreter and its request."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from qyard.formats.decoding import decode
from qyard.formats.kinds import is_program
from qyard.formats.scripts import slurm
from qyard.formats.scripts.directives import directives, has_directives
from qyard.formats.scripts.getopt import Given
from qyard.formats.scripts.request import Request
from qyard.model.errors import InputError

MAX_SCRIPT_BYTES = 1 << 20


class Reading(NamedTuple):
    name: str  # The file's, for messages and listings.
    text: str
    interpreter: tuple[str, ...]
    request: Request


def read_script(
    data: bytes,
    name: str,
    kind: Literal["slurm", "pbs"],
    environ: Mapping[str, str],
    command_line: Sequence[Given] = (),
) -> Reading:
    if is_program(data):
        fix = "write a script that starts it, or use --wrap"
        raise InputError("this is a program, not a script", fix=fix, where=f"{name}:1")
    if len(data) > MAX_SCRIPT_BYTES:
        cause = f"the script is larger than the limit of {MAX_SCRIPT_BYTES >> 20} MiB"
        raise InputError(cause, fix="move most of it into a file that it runs", where=name)
    text, request = decode(data, name, script=True), Request(kind)
    if not text.strip():
        raise InputError("the script is empty", where=f"{name}:1")
    text += "\n" * (not text.endswith("\n"))
    if kind == "pbs":
        request.exports = "login"
    if has_directives(text, "#PBS") and not any(one.name == "ignore-pbs" for one in command_line):
        if kind == "slurm" and has_directives(text, "#SBATCH"):
            request.warn("the #SBATCH lines are obeyed, and the #PBS lines are not", name)
        else:
            from qyard.formats.scripts import pbs

            request.speaks_pbs = True
            pbs.apply_directives(request, directives(text, name, "#PBS", request))
    if kind == "slurm":
        slurm.apply_directives(request, directives(text, name, "#SBATCH", request))
        slurm.apply_variables(request, environ)
        slurm.apply(request, command_line)
    request.check_nodes(name)
    _look_for_slips(text, name, request)
    return Reading(name, text, _interpreter(text, name, request, environ), request)


def _interpreter(
    text: str, name: str, request: Request, environ: Mapping[str, str]
) -> tuple[str, ...]:
    """As Linux reads #!, so that the script may lie where nothing can be executed."""
    if text.startswith("#!"):
        if words := text[2:].partition("\n")[0].strip().split(None, 1):
            return tuple(words)
    elif request.kind == "pbs":
        return (request.shell or environ.get("SHELL") or "/bin/sh",)
    fix = "make its first line name the interpreter, as in #!/bin/bash"
    raise InputError("the script does not begin with #! and a path", fix=fix, where=f"{name}:1")


def _look_for_slips(text: str, name: str, request: Request) -> None:
    if match := re.search(r"\\[ \t]+$", text, re.MULTILINE):
        line = text.count("\n", 0, match.start()) + 1
        request.warn("blanks follow the \\, so the line does not go on", f"{name}:{line}")
    for option in slurm.FOR_ONE_NODE if request.node_count > 1 else ():
        if option in request.switches:
            request.warn(f"--{option} is for a site's own Slurm, and is ignored", name)
    is_by_gpu = request.cpus_per_gpu or (request.memory and request.memory[1] == "gpu")
    if is_by_gpu and not request.gpu_count:
        request.warn(
            "--cpus-per-gpu and --mem-per-gpu are ignored, since no GPU is asked for", name
        )
    if request.warning and not request.warning[2] and "srun" not in text:
        cause = "--signal goes only to what srun starts; for the script itself, begin it with B:"
        request.warn(cause, name)
