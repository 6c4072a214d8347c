"""A script's slip: the file by which any courier finds out whether it runs, or how it ended.

Whoever holds its lock may start the script. The lock belongs to the open file, and so passes from
the courier to the keeper with no moment between at which it is free.
"""

import contextlib
import fcntl
import marshal
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from urllib.parse import quote, unquote

from qyard.host import daemon, keeper
from qyard.host.files import read_if_present, remove_if_present, sync
from qyard.model.errors import RefusedError

MAX_KEEPERS = 3  # For one run, in case it is the script that kills them.
LOOK_EVERY_S = 0.05

Key = tuple[int, str]  # A workflow and a ticket.
End = tuple[int, str]  # An exit code or minus a signal, and the end of stderr.


def slips_in(directory: str) -> list[Key]:
    names = (name.partition("-") for name in os.listdir(directory))
    return [(int(number), unquote(ticket)) for number, _, ticket in names if number.isdecimal()]


class Slip:
    def __init__(self, directory: str, key: Key) -> None:
        self._path = os.path.join(directory, f"{key[0]}-{quote(key[1], safe='')}")
        self._is_withdrawn = False
        self._is_over = threading.Event()

    def see_through(self, order: Callable[[], keeper.Order] | None) -> End | None:
        """The script's end, for which it is run if need be. Without an order it only waits."""
        try:
            for tries_left in range(MAX_KEEPERS, -1, -1):
                with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0) as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    if end := _end_in(file.readall()):
                        return end
                    self._outlive_orphan()
                    if self._is_withdrawn:
                        return -signal.SIGKILL.value, ""
                    if order is None:
                        return None
                    if tries_left:
                        file.truncate(0)
                        self._hand_over(file.fileno(), order())
            raise RefusedError(f"the process that watches the script died {MAX_KEEPERS} times")
        finally:
            self._is_over.set()

    def withdraw(self) -> None:
        """Kills the script's process group, also if it has yet to start."""
        self._is_withdrawn = True
        threading.Thread(target=self._kill_until_over, daemon=True).start()

    def discard(self) -> None:
        remove_if_present(self._path)

    def _hand_over(self, descriptor: int, order: keeper.Order) -> None:
        arguments = str(daemon.INHERITED_OPEN_FILES[0]), str(descriptor)
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", keeper.__file__, *arguments],
            stdin=subprocess.PIPE,
            pass_fds=[descriptor],
            cwd="/",
            start_new_session=True,
        )
        threading.Thread(
            target=process.communicate, args=[marshal.dumps(order)], daemon=True
        ).start()
        with contextlib.suppress(OSError):
            sync(os.path.dirname(self._path))

    def _kill_until_over(self) -> None:
        while not self._is_over.is_set():
            with contextlib.suppress(OSError):
                if group := self._group():
                    os.killpg(group, signal.SIGKILL)
            self._is_over.wait(LOOK_EVERY_S)

    def _outlive_orphan(self) -> None:
        """A script that has lost its keeper may finish. What then remains of it is killed."""
        while (group := self._group()) and (members := _members(group)):
            if group not in members:
                with contextlib.suppress(OSError):
                    os.killpg(group, signal.SIGKILL)
            time.sleep(LOOK_EVERY_S)

    def _group(self) -> int | None:
        """The script's, unless its number can only be another's by now."""
        line, is_whole, _ = (read_if_present(self._path, limit=200) or b"").partition(b"\n")
        words = line.split()
        if not (is_whole and len(words) == 3 and words[0] == keeper.boot() and words[1].isdigit()):
            return None
        status = keeper.status_of(pid := int(words[1]))
        return pid if not status or keeper.birth(status) == words[2] else None


def _members(group: int) -> list[int]:
    """Those that live, or only the leader if it does. It leads their session too."""

    def is_member(pid: int) -> bool:
        status = keeper.status_of(pid)
        return bool(status) and status[0] != b"Z" and status[2:4] == [b"%d" % group] * 2

    if is_member(group):
        return [group]
    return [pid for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))) if is_member(pid)]


def _end_in(slip: bytes) -> End | None:
    try:
        _, numbers, complaint = slip.split(b"\n", 2)
        code, length = map(int, numbers.split())
    except ValueError:
        return None
    return (code, complaint.decode(errors="replace").strip()) if len(complaint) == length else None
