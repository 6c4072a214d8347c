"""Finding, measuring and ending every process of a job, without cgroups."""

import contextlib
import os
import re
import resource
import signal
import time
from collections.abc import Collection, Iterable
from types import FrameType

import psutil

# Linux has not enforced this limit since 2.4. Its value is inherited across fork, exec, setsid and
# an emptied environment, and can be read from outside, so it marks our jobs' processes for the
# day when both their runner and their qe have been killed.
_RLIMIT_LOCKS = 10
_RESIDENT = re.compile(rb"\n(?:RssAnon|RssShmem|VmSwap):\s*(\d+)")
_PROPORTIONAL = re.compile(rb"\n(?:Pss_Anon|Pss_Shmem|SwapPss):\s*(\d+)")


def new_mark() -> int:
    return 1 << 60 | int.from_bytes(os.urandom(7))


def wear_mark(mark: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # A hard limit that an admin has lowered.
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def end_marked(mark: int) -> None:
    """Returns when no process with the mark is left."""
    while marked := [process for process in psutil.process_iter() if _wears(process, mark)]:
        send_signal(marked, signal.SIGKILL)
        time.sleep(0.01)  # They are not our children, so there is nothing to wait on.


def _wears(process: psutil.Process, mark: int) -> bool:
    try:
        marked = resource.prlimit(process.pid, _RLIMIT_LOCKS)[0] == mark
        return marked and process.status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False


def descendants(sparing: Collection[int] = ()) -> list[psutil.Process]:
    """All processes below this one, but for the children named and all below those."""
    if not sparing:
        return psutil.Process().children(recursive=True)
    found = [child for child in psutil.Process().children() if child.pid not in sparing]
    for child in found.copy():
        with contextlib.suppress(psutil.Error):
            found += child.children(recursive=True)
    return found


def below_children(pids: Collection[int]) -> list[psutil.Process]:
    found = []
    for child in psutil.Process().children() if pids else ():
        with contextlib.suppress(psutil.Error):
            found += child.children(recursive=True) if child.pid in pids else []
    return found


def descendant_pids() -> list[int]:
    """Quick, where the kernel lists children, but it can miss some while others are ending."""
    if not os.path.exists("/proc/thread-self/children"):
        return [process.pid for process in descendants()]
    found = [os.getpid()]
    for pid in found:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found[1:]


def memory_bytes(pids: Iterable[int], *, exactly: bool = False) -> int:
    """Without files' pages. Counting shared pages `exactly` once takes a walk through them."""
    total_kib = 0
    for pid in pids:
        found = _PROPORTIONAL.findall(_read(f"/proc/{pid}/smaps_rollup")) if exactly else []
        if len(found) < 3:  # Also an old kernel, or a process that hides.
            found = _RESIDENT.findall(_read(f"/proc/{pid}/status"))
        total_kib += sum(map(int, found))
    return total_kib * 1024


def cpu_ms(pids: Iterable[int]) -> tuple[int, int]:
    """User and system time, with that of the children that they have reaped."""
    user_s = system_s = 0.0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            used = psutil.Process(pid).cpu_times()
            user_s += used.user + used.children_user
            system_s += used.system + used.children_system
    return int(user_s * 1000), int(system_s * 1000)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def is_awake(process: psutil.Process) -> bool:
    at_rest = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
    try:
        return process.status() not in at_rest
    except psutil.Error:
        return False


def has_terminal(process: psutil.Process) -> bool:
    """psutil knows only the terminals that there were when it was first asked."""
    fields = _read(f"/proc/{process.pid}/stat").rpartition(b")")[2].split()
    return bool(fields) and fields[4] != b"0"


def send_signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        if leader:  # 0 would be our own.
            os.killpg(leader, number)


def wake_on_signals(*numbers: int) -> tuple[int, int]:
    """Makes these signals write their number to a pipe, and returns its two ends.

    They are handled and not ignored, because a job would inherit that.
    """
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, _note)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return reading, writing


def _note(number: int, frame: FrameType | None) -> None:
    """The wake-up pipe has the news already."""
