"""TLS to a manager that is known by its certificate's fingerprint, not by a name or a date."""

import hashlib
import ssl

from qyard.model.errors import RefusedError

HTTP, TUNNEL = "http/1.1", "qyard-tunnel"  # Told apart by ALPN, on one port.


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
