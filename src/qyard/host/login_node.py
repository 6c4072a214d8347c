"""What on a cluster's login node would keep a pool there from serving its pilots."""

import contextlib
import glob
import re
import socket
from collections.abc import Iterator

from qyard.host.files import read_if_present


def warnings(host: str, *, is_enabled: bool) -> Iterator[str]:
    """`host` is where the pool listens."""
    with contextlib.suppress(OSError):
        is_meant = host == "localhost" or host.startswith("127.")
        if not is_meant and (address := socket.gethostbyname(host)).startswith("127."):
            yield f"{host} is {address} here, which no other host can reach; use --listen 0.0.0.0:0"
    if not is_enabled and kills_at_logout():
        yield "this host ends your processes when you log out; qs pool enable prevents that"


def kills_at_logout(settings: str = "/etc/systemd/logind.conf") -> bool:
    said = []
    for path in (settings, *sorted(glob.glob(f"{glob.escape(settings)}.d/*.conf"))):
        with contextlib.suppress(OSError):
            said += re.findall(
                rb"(?m)^\s*KillUserProcesses\s*=\s*(\w+)", read_if_present(path) or b""
            )
    return bool(said) and said[-1].lower() in (b"yes", b"true", b"on", b"1")
