"""The packets between `qm` and `qd`, which are the same in a datagram and in a tunnel.

Each begins with the sender's protocol version and its kind:

    HELLO    token id (8), first Noise message
    WELCOME  second Noise message
    SEALED   session (8), counter (8), a sealed message
    UNKNOWN  session (8); unauthenticated, so only ever a hint
"""

import re
import struct
from collections.abc import Callable

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from qyard.model.bounds import Natural
from qyard.model.foreign import UNREADABLE, read_as
from qyard.model.variants import encode
from qyard.wire.noise import Cipher, ForgeryError, Initiator, Responder
from qyard.wire.tokens import ID_BYTES, Token

VERSION = 1
HELLO, WELCOME, SEALED, UNKNOWN = range(1, 5)
MAX_DATAGRAM_BYTES = 1_200
REPLAY_WINDOW = 4_096
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.@:+-]{0,127}"
NO_SESSION = 0

_SEALED_HEADER = struct.Struct("!BBQQ")
_SESSION_HEADER = struct.Struct("!BBQ")
_SIGNED = b"qyard node key "


class Identity(msgspec.Struct, frozen=True, array_like=True):
    name: str
    key: bytes
    signature: bytes  # Over this handshake's ephemeral key, so it serves no other.


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    session: Natural
    refusal: str = ""
    epoch: int = 0  # It rises whenever a manager takes over. 0: the pool can have no standby.


def kind_of(packet: bytes) -> int | None:
    return packet[1] if len(packet) >= _SESSION_HEADER.size and packet[0] >= 1 else None


def session_of(packet: bytes) -> int:
    return int(_SESSION_HEADER.unpack_from(packet)[2])


def token_of(hello: bytes) -> bytes:
    return hello[2 : 2 + ID_BYTES]


def unknown(session: int) -> bytes:
    return _SESSION_HEADER.pack(VERSION, UNKNOWN, session)


def probe(session: int = NO_SESSION) -> bytes:
    """A datagram of full size that any manager answers, to learn whether UDP gets through."""
    return _SESSION_HEADER.pack(VERSION, SEALED, session).ljust(MAX_DATAGRAM_BYTES, b"\0")


class Session:
    """Seals under a rising counter, and opens each counter once."""

    __slots__ = ("_highest", "_receiving", "_seen", "_sending", "_sent", "id")

    def __init__(self, number: int, sending: Cipher, receiving: Cipher) -> None:
        self.id, self._sending, self._receiving = number, sending, receiving
        self._sent = 0
        self._highest, self._seen = 0, 1  # Bit n of `_seen` stands for counter `_highest - n`.

    def seal(self, message: object) -> bytes:
        self._sent += 1
        header = _SEALED_HEADER.pack(VERSION, SEALED, self.id, self._sent)
        return header + self._sending.seal(self._sent, encode(message), header)

    def open(self, packet: bytes) -> bytes | None:
        """The encoded message, or None for a forgery or a replay."""
        if len(packet) < _SEALED_HEADER.size:
            return None
        counter = _SEALED_HEADER.unpack_from(packet)[3]
        age = self._highest - counter
        if age >= REPLAY_WINDOW or (age >= 0 and self._seen >> age & 1):
            return None
        header, sealed = packet[: _SEALED_HEADER.size], packet[_SEALED_HEADER.size :]
        try:
            plain = self._receiving.open(counter, sealed, header)
        except ForgeryError:
            return None
        if age >= 0:
            self._seen |= 1 << age
        else:
            self._highest = counter
            self._seen = (self._seen << min(-age, REPLAY_WINDOW) | 1) & ((1 << REPLAY_WINDOW) - 1)
        return plain


class Greeting:
    """A node's side of one registration."""

    def __init__(self, token: Token, name: str, node_key: Ed25519PrivateKey) -> None:
        self.epoch = 0  # Of the manager that has answered.
        header = bytes([VERSION, HELLO]) + token.id
        self._noise = Initiator(token.manager_key, token.key, prologue=header)
        signature = node_key.sign(_SIGNED + self._noise.ephemeral)
        identity = Identity(name, node_key.public_key().public_bytes_raw(), signature)
        self.packet = header + self._noise.write(msgspec.msgpack.encode(identity))

    def read_welcome(self, packet: bytes) -> tuple[Session, str]:
        """The session, and the manager's refusal if there is one."""
        payload, sending, receiving = self._noise.read(packet[2:])
        if (verdict := read_as(payload, Verdict)) is None:
            raise ForgeryError
        self.epoch = verdict.epoch
        return Session(verdict.session, sending, receiving), verdict.refusal


class Reception:
    """The manager's side of one registration. Raises `ForgeryError` unless the hello is genuine."""

    def __init__(self, packet: bytes, private: bytes, token_key: Callable[[bytes], bytes]) -> None:
        header, message = packet[: 2 + ID_BYTES], packet[2 + ID_BYTES :]
        self.token_id = header[2:]
        self._noise = Responder(private, token_key(self.token_id), header, message)
        try:
            self.identity = msgspec.msgpack.decode(self._noise.payload, type=Identity)
            key = Ed25519PublicKey.from_public_bytes(self.identity.key)
            key.verify(self.identity.signature, _SIGNED + self._noise.their_ephemeral)
        except (*UNREADABLE, InvalidSignature):
            raise ForgeryError from None
        if not re.fullmatch(NAME_PATTERN, self.identity.name):
            raise ForgeryError

    def welcome(self, session: int, refusal: str = "", epoch: int = 0) -> tuple[bytes, Session]:
        payload = msgspec.msgpack.encode(Verdict(session, refusal, epoch))
        message, sending, receiving = self._noise.write(payload)
        return bytes([VERSION, WELCOME]) + message, Session(session, sending, receiving)
