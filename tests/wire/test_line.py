"""Who can answer a runner's call."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from qyard.wire.line import Line
from qyard.wire.noise import public_key

KEY = b"k" * 32


@pytest.mark.parametrize(("held", "is_qs"), [(KEY, True), (b"x" * 32, False), (b"", False)])
def test_with_a_key_the_secret_alone_cannot_pose_as_qs(held, is_qs):
    runner, other = map(Line, socket.socketpair())

    def answer():
        try:
            other.prove("secret", calling=False, private=False, key=held)
        finally:
            other.close()

    with ThreadPoolExecutor() as pool:
        pool.submit(answer)
        call = pool.submit(runner.prove, "secret", calling=True, private=True, key=public_key(KEY))
    assert (call.exception() is None) == is_qs
