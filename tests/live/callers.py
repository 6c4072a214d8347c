"""Raw HTTP to a lab's manager, under each kind of credential."""

import json
import os
import socket

from qyard.client.http import exchange
from qyard.wire import tls
from qyard.wire.tokens import read_token
from tests.live.accounts import UIDS


class Caller:
    def __init__(self, connect, bearer=""):
        self.connect, self.bearer = connect, bearer

    def ask(self, sock, route, body=None, payload=None):
        """The status, and the answer: as JSON where it is that."""
        data = json.dumps(body or {}).encode() + (b"" if payload is None else b"\n" + payload)
        path = route if route.startswith("/") else f"/v1/{route}"
        response = exchange(sock, path, data, self.bearer)
        is_json = response.headers["content-type"].startswith("application/json")
        return response.status, json.loads(response.body) if is_json else response.body

    def __call__(self, route, body=None, payload=None):
        with self.connect() as sock:
            return self.ask(sock, route, body, payload)

    def ok(self, route, body=None):
        status, answer = self(route, body)
        assert status == 200, answer
        return answer


def remote(lab, bearer="", source="127.0.0.1"):
    address = read_token(str(lab.node_token), "node").addresses[0]

    def connect():
        plain = socket.create_connection(address, 90, source_address=(source, 0))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tls.client_context(tls.HTTP).wrap_socket(plain)

    return Caller(connect, bearer)


def holding(lab, token_path):
    return remote(lab, token_path.read_text().strip())


def local(lab, who):
    """An account's name or a uid. The kernel notes the effective uid of whoever connects."""

    def connect():
        sock = socket.socket(socket.AF_UNIX)
        os.seteuid(UIDS.get(who, who))
        try:
            sock.connect(str(lab.pool / "qm.sock"))
        except OSError:
            sock.close()
            raise
        finally:
            os.seteuid(0)
        sock.settimeout(90)
        return sock

    return Caller(connect)
