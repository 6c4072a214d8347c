"""How long ago somebody last typed here."""

import contextlib
import glob
import os
import time
from collections.abc import Sequence

from qyard.host.clock import boot_ms
from qyard.host.files import read_if_present

TERMINALS = ("/dev/tty[0-9]*", "/dev/pts/[0-9]*")
MAX_SKEW_S = 60  # A time further ahead is from before the clock was set back.


class Keyboard:
    def __init__(self) -> None:
        self._touched_ms = 0  # Remembered, since a terminal's file goes when it is closed.
        self._interrupts = _keyboard_interrupts()

    def idle_s(self, devices: Sequence[str] | None) -> int:
        """Without `devices`, every terminal counts, and a PS/2 or laptop keyboard."""
        now_ms, wall_s = boot_ms(), time.time()
        if devices is None and self._interrupts:
            before, self._interrupts = self._interrupts, _keyboard_interrupts()
            if self._interrupts != before:
                self._touched_ms = now_ms
        for pattern in TERMINALS if devices is None else devices:
            for path in glob.glob(pattern):
                with contextlib.suppress(OSError):
                    if (age_s := wall_s - os.stat(path).st_atime) > -MAX_SKEW_S:
                        read_ms = now_ms - int(1000 * max(0, age_s))
                        self._touched_ms = max(self._touched_ms, read_ms)
        return max(0, now_ms - self._touched_ms) // 1000


def _keyboard_interrupts() -> list[bytes]:
    try:
        table = read_if_present("/proc/interrupts") or b""
    except OSError:
        return []
    return [line for line in table.splitlines() if b"i8042" in line]
