"""Updates as the bytes of a bulletin."""

import zlib
from collections.abc import Sequence

import msgspec

from qyard.gazetteer.limits import MAX_BULLETIN_BYTES
from qyard.model.bulletins import Update

_decode = msgspec.msgpack.Decoder(list[Update]).decode


def pack(updates: Sequence[Update]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(updates), 1)


def unpack(data: bytes) -> list[Update] | None:
    """None for what is damaged, or unpacks to more than the limit."""
    inflater = zlib.decompressobj()
    try:
        plain = inflater.decompress(data, MAX_BULLETIN_BYTES)
        return _decode(plain) if inflater.eof else None
    except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
