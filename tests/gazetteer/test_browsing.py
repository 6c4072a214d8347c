"""What a listing takes from a section, and what it says of it."""

import pytest

from qyard.classad import Ad, parse_expr
from qyard.gazetteer import browsing
from qyard.gazetteer.entries import SUMMARY, key_of
from qyard.gazetteer.section import Section

KINDS = ("disk", "disk-pool", "node", "tape")


@pytest.fixture
def section():
    made = Section(1, vouched_ms=0)
    made.write(SUMMARY, Ad({"Name": "s", "Kind": "site"}))
    for kind in KINDS:
        for name in ("", "a", "b"):
            more = {"SilentFor": 60, "Old": parse_expr("Age > 30")} if name == "b" else {}
            made.write(key_of(kind, name), Ad({"Name": name, "Kind": kind, **more}))
    return made


def walk(section, kinds):
    stamps, first = browsing.stamps_of("a/b", section, browsing.Viewpoint("top", 15_000), 2_000), ""
    while (batch := browsing.batch_of(section, kinds, first, 2))[0]:
        yield from browsing.items_of(*batch, stamps)
        first = batch[0][-1] + "\0"


@pytest.mark.parametrize("kinds", [(), ("site",), ("disk",), ("tape", "site", "disk"), ("no",)])
def test_each_entry_of_the_kinds_comes_once(section, kinds):
    ads = [section.entries[key].ad for key in sorted(section.entries)]
    assert [ad for ad, *_ in walk(section, kinds)] == [
        ad for ad in ads if not kinds or ad["Kind"] in kinds
    ]


@pytest.mark.parametrize(
    "where", ["Silent", "Age == 62 && Depth == 2", "Old", 'MY[strcat("Sil", "ent")]']
)
def test_a_nodes_own_silence_adds_to_its_age(section, where):
    sieve = browsing.Sieve(parse_expr(where), 0)
    chosen = [item for item in walk(section, ()) if sieve.holds(item)]
    assert [(ad["Kind"], ad["Name"], stamps) for ad, _, stamps in chosen] == [
        ("node", "b", ("a/b", 2, 62, True))
    ]


def test_a_listing_has_the_changes_since_the_last(section):
    for name, free in (("a", 1), ("a", 2), ("new", 3), ("new", 4), ("b", 5)):
        section.write(key_of("disk", name), Ad({"Name": name, "Kind": "disk", "Free": free}))
        assert {ad["Name"]: ad.get("Free") for ad, *_ in walk(section, ("disk",))}[name] == free
