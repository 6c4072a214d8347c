from random import Random

import pytest

from qyard.web.tails import WINDOW_BYTES, as_on_a_terminal, last_bytes


@pytest.mark.parametrize("seed", range(4))
def test_the_end_is_found_whatever_the_size_the_pieces_and_the_guess(seed):
    rng = Random(seed)
    whole = rng.randbytes(40 * WINDOW_BYTES)
    for _ in range(200):
        near_an_edge = max(0, rng.randrange(9) * WINDOW_BYTES + rng.randint(-1, 1))
        size = rng.choice([near_an_edge, rng.randrange(len(whole))])
        piece = rng.choice([WINDOW_BYTES, 1 << 20])
        guess = rng.choice([0, size, size + 1, rng.randrange(len(whole))])
        found = last_bytes(lambda at, size=size, n=piece: whole[at : min(size, at + n)], guess)
        assert found == (whole[max(0, size - WINDOW_BYTES) : size], size)


@pytest.mark.parametrize(("guess", "most_reads"), [(0, 52), (10**12, 4)])
def test_a_terabyte_takes_few_reads(guess, most_reads):
    offsets = []

    def read(offset):
        offsets.append(offset)
        return bytes(max(0, min(WINDOW_BYTES, 10**12 - offset)))

    assert last_bytes(read, guess)[1] == 10**12
    assert len(offsets) <= most_reads


def test_output_is_shown_as_a_terminal_would_leave_it():
    written = b"\x1b[1;31mred\x1b[0m\r\n 10%\r 90%\r100%\n\tcaf\xc3\xa9 \xff\x00\x1b"
    assert as_on_a_terminal(written) == "red\n100%\n\tcafé \ufffd\ufffd\ufffd"
