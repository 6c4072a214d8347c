"""A time at which the kernel kills this process, even if it is stopped or its host has slept."""

import ctypes
import signal
import struct
import time

from qyard.host.daemon import checked

_SIGEVENT_BYTES, _SIGEV_SIGNAL, _TIMER_ABSTIME = 64, 0, 1


class Deadline:
    def __init__(self) -> None:
        self._library = ctypes.PyDLL(None, use_errno=True)
        if not hasattr(self._library, "timer_create"):  # Before glibc 2.34.
            self._library = ctypes.PyDLL("librt.so.1", use_errno=True)
        self._timer = ctypes.c_void_p()
        event = struct.pack("Pii", 0, signal.SIGKILL, _SIGEV_SIGNAL).ljust(_SIGEVENT_BYTES, b"\0")
        checked(self._library.timer_create(time.CLOCK_BOOTTIME, event, ctypes.byref(self._timer)))

    def set(self, at_ms: int) -> None:
        """On the boot clock. One that has passed kills at once."""
        seconds, rest_ms = divmod(max(1, at_ms), 1000)  # Zero would mean never.
        when = struct.pack("llll", 0, 0, seconds, rest_ms * 1_000_000)
        checked(self._library.timer_settime(self._timer, _TIMER_ABSTIME, when, None))
