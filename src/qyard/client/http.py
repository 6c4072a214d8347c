"""Just enough HTTP/1.1 to talk to qm. Importing `http.client` takes longer than a local call."""

import socket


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
    sock.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)

    received = bytearray()
    while (end := received.find(b"\r\n\r\n")) < 0:
        received += _more(sock)
    status_line, *lines = received[:end].decode("latin-1").split("\r\n")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
    del received[: end + 4]
    while len(received) < int(headers.get("content-length", 0)):
        received += _more(sock)
    return Response(int(status_line.split()[1]), headers, bytes(received))


def _more(sock: socket.socket) -> bytes:
    if not (data := sock.recv(1 << 18)):
        raise ConnectionResetError(0, "the connection was closed")
    return data
