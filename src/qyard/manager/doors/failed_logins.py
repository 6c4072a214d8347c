"""Counting failed logins, in bounded memory."""

import ipaddress

# More than can fail within a window, since every refusal takes seconds of one of a few checks.
MAX_KEYS = 20_000


class Failures:
    """A key's window opens with its first failure. At `limit` it must wait for that to close."""

    def __init__(self, limit: int, window_s: float) -> None:
        self._limit, self._window_s = limit, window_s
        self._windows: dict[str, tuple[float, int]] = {}  # Oldest first: its end, and the count.

    def wait_s(self, key: str, now_s: float) -> float:
        while self._windows and self._windows[oldest := next(iter(self._windows))][0] <= now_s:
            del self._windows[oldest]
        if key in self._windows:
            end_s, count = self._windows[key]
            return end_s - now_s if count >= self._limit else 0
        # To forget a key instead would let a flood of others buy more guesses at it.
        return self._windows[oldest][0] - now_s if len(self._windows) >= MAX_KEYS else 0

    def add(self, key: str, now_s: float) -> None:
        end_s, count = self._windows.get(key, (now_s + self._window_s, 0))
        self._windows[key] = end_s, count + 1

    def take_back(self, key: str) -> None:
        end_s, count = self._windows.get(key, (0, 0))
        if count > 1:
            self._windows[key] = end_s, count - 1
        else:
            self.forgive(key)

    def forgive(self, key: str) -> None:
        self._windows.pop(key, None)


def source_of(host: str) -> str:
    """One IPv6 host can choose among all the addresses of its network."""
    address = ipaddress.ip_address(host.partition("%")[0])
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ipaddress.ip_network((address, 64), strict=False))
