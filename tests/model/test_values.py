import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.classad import parse_ad
from qyard.model.errors import InputError
from qyard.model.matching import reachable
from qyard.model.ranges import RangeSet
from qyard.model.text import native, portable
from qyard.model.units import KIB, MIB, parse_seconds, parse_size

NUMBER = st.integers(0, 40)
EDITS = st.lists(st.tuples(st.booleans(), NUMBER, NUMBER), max_size=12)


def build(edits):
    ranges, plain = RangeSet(), set()
    for adding, start, stop in edits:
        (ranges.add if adding else ranges.remove)(start, stop)
        (plain.update if adding else plain.difference_update)(range(start, stop))
    return ranges, plain


@settings(derandomize=True, max_examples=300)
@given(EDITS, EDITS, NUMBER, NUMBER)
def test_a_range_set_is_a_set(first, second, low, high):
    (a, plain_a), (b, plain_b) = build(first), build(second)
    for ranges, plain in (
        (a, plain_a),
        (a & b, plain_a & plain_b),
        (a | b, plain_a | plain_b),
        (a - b, plain_a - plain_b),
        (a.within(low, high), plain_a & set(range(low, high))),
        (a.head(low), set(sorted(plain_a)[:low])),
    ):
        assert (list(ranges), len(ranges)) == (sorted(plain), len(plain))
        assert (low in ranges) == (low in plain)
        assert ranges.bounds == sorted(set(ranges.bounds))


@settings(derandomize=True)
@given(st.lists(st.binary(max_size=3) | st.sampled_from([b"\xf4\x8f\xbf\xbf", "é".encode()])))
def test_any_bytes_can_travel_as_text(pieces):
    raw = b"".join(pieces)
    assert native(portable(os.fsdecode(raw)).encode().decode()) == raw


@pytest.mark.parametrize(
    ("text", "mib"),
    [("512M", 512), ("2G", 2048), ("2 Gb", 2048), ("1.5GiB", 1536), ("2048", 2048), ("1k", 1)],
)
def test_sizes(text, mib):
    assert parse_size(text, unit=MIB) == mib


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("2h", 7200), ("1:30:00", 5400), ("2-00:00:00", 172_800), ("1h 30m", 5400)],
)
def test_times(text, seconds):
    assert parse_seconds(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "1,5G", "G", "1e9", "nan", "1:30", "1 2", "9" * 5000])
def test_what_is_neither(text):
    with pytest.raises(InputError):
        parse_size(text, unit=KIB)
    with pytest.raises(InputError):
        parse_seconds(text)


@settings(derandomize=True, max_examples=300)
@given(st.text("0159.:- gGibBhmsd²", max_size=10))
def test_sizes_and_times_give_a_number_or_our_own_error(text):
    for parse in (parse_seconds, lambda text: parse_size(text, unit=1)):
        try:
            assert parse(text) >= 0
        except InputError as error:
            assert error.fix


def test_what_matching_can_read():
    ad = parse_ad("[Requirements = a && TARGET.b; a = {c}; unread = d; n = [t = time()]]")
    assert reachable(ad) == {"requirements", "rank", "a", "b", "c"}
    assert "unread" in reachable(ad, reachable(parse_ad('[Rank = TARGET[strcat("un", x)]]')))
