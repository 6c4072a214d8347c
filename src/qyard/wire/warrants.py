"""The manager's signature on what a qe is to do in somebody's name."""

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from qyard.model.messages import Signed
from qyard.model.variants import encode


class Signer:
    def __init__(self, secret: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(secret)
        self.public_key = self._key.public_key().public_bytes_raw()

    def sign(self, message: object, node_key: bytes, incarnation: str, session: int) -> Signed:
        body = encode(message)
        return Signed(session, body, self._key.sign(_text(node_key, incarnation, session, body)))


class Checker:
    """It accepts only what was signed for this life of this node's qe."""

    def __init__(self, public_key: bytes, node_key: bytes, incarnation: str) -> None:
        self._key = Ed25519PublicKey.from_public_bytes(public_key)
        self._addressee = node_key, incarnation

    def is_genuine(self, signed: Signed) -> bool:
        try:
            self._key.verify(signed.signature, _text(*self._addressee, signed.session, signed.body))
        except InvalidSignature:
            return False
        return True


def _text(node_key: bytes, incarnation: str, session: int, body: bytes) -> bytes:
    return msgspec.msgpack.encode(("qyard warrant", node_key, incarnation, session, body))
