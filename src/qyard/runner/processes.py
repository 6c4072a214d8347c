"""Finding, signalling and waiting for the processes below this one. qe does it as root."""

import contextlib
import os
import select
import signal
from collections.abc import Collection, Iterable
from types import FrameType

import psutil


def descendants(sparing: Collection[int] = ()) -> list[psutil.Process]:
    """All processes below this one, but for the children named and all below those."""
    if not sparing:
        return psutil.Process().children(recursive=True)
    found = [child for child in psutil.Process().children() if child.pid not in sparing]
    for child in found.copy():
        with contextlib.suppress(psutil.Error):
            found += child.children(recursive=True)
    return found


def send_signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        if leader:  # 0 would be our own.
            os.killpg(leader, number)


def readable(descriptors: Iterable[int], timeout_s: float | None) -> list[int]:
    """Not by select(): a member of a large parallel job has numbers beyond its reach."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [ready for ready, _ in poller.poll(None if timeout_s is None else 1000 * timeout_s)]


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
