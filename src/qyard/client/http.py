"""Just enough HTTP/1.1 to talk to qm. Importing `http.client` takes longer than a local call."""

import socket
from typing import TypeVar

_SMALL_BYTES = 64 << 10
_Received = TypeVar("_Received", bytes, int)


class Response:
    def __init__(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


def exchange(
    sock: socket.socket, route: str, body: bytes, bearer: str = "", courier: str = ""
) -> Response:
    """One POST. qm gives every answer a Content-Length."""
    head = f"POST {route} HTTP/1.1\r\nHost: qm\r\nContent-Length: {len(body)}\r\n"
    if bearer:
        head += f"Authorization: Bearer {bearer}\r\n"
    if courier:
        head += f"Qyard-Courier: {courier}\r\n"
    opening = f"{head}Content-Type: application/json\r\n\r\n".encode()
    for data in (opening, body) if len(body) > _SMALL_BYTES else (opening + body,):
        sock.sendall(data)

    received = bytearray()
    while (end := received.find(b"\r\n\r\n")) < 0:
        received += _checked(sock.recv(_SMALL_BYTES))
    status_line, *lines = received[:end].decode("latin-1").split("\r\n")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
    start = received[end + 4 :]
    answer = memoryview(bytearray(max(len(start), int(headers.get("content-length", 0)))))
    answer[: (filled := len(start))] = start
    while filled < len(answer):
        filled += _checked(sock.recv_into(answer[filled:]))
    return Response(int(status_line.split()[1]), headers, bytes(answer))


def _checked(received: _Received) -> _Received:
    if not received:
        raise ConnectionResetError(0, "the connection was closed")
    return received
