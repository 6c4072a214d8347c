"""How the members of a gang learn, at the manager's port, where their first member listens.

A request is the relay's, and then two frames: the first member's node, and its sealed *card* or
nothing.
"""

import os

from qyard.model.attempts import Member
from qyard.wire import noise
from qyard.wire.frames import frame
from qyard.wire.line import derive, relay_request

MEMBER = b"m"  # In place of the relay's side.
KNOWN, UNKNOWN = b"+", b"-"  # After the first comes a frame, with the card if there is one yet.
MAX_CARD_BYTES = 4_096
_SALT_BYTES = 16


def request(member: Member, card: bytes) -> bytes:
    salt, secret = os.urandom(_SALT_BYTES), member.secret
    sealed = card and salt + _cipher(secret, salt).seal(0, card)
    return (
        relay_request(MEMBER, member.gang, secret) + frame(member.hosts[0].encode()) + frame(sealed)
    )


def open_card(secret: str, sealed: bytes) -> bytes:
    """Nothing, unless a member has made it."""
    try:
        return _cipher(secret, sealed[:_SALT_BYTES]).open(0, sealed[_SALT_BYTES:])
    except noise.ForgeryError:
        return b""


def _cipher(secret: str, salt: bytes) -> noise.Cipher:
    return noise.Cipher(derive(secret, f"card {salt.hex()}"))
