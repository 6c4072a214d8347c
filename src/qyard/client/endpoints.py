"""The ways to reach a pool, and which of them a user means."""

import json
import os
import socket

from qyard.client.known_pools import default_pool, login_at, meaning, system_pool
from qyard.client.personal import PersonalPool, home_directory, how_to_revive
from qyard.host import layout
from qyard.host.files import read_if_present
from qyard.host.state_dir import Post
from qyard.model.errors import InputError, RefusedError
from qyard.wire.addresses import format_address, is_loopback
from qyard.wire.pins import parse_pin
from qyard.wire.tokens import Token, read_token
from qyard.wire.vigilance import break_on_silence

CONNECT_TIMEOUT_S = 10
QUICK_CONNECT_TIMEOUT_S = 2  # Where another manager may be the one to ask.
_SEE_TO_QM = "see that its qm is running"


class LocalEndpoint:
    """A manager on this host, which knows its callers by the credentials of their socket."""

    bearer = ""

    def __init__(self, directory: str, personal: PersonalPool | None = None) -> None:
        self._post, self._personal = Post(directory, "qm"), personal
        how = "qs pool start" if personal else f"qm serve {self._post.directory}"
        self.silence_fix = f"{_SEE_TO_QM}: {how}"
        self.name = self._post.directory

    @property
    def has_standby(self) -> bool:
        return os.path.exists(os.path.join(self.name, layout.DATABASE))

    def prepare(self, *, first_use: bool) -> None:
        if self._personal:
            self._personal.revive(even_if_stopped=first_use)

    def open(self) -> socket.socket:
        return self._post.connect()

    open_plain = open

    def callback_hosts(self) -> tuple[str, list[str]] | None:
        """Where to listen for nodes on other hosts, and what to tell them."""
        raw = read_if_present(os.path.join(self.name, layout.ENDPOINT))
        endpoint = json.loads(raw or "{}")
        if is_loopback(endpoint.get("host", "localhost")):
            return None
        return endpoint["host"], [host for host, _ in endpoint["addresses"]]


class RemoteEndpoint:
    def __init__(self, token: Token, silence_fix: str = _SEE_TO_QM) -> None:
        self.silence_fix, self.has_standby = silence_fix, token.has_standby
        self._token, self.bearer = token, str(token)
        self._addresses = list(token.addresses)
        self.name = format_address(token.addresses[0])
        self._own_host: str | None = None

    def prepare(self, *, first_use: bool) -> None:
        """Nothing can be done for a manager on another host."""

    def open(self) -> socket.socket:
        from qyard.wire import tls

        secured = tls.client_context(tls.HTTP).wrap_socket(self.open_plain())
        try:
            tls.check_pin(secured, self._token.fingerprint, format_address(self._addresses[0]))
        except BaseException:
            secured.close()
            raise
        return secured

    def open_plain(self) -> socket.socket:
        timeout_s = QUICK_CONNECT_TIMEOUT_S if self.has_standby else CONNECT_TIMEOUT_S
        for address in self._addresses:
            try:
                sock = socket.create_connection(address, timeout_s)
            except OSError as error:
                failure = error
                continue
            # A new list: while one is being sorted, other threads see it empty.
            self._addresses = sorted(self._addresses, key=lambda other: other != address)
            self._own_host = sock.getsockname()[0]
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.has_standby:
                sock.settimeout(CONNECT_TIMEOUT_S)
                break_on_silence(sock)
            return sock
        raise failure

    def callback_hosts(self) -> tuple[str, list[str]] | None:
        """The address by which the manager is reached is the likeliest to be reached by nodes."""
        if self._own_host is None:
            try:
                self.open_plain().close()
            except OSError:
                return None
        return (self._own_host, [self._own_host]) if self._own_host else None


Endpoint = LocalEndpoint | RemoteEndpoint


def find_endpoint(name: str | None) -> Endpoint:
    home, name = home_directory(), name or default_pool()
    if name == "personal" or (name := meaning(name)) == "personal":
        return _in_directory(home, PersonalPool(home))
    if os.path.exists(os.path.join(name, layout.MANAGER_CONFIG)):
        return _in_directory(name, None)
    if os.path.isfile(name):
        return RemoteEndpoint(read_token(name, "user"))
    if "/" in name:
        raise InputError(f"{name} is neither a pool's directory that you can read, nor a token")
    addresses, _ = parse_pin(name)
    if token := next(filter(None, map(login_at, addresses)), None):
        return RemoteEndpoint(token)
    if name == system_pool():
        cause = f"this host uses the pool at {format_address(addresses[0])}, and you have no login"
        raise RefusedError(cause, fix="qs login; or, to work by yourself: --pool personal")
    cause = f"{name} is no pool's directory, no token's file, and no address you logged in to"
    raise InputError(cause, fix=f"for an address: qs login {name}")


def _in_directory(directory: str, personal: PersonalPool | None) -> Endpoint:
    post, token_path = Post(directory, "qm"), os.path.join(directory, layout.OWNER_TOKEN)
    if post.other_host() and os.path.exists(token_path):
        token = read_token(token_path, "user")
        if not is_loopback(token.addresses[0][0]):
            return RemoteEndpoint(token, how_to_revive(post.host()) if personal else _SEE_TO_QM)
    if (host := post.other_host()) and os.path.exists(os.path.join(directory, layout.DATABASE)):
        fix = "a login follows the pool from host to host: qs login HOST"
        raise RefusedError(f"{post.directory} is now served by the host {host}", fix=fix)
    post.refuse_other_host()
    return LocalEndpoint(directory, personal)
