"""The directory of look-alike commands, which a user puts on PATH.

A wheel cannot install programs anywhere but beside qs, where they would hide a cluster's real ones.
So they are written into the user's own state directory.
"""

import os
import shlex
import sys
import zlib

from qyard.client.personal import home_directory
from qyard.compat.commands import COMMANDS
from qyard.host.files import read_if_present

_LONGEST_FIRST_LINE = 127  # What older kernels read of it.


def compat_directory() -> str:
    """Makes it, or brings it up to date. Each installation has its own."""
    home = home_directory()
    directory = os.path.join(home, "compat", f"{zlib.crc32(os.fsencode(sys.executable)):08x}")
    os.makedirs(home, 0o700, exist_ok=True)
    os.makedirs(directory, 0o700, exist_ok=True)
    for name in COMMANDS:
        path, text = os.path.join(directory, name), _launcher(name)
        if read_if_present(path) != text or not os.access(path, os.X_OK):
            scratch = os.path.join(directory, f".{name}.{os.urandom(8).hex()}")
            with open(scratch, "xb") as file:
                file.write(text)
            os.chmod(scratch, 0o755)
            os.replace(scratch, path)
    return directory


def _launcher(name: str) -> bytes:
    code = f"from qyard.compat.commands import main; main({name!r})"
    # With -P, a file such as signal.py in the user's directory cannot take a module's place.
    first = os.fsencode(f"#!{sys.executable} -P")
    if len(first) <= _LONGEST_FIRST_LINE and len(first.split()) == 2:
        return first + f"\n{code}\n".encode()
    return os.fsencode(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-Pc", code])} "$@"\n')
