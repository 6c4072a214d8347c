"""Ads share what they have in common, and nothing outlasts them for long."""

import contextlib
import gc
import json
import subprocess
import sys
import tracemalloc
from random import Random

import pytest

from qyard import classad
from qyard.classad import Ad, Memo, layout, parse_ad, parse_ads, parse_expr
from qyard.classad import ad as ad_module
from tests.data import shared_data

WRITERS = {
    "long": classad.to_long,
    "bracketed": str,
    "json": lambda ad: json.dumps(classad.to_json(ad)),
}


@contextlib.contextmanager
def counting_bytes():
    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        yield held
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("kind", "count"), [("jobs", "800"), ("slots", "500")])
@pytest.mark.thorough
def test_a_corpus_takes_less_memory_than_its_text(kind, count):
    generator = shared_data("classad/make_ad_corpus.py")
    text = subprocess.check_output([sys.executable, generator, kind, count], text=True)
    with counting_bytes() as held:
        ads = list(parse_ads(text))
        assert all(classad.evaluate("Cpus > 0 || ProcId >= 0 || Start", ad) for ad in ads[:9])
        assert held() < len(text) * {"jobs": 0.5, "slots": 0.9}[kind]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_ads_that_are_read_one_by_one_share_their_values(write):
    common = {f"Path{n}": "x" * 100 + str(n) for n in range(40)} | {"Go": parse_expr("a + b")}
    texts = [write(Ad(common | {"ProcId": n})) for n in range(200)]
    with counting_bytes() as held:
        ads = list(map(parse_ad, texts))
        assert held() < sum(map(len, texts)) * 0.15
    assert [ad["ProcId"] for ad in ads] == list(range(200))


def test_the_tables_shrink_when_ads_go():
    def sizes():
        gc.collect()
        return len(layout._names), len(layout._layouts), len(ad_module._exprs)

    before = sizes()
    with counting_bytes() as held:
        ads = [parse_ad(f'Name{n} = "{"v" * 500}{n}"\nRule{n} = x + {n}') for n in range(2000)]
        assert all(now >= then + 1900 for now, then in zip(sizes(), before, strict=True))
        full = held()
        del ads
        assert all(now <= then + 40 for now, then in zip(sizes(), before, strict=True))
        assert held() < full / 10


def test_an_overlay_stores_only_what_differs():
    common = {f"Name{n}": f"value {n}" for n in range(100)}
    base = Ad(common)
    with counting_bytes() as held:
        jobs = [base.overlay(common | {"ProcId": n % 200}) for n in range(1000)]
        assert held() < 300 * len(jobs)


@pytest.mark.parametrize("width", [4, 400])
def test_overlays_read_as_merged_mappings_do(width):
    rng, values = Random(width), [1, 1.0, True, 0.0, -0.0, "a", [1], [True], None, parse_expr("n0")]

    def changes():
        names = (rng.choice("nN") + str(rng.randrange(width)) for _ in range(rng.randrange(width)))
        return {name: rng.choice(values) for name in names}

    for _ in range(30):
        ad, merged = Ad(), {}
        for _ in range(5):
            before, earlier, change = str(ad), ad, changes()
            ad = ad.overlay(change)
            for name, value in change.items():
                merged[next((n for n in merged if n.lower() == name.lower()), name)] = value
            assert str(ad) == str(Ad(merged)) == str(parse_ad(classad.to_long(ad)))
            assert repr(classad.evaluate("{n1, N2}", ad)) == repr(
                classad.evaluate("{n1, N2}", Ad(merged))
            )
            assert str(earlier) == before


@pytest.mark.parametrize("size", [1, 5000])
def test_a_memo_keeps_to_its_bound(size):
    memo, expr = Memo(max_bytes=300_000), parse_expr("size(Name) + Count")
    memo.trace(expr, Ad(), None, now=0)
    with counting_bytes() as held:
        for n in range(4000):
            memo.trace(expr, Ad({"Name": "x" * size + str(n), "Count": n}), None, now=0)
            assert n % 500 or held() < 450_000
