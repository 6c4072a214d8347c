import random

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.model import messages
from qyard.model.attempts import Attempt, Result, Use
from qyard.model.errors import InputError
from qyard.model.states import Outcome
from qyard.wire import packets
from qyard.wire.addresses import format_address, parse_address
from qyard.wire.frames import FrameReader, FrameTooLargeError, frame
from qyard.wire.noise import ForgeryError, public_key
from qyard.wire.tokens import Token, parse_token, read_token
from qyard.wire.warrants import Signer

MANAGER_KEY, TOKEN_KEY = bytes(range(32)), bytes(range(32, 64))
TOKEN = Token(
    "node", [("::1", 9), ("h", 1)], b"12345678", TOKEN_KEY, public_key(MANAGER_KEY), bytes(32)
)


def receive(packet):
    return packets.Reception(packet, MANAGER_KEY, lambda _: TOKEN_KEY)


def sessions():
    greeting = packets.Greeting(TOKEN, "n", Ed25519PrivateKey.generate())
    welcome, managers = receive(greeting.packet).welcome(7)
    return greeting.read_welcome(welcome)[0], managers


@pytest.mark.parametrize("seed", range(5))
def test_each_packet_opens_once_within_the_window(seed):
    rng, (node, manager) = random.Random(seed), sessions()
    sealed = [node.seal(number) for number in range(3 * packets.REPLAY_WINDOW)]
    opened, highest = set(), -1
    for step in range(len(sealed)):
        number = max(0, step - rng.choice([0, 0, 1, 5, 900, 4095, 4096, 4097, 6000]))
        is_fresh = number not in opened and highest - number < packets.REPLAY_WINDOW
        assert (manager.open(sealed[number]) is not None) == is_fresh
        opened.add(number)
        highest = max(highest, number)


def test_no_changed_bit_passes_or_spoils_the_true_packet():
    node, manager = sessions()
    packet = node.seal("text")
    assert b"text" not in packet and node.open(packet) is None
    for place in range(len(packet)):
        assert (
            manager.open(packet[:place] + bytes([packet[place] ^ 64]) + packet[place + 1 :]) is None
        )
        assert manager.open(packet[:place]) is None
    assert msgspec.msgpack.decode(manager.open(packet)) == "text"


def test_a_node_must_hold_the_key_that_it_names():
    class Impostor:
        public_key = Ed25519PrivateKey.generate().public_key
        sign = Ed25519PrivateKey.generate().sign

    with pytest.raises(ForgeryError):
        receive(packets.Greeting(TOKEN, "n", Impostor).packet)


def test_full_batches_of_everyday_entries_fit_a_datagram():
    serial, (node, _) = 1 << 60, sessions()
    attempt = Attempt(serial, 70_000, 999_999, True, 0, "1000000")
    result = Result(serial, Outcome.EXITED, 0, "", 1 << 31, 60_000, 60_000, 60_000, 1 << 20)
    assign = messages.Assign((attempt,) * messages.ATTEMPTS_PER_MESSAGE, serial)
    for message in (
        Signer(bytes(32)).sign(assign, bytes(32), "f" * 16, 1 << 62),
        messages.Usage((Use(serial, *[1 << 31] * 5),) * messages.USES_PER_MESSAGE),
        messages.Report(results=(result,) * messages.RESULTS_PER_MESSAGE),
        messages.Ack((serial,) * messages.SERIALS_PER_MESSAGE),
    ):
        assert len(node.seal(message)) <= packets.MAX_DATAGRAM_BYTES


@settings(derandomize=True)
@given(st.lists(st.binary(max_size=50)), st.integers(1, 20))
def test_frames_survive_any_splitting(payloads, size):
    stream, reader, found = b"".join(map(frame, payloads)), FrameReader(), []
    for start in range(0, len(stream), size):
        reader.feed(stream[start : start + size])
        found += iter(reader.next, None)
    assert found == payloads


def test_a_frame_past_the_limit_is_refused_by_its_length_alone():
    reader = FrameReader(10)
    reader.feed((11).to_bytes(4))
    with pytest.raises(FrameTooLargeError):
        reader.next()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_survives_mail_and_editors(tmp_path, encoding):
    text = str(TOKEN)
    (tmp_path / "t").write_bytes(f" {text[:70]}\r\n{text[70:]}\r\n\r\n".encode(encoding))
    assert vars(read_token(str(tmp_path / "t"), "node")) == vars(TOKEN)


def test_a_damaged_token_is_named_as_such():
    text = str(TOKEN)
    for damaged in (text[:-8], text[1:], text[:40] + "é" + text[41:], text.swapcase(), ""):
        with pytest.raises(InputError, match="not a qyard token"):
            parse_token(damaged)


@settings(derandomize=True)
@given(st.text("a1.:[]- ²", max_size=12))
def test_an_address_reads_back_or_is_refused(text):
    try:
        address = parse_address(text)
    except InputError:
        return
    assert parse_address(format_address(address)) == address
