"""Our handshake against the noiseprotocol package, in both roles."""

import random

import pytest
from noise.connection import Keypair, NoiseConnection

from qyard.wire.noise import PROTOCOL_NAME, ForgeryError, Initiator, Responder, public_key


def oracle(psk, prologue):
    peer = NoiseConnection.from_name(PROTOCOL_NAME)
    peer.set_psks(psk)
    peer.set_prologue(prologue)
    return peer


def material(seed):
    rng = random.Random(seed)
    return rng.randbytes(32), rng.randbytes(32), *(rng.randbytes(rng.randrange(200)) for _ in "abc")


def assert_transport_agrees(peer, sending, receiving):
    for counter in range(3):
        assert peer.decrypt(sending.seal(counter, b"ours")) == b"ours"
        assert receiving.open(counter, peer.encrypt(b"theirs")) == b"theirs"


@pytest.mark.parametrize("seed", range(10))
def test_we_initiate(seed):
    static, psk, prologue, question, answer = material(seed)
    peer = oracle(psk, prologue)
    peer.set_as_responder()
    peer.set_keypair_from_private_bytes(Keypair.STATIC, static)
    peer.start_handshake()
    ours = Initiator(public_key(static), psk, prologue)
    assert peer.read_message(ours.write(question)) == question
    reply = bytes(peer.write_message(answer))
    with pytest.raises(ForgeryError):
        ours.read(reply[:-1] + bytes([reply[-1] ^ 1]))
    payload, sending, receiving = ours.read(reply)
    assert payload == answer
    assert_transport_agrees(peer, sending, receiving)


@pytest.mark.parametrize("seed", range(10))
def test_we_respond(seed):
    static, psk, prologue, question, answer = material(seed)
    peer = oracle(psk, prologue)
    peer.set_as_initiator()
    peer.set_keypair_from_public_bytes(Keypair.REMOTE_STATIC, public_key(static))
    peer.start_handshake()
    ours = Responder(static, psk, prologue, bytes(peer.write_message(question)))
    reply, sending, receiving = ours.write(answer)
    assert (ours.payload, peer.read_message(reply)) == (question, answer)
    assert_transport_agrees(peer, sending, receiving)


def test_every_secret_is_needed():
    static, psk, prologue, *_ = material(0)
    hello = Initiator(public_key(static), psk, prologue).write(b"")
    other = bytes(range(32))
    # The first is another holder of the token, posing as the manager.
    for wrong in ((other, psk, prologue), (static, other, prologue), (static, psk, b"?")):
        with pytest.raises(ForgeryError):
            Responder(*wrong, hello)
    for broken in (b"", hello[:31], bytes(48)):
        with pytest.raises(ForgeryError):
            Responder(static, psk, prologue, broken)
