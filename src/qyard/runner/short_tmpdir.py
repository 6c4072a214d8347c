"""Short and plain names for a job's TMPDIR and its launcher's directory.

A Unix socket's path has at most 107 bytes, and Python's multiprocessing alone adds 32 to TMPDIR.
The name is a link in a private directory, so nobody else can take it if the job removes it. The
runner keeps that directory locked: one that is not was left by a runner that was killed.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator

from qyard.host.removal import remove_tree
from qyard.runner.launch import Launch

LONGEST_BYTES = 60
TRIES = 3  # Another runner's sweep can take a new directory before it is locked.
_PLACE, _PREFIX, _LINK = b"/tmp/", b"qyard-tmpdir-", b"tmp"


class ShortTmpdir:
    def __init__(self) -> None:
        self._held, self._has_swept = contextlib.ExitStack(), False

    def apply(self, launch: Launch, stem: bytes) -> Launch:
        """Only to a directory of the node's making, whose path begins with the stem."""
        target = launch.environment.get(b"TMPDIR", b"")
        if len(target) <= LONGEST_BYTES or launch.image or not (stem and target.startswith(stem)):
            return launch
        return launch._replace(environment=launch.environment | {b"TMPDIR": self._link(target)})

    def plain(self, directory: bytes) -> bytes:
        """MPI splits its launcher's path at blanks and colons, and hands it to shells."""
        return directory if re.fullmatch(rb"[\w./+-]*", directory) else self._link(directory)

    def _link(self, target: bytes) -> bytes:
        """The target itself if none can be made."""
        if not self._has_swept:
            self._has_swept = True
            with contextlib.suppress(OSError):
                _sweep()
        for _ in range(TRIES):
            with contextlib.suppress(OSError):
                os.mkdir(path := _PLACE + _PREFIX + os.urandom(6).hex().encode(), 0o700)
                os.symlink(target, _LINK, dir_fd=self._held.enter_context(_claimed(path)))
                return path + b"/" + _LINK
        return target

    def remove(self) -> None:
        self._held.close()


@contextlib.contextmanager
def _claimed(path: bytes) -> Iterator[int]:
    """Locks a directory of this user's, and afterwards removes it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.getuid():
            raise PermissionError(path)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield descriptor
        with contextlib.suppress(OSError):  # If the job removed it, the name may be another's now.
            if os.path.samestat(os.lstat(path), os.fstat(descriptor)):
                remove_tree(path)
    finally:
        os.close(descriptor)


def _sweep() -> None:
    for name in os.listdir(_PLACE):
        if name.startswith(_PREFIX):
            with contextlib.suppress(OSError), _claimed(_PLACE + name):
                pass
