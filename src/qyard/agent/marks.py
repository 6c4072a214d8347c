"""A mark on every process of a qe's jobs, for the day when their runner and qe are both killed.

It is the value of a limit that Linux has not enforced since 2.4. That is inherited across fork,
exec, setsid and an emptied environment, and can be read from outside.
"""

import contextlib
import os
import resource
import signal
import time

import psutil

from qyard.host.files import read_if_present, write_durably
from qyard.runner.processes import send_signal

_RLIMIT_LOCKS = 10


def replace_mark(path: str) -> int:
    """Ends what an earlier qe left, which makes this one proof of its death. Returns a new mark."""
    if old := read_if_present(path):
        while marked := [process for process in psutil.process_iter() if _wears(process, int(old))]:
            send_signal(marked, signal.SIGKILL)
            time.sleep(0.01)  # They are not our children, so there is nothing to wait on.
    mark = 1 << 60 | int.from_bytes(os.urandom(7))
    write_durably(path, b"%d" % mark)
    return mark


def wear_mark(mark: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # A hard limit that an admin has lowered.
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def _wears(process: psutil.Process, mark: int) -> bool:
    try:
        marked = resource.prlimit(process.pid, _RLIMIT_LOCKS)[0] == mark
        return marked and process.status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False
