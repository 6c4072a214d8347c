"""Side by side with HTCondor's own library."""

import importlib
import importlib.util
from random import Random

import pytest

from qyard import classad
from tests.classad import generate
from tests.data import need, shared_data

NOW = 1_700_000_000


@pytest.fixture(scope="module")
def oracle():
    need(importlib.util.find_spec("classad2"), "the htcondor package")
    importlib.import_module("htcondor2")  # It adds the string-list functions.
    return importlib.import_module("classad2")


def probe(text):
    """Has each library describe a value itself, since the bindings convert lists their own way."""
    return f"""isUndefined({text}) ? "undefined" : isError({text}) ? "error"
        : isReal({text}) ? ({text}) : isString({text}) ? string({{strcat({text})}})
        : strcat("is ", {text})"""


def disagreements(oracle, texts, *ads):
    ours, theirs = list(map(classad.parse_ad, ads)), list(map(oracle.ClassAd, ads))
    wrong = []
    for text in texts:
        try:
            expected = oracle.ClassAd(f"[x = {probe(text)}]").lookup("x").eval(*theirs)
        except oracle.ClassAdException:
            expected = "syntax"
        try:
            got = classad.evaluate(probe(text), *ours)
        except classad.ParseError:
            got = "syntax"
        if repr(got) != repr(expected):
            wrong.append((text, got, expected))
    return wrong


@pytest.mark.parametrize("seed", range(4))
def test_operators_and_scopes_agree(oracle, seed):
    rng = Random(seed)
    texts = [generate.operators(rng) for _ in range(400)]
    ads = [generate.MY, generate.TARGET] if seed % 2 else [generate.MY]
    assert disagreements(oracle, texts, *ads) == []


@pytest.mark.parametrize("seed", range(4))
def test_functions_agree(oracle, seed):
    rng = Random(seed)
    assert disagreements(oracle, [generate.call(rng) for _ in range(500)], "[]") == []


@pytest.mark.parametrize("requirements", ["true", "2", "0", "0.5", '"yes"', "x", "error", "{1}"])
def test_requirements_are_judged_alike(oracle, requirements):
    text = f"[Requirements = {requirements}]"
    expected = oracle.ClassAd().matches(oracle.ClassAd(text))
    assert classad.accepts(classad.parse_ad(text), classad.Ad()) is expected


@pytest.mark.parametrize("name", ["jobs_cms", "jobs_fnal", "slots_htcondor_tests", "slots_ospool"])
def test_real_attributes_have_the_same_values(oracle, name):
    text = "\n\n".join(shared_data(f"classad/public/ads/{name}.ads").read_text().split("\n\n")[:6])
    pairs = zip(classad.parse_ads(text), oracle.parseAds(text, oracle.ParserType.Old), strict=True)
    for ours, theirs in pairs:
        assert {name.lower() for name in ours} == {name.lower() for name in theirs}
        for attribute in ours:
            value = classad.evaluate(attribute, ours)
            timeless = value == classad.evaluate(attribute, ours, now=NOW)
            if timeless and isinstance(value, int | float | str):
                assert (attribute, value) == (attribute, theirs.eval(attribute))
