"""The directory of look-alike commands, which a user puts on PATH.

A wheel cannot install programs anywhere but beside qs, where they would hide a cluster's real ones.
So they are written into the user's own state directory.
"""

import os
import sys
import zlib

from qyard.client.personal import home_directory, make_in_home
from qyard.compat.commands import COMMANDS
from qyard.host.launchers import write_launchers


def compat_directory() -> str:
    """Makes it, or brings it up to date. Each installation has its own."""
    directory = os.path.join(
        home_directory(), "compat", f"{zlib.crc32(os.fsencode(sys.executable)):08x}"
    )
    make_in_home(directory)
    write_launchers(directory, COMMANDS)
    return directory
