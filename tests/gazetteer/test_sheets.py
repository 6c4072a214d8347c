"""The quick ways to read and write ads, against the plain ones."""

import json
from random import Random

import msgspec
import pytest

from qyard.classad import ERROR, Ad, parse_ads, parse_expr, rows, sheets, to_json
from qyard.classad.sheets import Sheet

NAMES = ["A", "b", "Cpus", "Long_Name", "x1", "y2", "z3", "odd name", "%b", "é", "true", "n\x9b"]
TEXTS = [
    "",
    "x",
    ",",
    '","',
    "%b %",
    "a\\b",
    "a\\",
    "\n[",
    "\x1b[2J",
    "\x9b\x7f",
    "é\u2028",
    "null",
]
TEXTS += ["/Expr(1)/", "/Expr(", '":[', "\udcff", "{a}"]
OTHERS = [0, 1, True, False, 1.0, -0.0, 1e300, 1e-7, -(1 << 63), float("inf"), None, ERROR]
OTHERS += [parse_expr(text) for text in ("a + 1", 'f("%\\n")', "{a, 1}", 'relTime("1:00")')]


def value(rng, depth=0):
    roll = rng.random()
    if roll < 0.15 and depth < 2:
        return [value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if roll < 0.2 and depth < 2:
        return {"In": value(rng, depth + 1)}
    return rng.choice(TEXTS[: rng.choice((3, 99))] if roll < 0.6 else OTHERS)


def family(rng):
    names = rng.sample(NAMES[: rng.choice((7, 99))], rng.randrange(1, 7))
    base = Ad({name: value(rng) for name in names})
    yield base
    for _ in range(6):
        yield base.overlay({name: value(rng) for name in rng.sample(NAMES[:7], rng.randrange(3))})


@pytest.mark.parametrize("seed", range(150))
def test_a_sheet_says_what_the_ads_hold(seed):
    rng = Random(seed)
    ads = [ad for _ in range(3) for ad in family(rng)]
    items = [(ad, rows.odd_names(ad), (rng.choice(("a", "b%")), 0.5)) for ad in ads]
    columns = rng.choice([[], [], ["cpus"], ["Age", "B", "none", "odd name"]])
    expected = [ad.overlay({"Site": site, "Age": age}) for ad, _, (site, age) in items]
    if columns:
        expected = [Ad({name: ad.get(name) for name in columns}) for ad in expected]

    lines = Sheet(("Site", "Age"), columns, is_long=False).write(items).split(b"\n")[:-1]
    assert repr([json.loads(line) for line in lines]) == repr([*map(to_json, expected)])
    text = Sheet(("Site", "Age"), columns, is_long=True).write(items).decode()
    assert [*parse_ads("First = 1\n\n" + text)][1:] == expected
    assert not set(text) & set("\x1b\x7f\x9b")


@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
@pytest.mark.parametrize("is_long", [False, True])
def test_a_sheet_that_has_been_used_writes_as_a_new_one(is_long, held_bytes, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_HELD_BYTES", held_bytes)
    rng, used = Random(1), Sheet(("Site", "Age"), [], is_long=is_long)
    for _ in range(40):
        ads = [*family(rng)]
        for further in (("a", 0.5), ("é%", 0.5), ("a", 1.5)):
            items = [(ad, rows.odd_names(ad), further) for ad in ads]
            assert used.write(items) == Sheet(("Site", "Age"), [], is_long=is_long).write(items)


@pytest.mark.parametrize("seed", range(100))
def test_rows_read_back_as_the_same_ads(seed):
    for ad in family(Random(seed)):
        text = msgspec.json.encode(rows.to_row(ad, rows.odd_names(ad)))
        back, odd = rows.read_row(text)
        assert back == ad and [*back] == [*ad]
        assert msgspec.json.encode(rows.to_row(back, odd)) == text


@pytest.mark.parametrize(
    "text", [b"", b"[]", b'{"a":"/Expr(1 +)/"}', b'{"a":"\xff"}', b'{"a":' + b"[" * 30_000]
)
def test_what_is_no_ad_is_a_value_error(text):
    with pytest.raises(ValueError):
        rows.read_row(text)
