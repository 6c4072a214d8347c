"""Messages that travel as several datagrams."""

import zlib
from random import Random

import msgspec
import pytest

from qyard.model import messages
from qyard.wire import packets, pieces
from qyard.wire.noise import Cipher

encode = msgspec.msgpack.encode


def offer(size, seed=0):
    return messages.Offer(1, Random(seed).randbytes(size // 2).hex(), {}, 1)


def heartbeat(ad):
    return messages.Heartbeat(1, 1, messages.Profile(ad, {}))


@pytest.mark.parametrize("message", [offer(1_300), offer(18_000), heartbeat("A = 1\n" * 9_000)])
def test_pieces_fit_datagrams_and_make_the_whole_in_any_order(message):
    cut, assembly = pieces.cut(message), pieces.Assembly()
    session = packets.Session(1 << 62, Cipher(bytes(32)), Cipher(bytes(32)))
    assert max(len(session.seal(piece)) for piece in cut) <= packets.MAX_DATAGRAM_BYTES
    Random(0).shuffle(cut)
    assert [*map(assembly.add, cut)] == [b""] * (len(cut) - 1) + [encode(message)]


def test_a_repeat_makes_up_for_lost_pieces_among_other_messages():
    assembly, message = pieces.Assembly(), offer(5_000)
    assert not any(map(assembly.add, pieces.cut(message)[1:] + pieces.cut(offer(5_000, 1))[1:]))
    assert assembly.add(pieces.cut(message)[0]) == encode(message)


def test_bulk_is_left_to_the_tunnel():
    assert not pieces.cut(offer(20_000))
    assert not pieces.cut(messages.OutputChunk(1, 0, 0, bytes(2_000), True))


def test_only_a_few_unfinished_messages_are_kept():
    assembly = pieces.Assembly()
    firsts, seconds = zip(*(pieces.cut(offer(2_000, seed)) for seed in range(9)), strict=True)
    assert not any(map(assembly.add, firsts))
    assert sum(bool(assembly.add(one)) for one in reversed(seconds)) == pieces.MAX_UNFINISHED


@pytest.mark.parametrize(
    "piece",
    [
        messages.Piece(b"w", 1, 1, False, b"x"),
        messages.Piece(b"w", -1, 1, False, b"x"),
        messages.Piece(b"w", 0, 1, False, bytes(2_000)),
        messages.Piece(b"w", 0, 1, True, b"not deflated"),
        messages.Piece(b"w", 0, 1, True, zlib.compress(bytes(1 << 20))),
    ],
)
def test_a_piece_that_makes_no_sense_makes_nothing(piece):
    assert pieces.Assembly().add(piece) == b""
