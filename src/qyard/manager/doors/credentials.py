"""The tokens that a pool has issued.

Each is a small file without its key, so `qm token` works whether or not `qm` is running.
"""

import hmac
import os
import time

import msgspec

from qyard.host.files import read_if_present, remove_if_present, write_durably
from qyard.manager.directory import PoolDirectory
from qyard.model.errors import InputError
from qyard.wire.noise import public_key
from qyard.wire.tokens import ID_BYTES, Token, parse_token
from qyard.wire.warrants import Signer

EXPIRED = "its token has expired"


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str  # "node", "site" or "user".
    name: str
    expires_at: int | None = None
    revoked: bool = False
    only_owner: str = ""
    personal: bool = False  # The pool's own: its node needs no lease, and its user is the admin.
    admin: bool = False
    from_login: bool = False
    only_name: str = ""  # The one node that it admits.

    def refusal(self) -> str:
        if self.revoked:
            return "its token was revoked"
        if self.expires_at is not None and time.time() >= self.expires_at:
            return EXPIRED
        return ""


class Credentials:
    def __init__(self, directory: PoolDirectory) -> None:
        self._directory, self._folder = directory, directory.file("tokens")
        self.manager_private_key = directory.derive(b"noise")
        self.signer = Signer(directory.derive(b"warrants"))

    def key(self, token_id: bytes) -> bytes:
        return self._directory.derive(b"token " + token_id)

    def issue(self, grant: Grant, token_id: bytes = b"") -> Token:
        token_id = token_id or os.urandom(ID_BYTES)
        if grant.personal:  # The same at every start.
            token_id = self._directory.derive(b"personal " + grant.kind.encode())[:ID_BYTES]
        pins = (public_key(self.manager_private_key), self._directory.fingerprint())
        token = Token(grant.kind, self._directory.addresses(), token_id, self.key(token_id), *pins)
        token.has_standby = self._directory.has_standby
        if grant.kind == "node":
            token.signer = self.signer.public_key
        if grant.kind == "site":
            token.name = grant.name
        if self.find(token_id) != grant:
            self.record(token_id, grant)
        return token

    def record(self, token_id: bytes, grant: Grant) -> None:
        write_durably(self._path(token_id), msgspec.json.encode(grant))

    def discard(self, token_id: bytes) -> None:
        remove_if_present(self._path(token_id))

    def find(self, token_id: bytes) -> Grant | None:
        try:
            return msgspec.json.decode(read_if_present(self._path(token_id)) or b"", type=Grant)
        except msgspec.DecodeError:
            return None

    def issued(self) -> dict[bytes, Grant]:
        names = sorted(name for name in os.listdir(self._folder) if name.endswith(".json"))
        ids = (bytes.fromhex(name.removesuffix(".json")) for name in names)
        return {token_id: grant for token_id in ids if (grant := self.find(token_id))}

    def check_bearer(self, bearer: str, kind: str = "user") -> tuple[bytes, Grant] | None:
        try:
            token = parse_token(bearer)
        except InputError:
            return None
        grant = self.find(token.id) if hmac.compare_digest(token.key, self.key(token.id)) else None
        return (token.id, grant) if grant and grant.kind == kind else None

    def _path(self, token_id: bytes) -> str:
        return os.path.join(self._folder, f"{token_id.hex()}.json")
