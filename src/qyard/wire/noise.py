"""The handshake Noise_NKpsk0_25519_ChaChaPoly_SHA256, from revision 34 of the Noise specification.

<- s
-> psk, e, es
<- e, ee
"""

import hashlib
import hmac
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

PROTOCOL_NAME = b"Noise_NKpsk0_25519_ChaChaPoly_SHA256"
KEY_BYTES = 32


class ForgeryError(Exception):
    """The message was not made by someone who holds the keys."""


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._aead = ChaCha20Poly1305(key)

    def seal(self, counter: int, plain: bytes, associated: bytes = b"") -> bytes:
        return self._aead.encrypt((counter << 32).to_bytes(12, "little"), plain, associated)

    def open(self, counter: int, sealed: bytes, associated: bytes = b"") -> bytes:
        try:
            return self._aead.decrypt((counter << 32).to_bytes(12, "little"), sealed, associated)
        except InvalidTag:
            raise ForgeryError from None


def public_key(private: bytes) -> bytes:
    return _key_pair(private)[1]


@lru_cache(maxsize=1)  # It costs as much as one of a handshake's exchanges.
def _key_pair(private: bytes) -> tuple[X25519PrivateKey, bytes]:
    key = X25519PrivateKey.from_private_bytes(private)
    return key, key.public_key().public_bytes_raw()


class _Transcript:
    """The specification's SymmetricState. In this pattern no key encrypts twice."""

    def __init__(self, chain: bytes, digest: bytes) -> None:
        self.chain, self.digest = chain, digest
        self._key = b""

    @classmethod
    def begin(cls, prologue: bytes, responder_key: bytes, psk: bytes) -> "_Transcript":
        name = hashlib.sha256(PROTOCOL_NAME).digest()
        transcript = cls(name, name)
        transcript._mix_hash(prologue)
        transcript._mix_hash(responder_key)
        transcript.chain, extra, transcript._key = transcript._derive(psk, 3)
        transcript._mix_hash(extra)
        return transcript

    def mix_exchange(self, ephemeral: bytes, ours: X25519PrivateKey, theirs: bytes) -> None:
        """An `e` token and the Diffie-Hellman token that follows it."""
        try:
            shared = ours.exchange(X25519PublicKey.from_public_bytes(theirs))
        except ValueError:
            raise ForgeryError from None
        self._mix_hash(ephemeral)
        for material in (ephemeral, shared):
            self.chain, self._key = self._derive(material, 2)

    def encrypt(self, payload: bytes) -> bytes:
        sealed = Cipher(self._key).seal(0, payload, self.digest)
        self._mix_hash(sealed)
        return sealed

    def decrypt(self, sealed: bytes) -> bytes:
        payload = Cipher(self._key).open(0, sealed, self.digest)
        self._mix_hash(sealed)
        return payload

    def split(self) -> tuple[Cipher, Cipher]:
        first, second = self._derive(b"", 2)
        return Cipher(first), Cipher(second)

    def _mix_hash(self, data: bytes) -> None:
        self.digest = hashlib.sha256(self.digest + data).digest()

    def _derive(self, material: bytes, count: int) -> list[bytes]:
        secret, outputs = hmac.digest(self.chain, material, "sha256"), [b""]
        for number in range(1, count + 1):
            outputs.append(hmac.digest(secret, outputs[-1] + bytes([number]), "sha256"))
        return outputs[1:]


class Initiator:
    def __init__(self, responder_key: bytes, psk: bytes, prologue: bytes) -> None:
        self._private = X25519PrivateKey.generate()
        self.ephemeral = self._private.public_key().public_bytes_raw()
        self._transcript = _Transcript.begin(prologue, responder_key, psk)
        self._transcript.mix_exchange(self.ephemeral, self._private, responder_key)

    def write(self, payload: bytes) -> bytes:
        return self.ephemeral + self._transcript.encrypt(payload)

    def read(self, message: bytes) -> tuple[bytes, Cipher, Cipher]:
        """The answer's payload, and the ciphers for sending and for receiving."""
        # On a copy, so that a forged answer does not spoil the handshake for the true one.
        transcript = _Transcript(self._transcript.chain, self._transcript.digest)
        theirs = message[:KEY_BYTES]
        transcript.mix_exchange(theirs, self._private, theirs)
        return transcript.decrypt(message[KEY_BYTES:]), *transcript.split()


class Responder:
    """Reads the first message, or raises `ForgeryError`."""

    def __init__(self, private: bytes, psk: bytes, prologue: bytes, message: bytes) -> None:
        static, public = _key_pair(private)
        self.their_ephemeral = message[:KEY_BYTES]
        self._transcript = _Transcript.begin(prologue, public, psk)
        self._transcript.mix_exchange(self.their_ephemeral, static, self.their_ephemeral)
        self.payload = self._transcript.decrypt(message[KEY_BYTES:])

    def write(self, payload: bytes) -> tuple[bytes, Cipher, Cipher]:
        """The answer, and the ciphers for sending and for receiving."""
        private = X25519PrivateKey.generate()
        ephemeral = private.public_key().public_bytes_raw()
        self._transcript.mix_exchange(ephemeral, private, self.their_ephemeral)
        message = ephemeral + self._transcript.encrypt(payload)
        receiving, sending = self._transcript.split()
        return message, sending, receiving
