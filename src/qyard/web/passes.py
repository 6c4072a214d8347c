"""Who may use the page: a link works once, and buys a key that lasts as long as this process.

The key is no cookie, since a browser sends those to every port of a host, and so to other users.
"""

import hashlib
import os
import secrets
import socket
import sys
from collections.abc import Callable

_LOCAL_ADDRESS, _REMOTE_ADDRESS, _UID, _INODE = 1, 2, 7, 9  # Columns of /proc/net/tcp.


class Passes:
    """Secrets are looked up by their digests, so that the time of a search tells nothing."""

    def __init__(self, on_spent: Callable[[], None]) -> None:
        self._on_spent = on_spent
        self._is_exposed: dict[bytes, bool] = {}
        self._keys: set[bytes] = set()

    def issue(self, *, is_exposed: bool = False) -> str:
        """A token that is exposed, as on a command line, serves only this user's processes."""
        token = secrets.token_urlsafe(24)
        self._is_exposed[_digest(token)] = is_exposed
        return token

    def redeem(self, token: str, find_uid: Callable[[], int | None]) -> str | None:
        is_exposed = self._is_exposed.get(_digest(token))
        if is_exposed is None or (is_exposed and find_uid() != os.geteuid()):
            return None
        del self._is_exposed[_digest(token)]
        self._keys.add(_digest(key := secrets.token_urlsafe(32)))
        if not is_exposed:
            self._on_spent()
        return key

    def admits(self, key: str) -> bool:
        return _digest(key) in self._keys


def uid_at(theirs: tuple[str, int], ours: tuple[str, int]) -> int | None:
    """Whose the other end of a loopback connection is, if the kernel says."""
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (theirs, ours)
    ]
    try:
        with open("/proc/net/tcp") as table:
            for row in map(str.split, table):
                # One that has been closed has no inode, and is shown as root's.
                if [row[_LOCAL_ADDRESS], row[_REMOTE_ADDRESS]] == ends and row[_INODE] != "0":
                    return int(row[_UID])
    except OSError:
        pass
    return None


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode("utf-8", "replace")).digest()
