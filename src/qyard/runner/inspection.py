"""What /proc tells of a job's processes: who they are, what they use, and whether they run."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable

import psutil

from qyard.runner.processes import descendants

_RESIDENT = re.compile(rb"\n(?:RssAnon|RssShmem|VmSwap):\s*(\d+)")
_PROPORTIONAL = re.compile(rb"\n(?:Pss_Anon|Pss_Shmem|SwapPss):\s*(\d+)")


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


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
