"""HOST:PORT, as people write it."""

from qyard.model.errors import InputError

Address = tuple[str, int]
DEFAULT_PORT = 9717


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> Address:
    host, colon, port = text.strip().rpartition(":")
    if not colon or port.endswith("]"):
        host, port = text.strip(), str(default_port)
    plain = host.strip("[]")
    usable = all(c.isascii() and (c.isalnum() or c in ".-_:%") for c in plain)
    usable &= bool(plain) and (":" not in plain or plain != host)
    usable &= all(0 < len(label) < 64 for label in plain.removesuffix(".").split("."))
    if not (usable and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65_536):
        fix = f"write, for example, head.example.org:{DEFAULT_PORT} or [::1]:{DEFAULT_PORT}"
        raise InputError(f"{text!r} is not HOST:PORT", fix=fix)
    return plain, int(port)


def format_address(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")
