"""What the long-running programs share: their name, their log, and their orphans."""

import contextlib
import ctypes
import os
import resource
import threading

from qyard.host import logs

_PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 4, 15, 36
_libc = ctypes.PyDLL(None, use_errno=True)
_ENOUGH_OPEN_FILES = 1 << 16  # No more, since an old kernel closes a range one by one.
INHERITED_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)


def begin(program: str) -> None:
    set_process_name(program)
    logs.begin(program)


def set_process_name(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode())


def adopt_orphans() -> None:
    """Descendants whose parents end become our children, so none can slip away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def lift_open_files() -> None:
    """The usual soft limit of 1,024 is too low for a node of a few hundred CPUs."""
    soft, hard = INHERITED_OPEN_FILES
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_OPEN_FILES)), hard))


def restore_open_files() -> None:
    """For jobs, since a program that uses select() counts on the low limit."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(INHERITED_OPEN_FILES[0], hard), hard))


def close_all_but(*kept: int) -> None:
    """For a fork, which keeps stdin, stdout and stderr too."""
    low = 3
    for descriptor in sorted(kept):
        os.closerange(low, descriptor)
        low = max(low, descriptor + 1)
    os.closerange(low, os.sysconf("SC_OPEN_MAX"))


def give_up_oom_shield() -> None:
    """A job that inherited a daemon's shield could not be killed at its memory limit."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "r+b", 0) as score:
        if int(score.read()) < 0:
            score.write(b"0")


def hide_memory() -> None:
    """The user that this process has become cannot trace it, read it or make it dump core."""
    _prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))


def fork_to_exec() -> int:
    """For a child that only makes system calls. Python's upkeep would be a third of the cost."""
    if threading.active_count() > 1:  # Another may be waiting for the interpreter's lock.
        return os.fork()
    return checked(_libc.fork())


def _prctl(option: int, value: object) -> None:
    checked(_libc.prctl(option, value, 0, 0, 0))


def checked(returned: int) -> int:
    """What a function of the C library has returned."""
    if returned < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return returned
