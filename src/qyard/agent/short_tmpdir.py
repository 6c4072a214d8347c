"""A short name for a job's TMPDIR.

A Unix socket's path has at most 107 bytes, and Python's multiprocessing alone adds 32 to TMPDIR.
"""

import contextlib
import os

from qyard.agent.launch import Launch

LONGEST_BYTES = 60
_PLACE, _PREFIX = b"/tmp", b"qyard-tmpdir-"


class ShortTmpdir:
    def __init__(self) -> None:
        self._link, self._has_swept = b"", False

    def apply(self, launch: Launch, stem: bytes) -> Launch:
        """Only to a directory of the node's making, whose path begins with the stem."""
        target = launch.environment.get(b"TMPDIR", b"")
        if len(target) <= LONGEST_BYTES or launch.image or not (stem and target.startswith(stem)):
            return launch
        try:
            os.symlink(target, link := _PLACE + b"/" + _PREFIX + os.urandom(6).hex().encode())
        except OSError:
            return launch
        self._link = link
        return launch._replace(environment=launch.environment | {b"TMPDIR": link})

    def remove(self) -> None:
        link, self._link = self._link, b""
        if not link:
            return
        with contextlib.suppress(OSError):
            os.unlink(link)
        if not self._has_swept:
            self._has_swept = True
            with contextlib.suppress(OSError):
                _sweep()


def _sweep() -> None:
    """Those that this user's killed runners left."""
    for path in (_PLACE + b"/" + name for name in os.listdir(_PLACE) if name.startswith(_PREFIX)):
        with contextlib.suppress(OSError):
            if os.lstat(path).st_uid == os.getuid() and not os.path.lexists(os.readlink(path)):
                os.unlink(path)
