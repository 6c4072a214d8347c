"""Blobs travel in packs: one request or answer each, of many small pieces or one large one.

So memory is bounded, and a break costs one pack. An upload is a line of JSON and then the bytes.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from qyard.model.errors import DamagedError, RefusedError

MAX_PACK_BYTES = 4 << 20
MIN_PACK_BYTES = 128 << 10
MAX_PIECES = 256
SLOWEST_PACK_S = 2

Span = tuple[str, int, int]  # Of a blob: its digest, its size, and the offset to go on from.
Piece = tuple[str, int, int, int]  # The same, and a length.
Source = str | bytes | Callable[[], int]  # A path, the blob itself, or what opens it.


@cache
def reuse_memory() -> None:
    """Or glibc gives each pack's pages back to the kernel, and mapping them anew takes most of the
    time. Freeing one large block raises its threshold for that.
    """
    bytes(3 * MAX_PACK_BYTES)


def packs(spans: Iterable[Span]) -> Iterator[list[Piece]]:
    """On a slow line they stay small."""
    limit = room = 4 * MIN_PACK_BYTES
    pieces: list[Piece] = []
    for digest, size, start in spans:
        offset = start
        while True:
            pieces.append((digest, size, offset, length := min(room, size - offset)))
            offset, room = offset + length, room - length
            if not room or len(pieces) == MAX_PIECES:
                reuse_memory()
                began = time.monotonic()
                yield pieces
                wanted = limit // 2 if time.monotonic() - began > SLOWEST_PACK_S else limit * 2
                pieces, limit = [], min(max(wanted, MIN_PACK_BYTES), MAX_PACK_BYTES)
                room = limit
            if offset == size:
                break
    if pieces:
        yield pieces


def push(
    spans: Iterable[Span],
    source_of: Callable[[str], Source],
    send: Callable[[list[Piece], bytes], bool],
) -> None:
    """It stops early if `send` says that the other end is not where it was thought to be."""
    for pieces in packs(spans):
        payload = b"".join(_read(source_of(piece[0]), piece) for piece in pieces)
        if not send(pieces, payload):
            return


def pull(
    spans: Iterable[Span], fetch: Callable[[list[Piece]], bytes]
) -> Iterator[tuple[Piece, memoryview]]:
    for pieces in packs(spans):
        yield from split(pieces, fetch(pieces))


def split(
    pieces: Iterable[Piece], payload: bytes | memoryview
) -> Iterator[tuple[Piece, memoryview]]:
    rest = memoryview(payload)
    for piece in pieces:
        if len(rest) < (length := piece[3]):
            raise RefusedError("a pack of files is shorter than it says")
        yield piece, rest[:length]
        rest = rest[length:]


def _read(source: Source, piece: Piece) -> bytes:
    digest, _, offset, length = piece
    if isinstance(source, bytes):
        return source[offset : offset + length]
    descriptor = os.open(source, os.O_RDONLY) if isinstance(source, str) else source()
    try:
        data = os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)
    if len(data) < length:
        raise DamagedError("it has become shorter", digest)
    return data
