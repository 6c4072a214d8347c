"""The small programs that start the look-alike commands with this installation's Python."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence

from qyard.host.files import read_if_present

SLURM_COMMANDS = ("sbatch", "srun", "squeue", "scancel", "sacct", "scontrol", "sinfo", "sacctmgr")

_LONGEST_FIRST_LINE = 127  # What older kernels read of it.


def write_launchers(directory: str, names: Iterable[str]) -> None:
    for name in names:
        path, text = os.path.join(directory, name), _launcher(name)
        if read_if_present(path) != text or not os.access(path, os.X_OK):
            scratch = os.path.join(directory, f".{name}.{os.urandom(8).hex()}")
            with open(scratch, "xb") as file:
                file.write(text)
            os.chmod(scratch, 0o755)
            os.replace(scratch, path)


def link_launchers(directory: str, names: Sequence[str]) -> None:
    """For a new directory, and several times as quick: one file goes by all of the names."""
    first, *others = (os.path.join(directory, name) for name in names)
    with open(os.open(first, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
        file.write(_launcher())
    for path in others:
        try:
            os.link(first, path)
        except OSError:  # Not every file system has hard links.
            os.symlink(names[0], path)


def _launcher(name: str = "") -> bytes:
    """Without a name, it is the command by whose name it was called."""
    code = f"from qyard.compat.commands import main; main({name!r})"
    # Jobs set PYTHONPATH and PYTHONHOME for a Python of their own, and -E keeps those from ours,
    # unless we may need them ourselves. -P does the same for files in the current directory.
    ours = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
    added = map(os.path.realpath, filter(None, os.environ.get("PYTHONPATH", "").split(":")))
    flags = "-P" if ours in added or "PYTHONHOME" in os.environ else "-EP"
    first = os.fsencode(f"#!{sys.executable} {flags}")
    if len(first) <= _LONGEST_FIRST_LINE and len(first.split()) == 2:
        return first + f"\n{code}\n".encode()
    command = shlex.join([sys.executable, flags, "-c", f"import sys; del sys.argv[0]; {code}"])
    return os.fsencode(f'#!/bin/sh\nexec {command} "$0" "$@"\n')
