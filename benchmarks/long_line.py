"""A slow line between two network namespaces, for kernels without netem."""

import fcntl
import os
import select
import struct
import threading
import time
from collections import deque

_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001


class LongLine:
    """Two tun devices. What enters one leaves the other after the delay, unless `is_cut`."""

    def __init__(self, near: str, far: str, delay_s: float) -> None:
        self.is_cut, self._is_open = False, True
        self._ends, self._delay_s = (_tun(near), _tun(far)), delay_s
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    def close(self) -> None:
        self._is_open = False
        self._thread.join()
        for end in self._ends:
            os.close(end)

    def _carry(self) -> None:
        in_flight: deque[tuple[float, int, bytes]] = deque()
        while self._is_open:
            wait_s = max(0, in_flight[0][0] - time.monotonic()) if in_flight else 0.2
            for end in select.select(self._ends, (), (), wait_s)[0]:
                try:
                    packet, other = os.read(end, 1 << 16), sum(self._ends) - end
                except OSError:  # The far namespace has gone.
                    return
                if not self.is_cut:
                    in_flight.append((time.monotonic() + self._delay_s, other, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                _, end, packet = in_flight.popleft()
                try:
                    os.write(end, packet)
                except OSError:  # That end is not up yet.
                    continue


def _tun(name: str) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH", name.encode(), _IFF_TUN_NO_PI))
    return descriptor
