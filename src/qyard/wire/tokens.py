"""Tokens: where a pool is, how to recognise it, and a key that is the holder's own."""

import binascii
import json

from qyard.model.errors import InputError
from qyard.wire.addresses import Address, format_address, parse_address

ID_BYTES = 8
_PREFIX = "qyard1."
_MAX_FILE_BYTES = 16 << 10
_SIZES = (ID_BYTES, 32, 32, 32)


class Token:
    def __init__(
        self,
        kind: str,
        addresses: list[Address],
        token_id: bytes,
        key: bytes,
        manager_key: bytes,
        fingerprint: bytes,
        signer: bytes = b"",
    ) -> None:
        self.kind, self.addresses = kind, addresses
        self.id, self.key = token_id, key
        self.manager_key, self.fingerprint = manager_key, fingerprint
        self.signer = signer  # The key by which a qe knows the manager's signature.
        self.name = ""  # Of the site that it is for.
        self.has_standby = False  # Its addresses may be those of several managers.

    def __str__(self) -> str:
        places = [*map(format_address, self.addresses)]
        fields: dict[str, object] = {"kind": self.kind, "addresses": places}
        if self.signer:
            fields["signer"] = self.signer.hex()
        if self.name:
            fields["name"] = self.name
        if self.has_standby:
            fields["standby"] = True
        raw = self.id + self.key + self.manager_key + self.fingerprint + json.dumps(fields).encode()
        raw += binascii.crc32(raw).to_bytes(4)  # So that a slip in copying is named as one.
        return _PREFIX + binascii.b2a_base64(raw, newline=False).decode()

    def prefer(self, addresses: list[Address]) -> None:
        """In place of its own, unless those may name a standby."""
        others = [one for one in self.addresses if self.has_standby and one not in addresses]
        self.addresses = addresses + others


def parse_token(text: str) -> Token:
    compact = "".join(text.split())  # Mail and terminals fold long lines.
    try:
        raw = binascii.a2b_base64(compact.removeprefix(_PREFIX), strict_mode=True)
        raw, check = raw[:-4], raw[-4:]
        if not compact.startswith(_PREFIX) or binascii.crc32(raw).to_bytes(4) != check:
            raise ValueError
        keys = []
        for size in _SIZES:
            keys.append(raw[:size])
            raw = raw[size:]
        fields = json.loads(raw)
        keys.append(bytes.fromhex(fields.get("signer", "")))
        token = Token(fields["kind"], [*map(parse_address, fields["addresses"])], *keys)
        token.name = str(fields.get("name", ""))
        if not token.addresses:
            raise ValueError
        token.has_standby = bool(fields.get("standby"))
        return token
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        fix = "copy the whole line that `qm token` printed"
        raise InputError("this is not a qyard token, or part of it is missing", fix=fix) from None


def read_token(path: str, kind: str) -> Token:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            raw = file.read(_MAX_FILE_BYTES)
        encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        token = parse_token(raw.decode(encoding, "replace"))
    except OSError as error:
        if path.startswith(_PREFIX):
            raise InputError("give the name of a file that holds the token") from None
        fix = f"on the manager's host, qm token DIR --{kind} NAME > FILE makes one"
        raise InputError(f"cannot read the token: {error.strerror}", where=path, fix=fix) from None
    except InputError as error:
        raise error.at(path) from None
    if token.kind != kind:
        fix = f"make one with: qm token DIR --{kind} NAME"
        raise InputError(f"this is a {token.kind} token, not a {kind} token", fix=fix, where=path)
    return token
