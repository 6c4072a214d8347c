"""TLS to a manager that is known by its certificate's fingerprint, not by a name or a date."""

import contextlib
import hashlib
import os
import ssl
from collections.abc import Iterator

from qyard.model.errors import RefusedError

HTTP, TUNNEL = "http/1.1", "qyard-tunnel"  # Told apart by ALPN, on one port.
_AUTHORITIES = "SSL_CERT_FILE"


def client_context(protocol: str) -> ssl.SSLContext:
    """The caller must `check_pin` before it sends anything."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols([protocol])
    return context


def server_context(pem_path: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(pem_path)
    context.set_alpn_protocols([TUNNEL, HTTP])
    context.num_tickets = 0
    return context


def check_pin(peer: ssl.SSLSocket | ssl.SSLObject, fingerprint: bytes, where: str) -> None:
    if hashlib.sha256(peer.getpeercert(binary_form=True) or b"").digest() != fingerprint:
        cause = f"the server at {where} is not the pool whose certificate was pinned"
        raise RefusedError(cause, fix="check the address, or ask for a new token or fingerprint")


@contextlib.contextmanager
def without_authorities() -> Iterator[None]:
    """Contexts that are made meanwhile trust nobody, and need not read the host's certificates."""
    before = os.environ.get(_AUTHORITIES)
    os.environ[_AUTHORITIES] = os.devnull
    try:
        yield
    finally:
        if before is None:
            del os.environ[_AUTHORITIES]
        else:
            os.environ[_AUTHORITIES] = before
