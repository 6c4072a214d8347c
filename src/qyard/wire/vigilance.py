"""For connections to a manager that has a standby: a host that has died closes none of them."""

import socket
import time

SILENCE_S = 6
MAX_UNANSWERED = 4
_RETRANSMITS = 2  # Its place in struct tcp_info.
_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": SILENCE_S * 1000}


def break_on_silence(sock: socket.socket) -> None:
    """It is the other host's kernel that must answer, so a long wait for a reply is fine."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _OPTIONS.items():
        if hasattr(socket, name):  # Not every system that runs qs has them.
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def watch_stream(sock: socket.socket) -> None:
    """The same, on Linux, for a stream whose reader may rightly stand still for hours."""
    import threading

    break_on_silence(sock)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)  # A full window would trip it.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, MAX_UNANSWERED)
    threading.Thread(target=_watch_retransmissions, args=(sock,), daemon=True).start()


def _watch_retransmissions(sock: socket.socket) -> None:
    try:
        while (
            sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 4)[_RETRANSMITS] < MAX_UNANSWERED
        ):
            time.sleep(1)
        sock.shutdown(socket.SHUT_RDWR)
    except OSError:
        pass  # It has been closed.
