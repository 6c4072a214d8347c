"""Killing what is left in a job's groups and removing them, without ever waiting."""

import contextlib
import os
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from qyard.cgroups.kernel.controls import members, subgroups, write, write_if_present

_PIDFDS_AT_ONCE = 128
_FIRST_RETRY_MS, _SLOWEST_RETRY_MS = 5, 1_000


@dataclass
class Remains:
    """The groups of one job that did not go at once."""

    groups: list[str]
    threads: tuple[int, ...]
    since_ms: int | None = None  # An orphan's time starts when it is first tended.
    due_ms: int = 0

    def age_ms(self, now_ms: int) -> int:
        return 0 if self.since_ms is None else now_ms - self.since_ms

    def postpone(self, now_ms: int) -> None:
        if self.since_ms is None:
            self.since_ms = now_ms
        self.due_ms = now_ms + min(max(_FIRST_RETRY_MS, self.age_ms(now_ms)), _SLOWEST_RETRY_MS)


def clear(groups: Iterable[str]) -> list[str]:
    """Returns those that are still there. Their processes have been sent SIGKILL."""
    if not (left := [group for group in groups if not remove(group)]):
        return left
    nested = [each for group in left for each in _deepest_first(group)]
    # Nothing may fork while it is being killed; and on v1 a frozen process dies only once thawed.
    _tell(left, "pids.max", 0)
    _tell(left, "freezer.state", "FROZEN")
    for group in nested:
        with contextlib.suppress(OSError):
            if not write_if_present(f"{group}/cgroup.kill", 1):
                _kill_members(group)
    _tell(nested, "freezer.state", "THAWED")
    _tell(left, "cpu.cfs_quota_us", -1)  # Dying takes time too.
    for group in nested:
        remove(group)
    return [group for group in left if os.path.exists(group)]


def remove(group: str) -> bool:
    try:
        os.rmdir(group)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _deepest_first(top: str) -> Iterator[str]:
    found = [top]
    for group in found:
        found += subgroups(group)
    return reversed(found)


def _tell(groups: Iterable[str], control: str, value: object) -> None:
    for group in groups:
        with contextlib.suppress(OSError):
            write(f"{group}/{control}", value)


def _kill_members(group: str) -> None:
    """A number may pass to a stranger, so each process is held, and then seen to be a member."""
    pids = sorted(members(group) - {os.getpid()})
    for start in range(0, len(pids), _PIDFDS_AT_ONCE):
        held: dict[int, int | None] = {}
        for pid in pids[start : start + _PIDFDS_AT_ONCE]:
            try:
                held[pid] = os.pidfd_open(pid)
            except OSError:  # It has gone, or the kernel is older than 5.3.
                held[pid] = None
        still_in = members(group)
        for pid, descriptor in held.items():
            with contextlib.suppress(OSError):
                if pid in still_in and descriptor is None:
                    os.kill(pid, signal.SIGKILL)
                elif pid in still_in and descriptor is not None:
                    signal.pidfd_send_signal(descriptor, signal.SIGKILL)
            if descriptor is not None:
                os.close(descriptor)
