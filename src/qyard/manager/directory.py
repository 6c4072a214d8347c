"""A pool's directory: its settings, its keys and where it can be reached."""

import datetime
import errno
import hashlib
import hmac
import json
import logging
import os
import re
import socket
import ssl
from collections.abc import Sequence

from qyard.host import layout
from qyard.host.config_file import read_config
from qyard.host.files import read_if_present, remove_if_present, write_durably
from qyard.manager.settings import TEMPLATE, ManagerSettings
from qyard.manager.store import Store
from qyard.manager.store.database import is_url
from qyard.model.errors import InputError, RefusedError
from qyard.wire.addresses import DEFAULT_PORT, Address, format_address, is_loopback, parse_address

RECEIVE_BUFFER_BYTES = 4 << 20
_SECRETS: tuple[str, ...] = (
    "pool.key",
    "tls.pem",
    "store.sqlite",
    "tokens",
    layout.OUTPUT,
    layout.SPOOL,
)
_SECRETS += (layout.DATABASE,)

log = logging.getLogger(__name__)


class PoolDirectory:
    def __init__(self, path: str, listen: str = "") -> None:
        """`listen` stands in for the setting, which two managers share."""
        self.path, self._listen = os.path.abspath(path), listen
        self.config_path = self.file(layout.MANAGER_CONFIG)
        self.store_path, self.tls_path = self.file("store.sqlite"), self.file("tls.pem")
        self._pool_key = b""

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    @property
    def is_made(self) -> bool:
        return os.path.exists(self.file("pool.key"))

    @property
    def has_standby(self) -> bool:
        """Whether it can have one, which is so on PostgreSQL."""
        return os.path.exists(self.file(layout.DATABASE))

    @property
    def store(self) -> str:
        """A file, or a URL that must not be shown."""
        if (raw := read_if_present(path := self.file(layout.DATABASE))) is None:
            return self.store_path
        return checked_url(os.fsdecode(raw), path)

    def use_database(self, url: str) -> None:
        write_durably(self.file(layout.DATABASE), os.fsencode(f"{url}\n"))

    def refuse_if_made(self) -> None:
        if self.is_made:
            raise RefusedError(f"{self.path} holds a pool already", fix=f"qm serve {self.path}")

    def make(self, listen: str, database: str = "", advertise: Sequence[str] = ()) -> None:
        self.refuse_if_made()
        if advertise and os.path.exists(self.config_path):
            raise InputError(f"{self.config_path} is there already", fix="set advertise in it")
        os.makedirs(self.path, 0o700, exist_ok=True)
        for folder in (layout.OUTPUT, "tokens"):
            os.makedirs(self.file(folder), 0o700, exist_ok=True)
        if database:  # First, since it is the likeliest to fail.
            Store.create(database)
            self.use_database(database)
        else:
            remove_if_present(self.file(layout.DATABASE))
            Store.create(self.store_path)
        if not os.path.exists(self.config_path):
            config = TEMPLATE.format(
                listen=format_address(parse_address(listen)), port=DEFAULT_PORT
            )
            if advertise:
                places = json.dumps([format_address(parse_address(text)) for text in advertise])
                config = re.sub(r"# (advertise = ).*", lambda line: line[1] + places, config)
            write_durably(self.config_path, config.encode())
        write_durably(self.tls_path, _self_signed_certificate())
        write_durably(self.file("pool.key"), os.urandom(32))  # Last: it marks the pool as whole.

    def require_made(self) -> None:
        if not self.is_made:
            raise InputError(f"{self.path} holds no pool", fix=f"qm init {self.path}")

    def settings(self) -> ManagerSettings:
        self.require_made()
        return read_config(self.config_path, ManagerSettings)

    def open_to_local_users(self, is_open: bool) -> None:
        """They can then reach the socket and learn where qm is. All else stays closed to them."""
        mode = os.stat(self.path).st_mode
        if is_open:
            for name in os.listdir(self.path):  # As restored from a backup, they may be open.
                if name.startswith(_SECRETS):
                    os.chmod(self.file(name), os.stat(self.file(name)).st_mode & 0o700)
            os.chmod(self.path, mode | 0o011)
        for name, bits in (("qm.sock", 0o066), ("qm.host", 0o044), (layout.ENDPOINT, 0o044)):
            if os.path.exists(path := self.file(name)):
                os.chmod(path, 0o600 | bits * is_open)

    def site_file(self, settings: ManagerSettings) -> str:
        """The text of the cgroup file that the settings name, once it is known to be good."""
        if not settings.cgroups:
            return ""
        from qyard.cgroups.reading import read_config as read_cgroups
        from qyard.formats.site_file import read_site_file

        text = read_site_file(path := self.file(settings.cgroups))
        for warning in read_cgroups(text, path).warnings:
            log.warning("%s", warning)
        return text

    def derive(self, purpose: bytes) -> bytes:
        self._pool_key = self._pool_key or read_if_present(self.file("pool.key")) or b""
        if len(self._pool_key) != 32:
            raise RefusedError(
                f"{self.file('pool.key')} is damaged", fix="restore it from a backup"
            )
        return hmac.digest(self._pool_key, purpose, "sha256")

    def fingerprint(self) -> bytes:
        pem = (read_if_present(self.tls_path) or b"").decode()
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem[pem.index(ssl.PEM_HEADER) :])).digest()

    def bind(self) -> tuple[socket.socket, socket.socket]:
        """The TCP listener and the UDP socket, on one port number."""
        listen = self._listen or self.settings().listen
        host, port = parse_address(listen)
        for attempt in [port] if port else [self._last_port(), *[0] * 20]:
            try:
                listener, datagrams = _bind(host, attempt)
                break
            except OSError as error:
                failure = error
        else:
            fix = f"change listen in {self.config_path}"
            if failure.errno == errno.EADDRINUSE:
                fix = f"stop what uses that port, or {fix}"
            raise RefusedError(f"cannot listen on {listen}: {failure.strerror}", fix=fix)
        port = listener.getsockname()[1]
        endpoint = {"host": host, "port": port, "addresses": self._addresses_at(port)}
        write_durably(self.file(layout.ENDPOINT), json.dumps(endpoint).encode())
        return listener, datagrams

    def check_listen(self) -> None:
        """For a standby, which binds only when it takes over."""
        host, _ = parse_address(listen := self._listen or self.settings().listen)
        try:
            for sock in _bind(host, 0):
                sock.close()
        except OSError as error:
            fix = "give this host's own address with --listen"
            raise RefusedError(f"cannot listen on {listen}: {error.strerror}", fix=fix) from None

    def addresses(self) -> list[Address]:
        port = parse_address(self.settings().listen)[1] or self._last_port()
        if not port:
            for sock in self.bind():
                sock.close()
        return self._addresses_at(port or self._last_port())

    def _last_port(self) -> int:
        return int(json.loads(read_if_present(self.file(layout.ENDPOINT)) or "{}").get("port", 0))

    def _addresses_at(self, port: int) -> list[Address]:
        settings = self.settings()
        host, _ = parse_address(settings.listen)
        if self._listen:  # Tokens are the same whichever manager gives them out.
            port = parse_address(settings.listen)[1] or port
        if settings.advertise:
            return [parse_address(text) for text in settings.advertise]
        if host not in ("0.0.0.0", "::"):
            return [(host, port)]
        import psutil

        entries = (entry for found in psutil.net_if_addrs().values() for entry in found)
        own = [entry.address for entry in entries if entry.family == socket.AF_INET]
        hosts = [
            *[address for address in own if not is_loopback(address)][:6],
            socket.gethostname(),
        ]
        return [(name, port) for name in hosts]


def checked_url(text: str, where: str) -> str:
    if not is_url(url := text.strip()):  # It is not quoted, since it may hold a password.
        fix = "write postgresql://USER:PASSWORD@HOST/NAME"
        raise InputError("this is not the URL of a PostgreSQL database", fix=fix, where=where)
    return url


def _bind(host: str, port: int) -> tuple[socket.socket, socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener, datagrams = socket.socket(family), socket.socket(family, socket.SOCK_DGRAM)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        datagrams.bind(listener.getsockname())
        listener.listen(4096)
    except OSError:
        listener.close()
        datagrams.close()
        raise
    return listener, datagrams


def _self_signed_certificate() -> bytes:
    """The key and its certificate. Ours pin it. Other clients, such as Prometheus, need a name."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "qyard")])
    draft = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime(2000, 1, 1),
        not_valid_after=datetime.datetime(9999, 12, 31),
    ).add_extension(x509.SubjectAlternativeName([x509.DNSName("qyard")]), critical=False)
    certificate = draft.sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)
