"""A slow line between two network namespaces, for kernels without netem."""

import fcntl
import heapq
import os
import random
import select
import struct
import threading
import time

_TUNSETIFF, _IFF_TUN_NO_PI, _IFF_TAP_NO_PI = 0x400454CA, 0x1001, 0x1002


class LongLine:
    """Two tun devices. What enters one leaves the other after the delay, unless `is_cut`.

    Each packet takes up to `jitter_s` more, so that they overtake each other.
    """

    def __init__(self, near: str, far: str, delay_s: float, *, ethernet: bool = False) -> None:
        self.is_cut, self._is_open = False, True
        self.delay_s, self.jitter_s = delay_s, 0.0
        kind = _IFF_TAP_NO_PI if ethernet else _IFF_TUN_NO_PI
        self._ends = (_tun(near, kind), _tun(far, kind))
        self._thread = threading.Thread(target=self._carry)
        self._thread.start()

    def close(self) -> None:
        self._is_open = False
        self._thread.join()
        for end in self._ends:
            os.close(end)

    def _carry(self) -> None:
        in_flight: list[tuple[float, int, bytes]] = []
        while self._is_open:
            wait_s = max(0, in_flight[0][0] - time.monotonic()) if in_flight else 0.2
            for end in select.select(self._ends, (), (), wait_s)[0]:
                try:
                    packet, other = os.read(end, 1 << 16), sum(self._ends) - end
                except OSError:  # The far namespace has gone.
                    return
                if not self.is_cut:
                    due = time.monotonic() + self.delay_s + self.jitter_s * random.random()
                    heapq.heappush(in_flight, (due, other, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                _, end, packet = heapq.heappop(in_flight)
                try:
                    os.write(end, packet)
                except OSError:  # That end is not up yet.
                    continue


def _tun(name: str, kind: int) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH", name.encode(), kind))
    return descriptor
