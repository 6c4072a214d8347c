"""Where a pool is and how to recognise it, in one word that is no secret: HOST:PORT,...#SHA256."""

from qyard.model.errors import InputError
from qyard.wire.addresses import DEFAULT_PORT, Address, format_address, parse_address


def format_pin(addresses: list[Address], fingerprint: bytes) -> str:
    return f"{','.join(map(format_address, addresses))}#{fingerprint.hex()}"


def parse_pin(text: str, default_port: int = DEFAULT_PORT) -> tuple[list[Address], bytes]:
    """The fingerprint is empty if none is given."""
    places, mark, digits = text.strip().partition("#")
    addresses = [parse_address(place, default_port) for place in places.split(",")]
    try:
        fingerprint = bytes.fromhex(digits.replace(":", ""))  # As openssl prints it.
    except ValueError:
        fingerprint = b""
    if mark and len(fingerprint) != 32:
        fix = "copy the whole line that qm address printed"
        raise InputError("a fingerprint of 64 hexadecimal digits must follow the #", fix=fix)
    return addresses, fingerprint
