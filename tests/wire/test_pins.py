from random import Random

import pytest

from qyard.model.errors import InputError
from qyard.wire.pins import format_pin, parse_pin

PIN = ([("head.example.org", 9717), ("::1", 80)], bytes(range(32)))


def test_a_pin_reads_back_also_as_openssl_prints_its_fingerprint():
    assert parse_pin(f" {format_pin(*PIN)}\r\n") == PIN
    assert parse_pin(f"head#{PIN[1].hex(':').upper()}") == ([("head", 9717)], PIN[1])
    assert parse_pin("head") == ([("head", 9717)], b"")


def test_a_cut_or_garbled_pin_is_refused_and_never_taken_as_no_pin():
    text, rng = format_pin(*PIN), Random(0)
    for end in range(text.index("#") + 1, len(text)):
        with pytest.raises(InputError):
            parse_pin(text[:end])
    for _ in range(2_000):
        place = rng.randrange(len(text))
        garbled = text[:place] + rng.choice("#,:[] é\0z") + text[place:]
        try:
            assert parse_pin(garbled)[1] == PIN[1]
        except InputError as error:
            assert error.fix
