"""Messages of a few datagrams, such as a node's ad or a job's environment.

A tunnel for each would cost the manager a TLS handshake and a descriptor, for thousands of nodes at
once. Each piece is sealed like any message, and names the whole by its digest, so the pieces of
one try make up for those that were lost from another.
"""

import hashlib
import zlib

from qyard.model import messages
from qyard.model.messages import Piece
from qyard.model.variants import encode

PIECE_BYTES = 1_140
MAX_PIECES = 16
MAX_UNFINISHED = 4  # In one session.
MAX_INFLATED_BYTES = 256 << 10

# The rest is bulk, and needs a tunnel's flow control.
_CUT = (messages.Heartbeat, messages.Report, messages.Offer, messages.Assign, messages.Signed)


def cut(message: object) -> list[Piece]:
    """None at all, if it is for a tunnel."""
    if not isinstance(message, _CUT):
        return []
    data = encode(message)
    # The others hold secrets beside what strangers wrote, and their deflated size would tell.
    if is_deflated := isinstance(message, messages.Heartbeat) and len(data) <= MAX_INFLATED_BYTES:
        data = zlib.compress(data)
    if len(data) > MAX_PIECES * PIECE_BYTES:
        return []
    whole, starts = hashlib.sha256(data).digest()[:12], range(0, len(data), PIECE_BYTES)
    return [
        Piece(whole, place, len(starts), is_deflated, data[start : start + PIECE_BYTES])
        for place, start in enumerate(starts)
    ]


class Assembly:
    __slots__ = ("_unfinished",)

    def __init__(self) -> None:
        self._unfinished: dict[tuple[bytes, int], dict[int, bytes]] = {}

    def add(self, piece: Piece) -> bytes:
        """The encoded message, once this was the last that it lacked."""
        is_small = len(piece.data) <= PIECE_BYTES and len(piece.whole) <= 32
        if not (is_small and 0 <= piece.place < piece.count <= MAX_PIECES):
            return b""
        found = self._unfinished.pop(key := (piece.whole, piece.count), {})
        found[piece.place] = piece.data
        if len(found) == piece.count:
            data = b"".join(found[place] for place in range(piece.count))
            return _inflated(data) if piece.is_deflated else data
        self._unfinished[key] = found
        if len(self._unfinished) > MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return b""


def _inflated(data: bytes) -> bytes:
    try:
        plain = (inflater := zlib.decompressobj()).decompress(data, MAX_INFLATED_BYTES + 1)
    except zlib.error:
        return b""
    return plain if inflater.eof else b""
