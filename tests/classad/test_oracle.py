"""Side by side with HTCondor's own library."""

import time
from random import Random

import pytest

from qyard import classad
from qyard.classad.functions import is_known
from tests.classad import generate
from tests.classad import oracle as htcondor
from tests.classad.oracle import disagreements
from tests.data import shared_data

NOW = 1_700_000_000
REAL_FILES = ["jobs_cms", "jobs_fnal", "slots_htcondor_tests", "slots_ospool"]


@pytest.fixture(scope="module")
def oracle():
    return htcondor.load()


def real_ads(oracle, name):
    text = shared_data(f"classad/public/ads/{name}.ads").read_text()
    theirs = oracle.parseAds(text, oracle.ParserType.Old)
    return list(zip(classad.parse_ads(text), theirs, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_operators_and_scopes_agree(oracle, seed):
    rng = Random(seed)
    texts = [generate.operators(rng) for _ in range(400)]
    ads = [generate.MY, generate.TARGET] if seed % 2 else [generate.MY]
    assert disagreements(oracle, texts, *ads) == []


@pytest.mark.parametrize("seed", range(4))
def test_functions_agree(oracle, seed):
    rng = Random(seed)
    ads = [generate.MY, generate.TARGET] if seed % 2 else [generate.MY]
    assert disagreements(oracle, [generate.call(rng) for _ in range(2000)], *ads) == []


@pytest.mark.parametrize("make", [generate.time_arithmetic, generate.pattern_call])
def test_times_and_patterns_agree(oracle, make):
    rng = Random(0)
    assert disagreements(oracle, [make(rng) for _ in range(1500)]) == []


def test_times_agree_in_a_zone_with_summer_time(oracle, monkeypatch):
    rng = Random(0)
    texts = [text for _ in range(4000) if "Time" in (text := generate.call(rng))]
    texts += ['absTime("2024-07-01 12:00")', "splitTime(1720000000)", "timeZoneOffset()"]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CST6CDT,M3.2.0,M11.1.0")
        time.tzset()
        wrong = disagreements(oracle, texts, generate.MY)
    time.tzset()
    assert wrong == []


def test_every_built_in_exists_and_is_generated():
    text = shared_data("classad/public/htcondor/builtin_functions.txt").read_text()
    names = {line.lower() for line in text.split("# daemon-only")[0].split("\n")}
    names = {name for name in names if name.isidentifier()}
    assert len(names) > 90
    assert [name for name in names if not is_known(name)] == []
    unsteady = {"time", "currenttime", "daytime", "timezoneoffset", "random"}
    assert names - {name.lower() for name, _ in generate.CALLS} == unsteady


@pytest.mark.parametrize("requirements", ["true", "2", "0", "0.5", '"yes"', "x", "error", "{1}"])
def test_requirements_are_judged_alike(oracle, requirements):
    text = f"[Requirements = {requirements}]"
    expected = oracle.ClassAd().matches(oracle.ClassAd(text))
    assert classad.accepts(classad.parse_ad(text), classad.Ad()) is expected


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_attributes_have_the_same_values(oracle, name):
    for ours, theirs in real_ads(oracle, name):
        assert sorted(ours) == sorted(theirs)
        for attribute in ours:
            value = classad.evaluate(attribute, ours)
            if isinstance(ours[attribute], classad.Expr) and value != classad.evaluate(
                attribute, ours, now=NOW
            ):
                continue
            expected = theirs.eval(attribute)
            if isinstance(expected, oracle.Value):
                assert (attribute, str(value)) == (attribute, expected.name.lower())
            elif not isinstance(value, list | classad.Ad):
                assert (attribute, repr(value)) == (attribute, repr(expected))


@pytest.mark.parametrize("name", REAL_FILES)
def test_each_library_reads_what_the_other_writes(oracle, name):
    for ours, theirs in real_ads(oracle, name)[::8]:
        (from_long,) = oracle.parseAds(classad.to_long(ours), oracle.ParserType.Old)
        assert repr(from_long) == repr(oracle.ClassAd(str(ours))) == repr(theirs)
        for text in (repr(theirs), theirs.printOld(), theirs.printJson()):
            assert classad.evaluate("string(MY)", classad.parse_ad(text)) == repr(theirs)


def test_real_jobs_and_slots_match_alike(oracle):
    jobs = [pair for name in REAL_FILES[:2] for pair in real_ads(oracle, name)]
    needs = 'RequestCpus = 1; RequestMemory = 1; RequestDisk = 1; ProjectName = "p"'
    texts = [f"[Requirements = TARGET.Cpus >= {cpus}; {needs}]" for cpus in (0, 2)]
    jobs += [(classad.parse_ad(text), oracle.ClassAd(text)) for text in texts]
    slots = [pair for name in REAL_FILES[2:] for pair in real_ads(oracle, name)]
    for job, their_job in jobs:
        for slot, their_slot in slots:
            assert classad.accepts(job, slot) == their_slot.matches(their_job)
            assert classad.accepts(slot, job) == their_job.matches(their_slot)
    expected = [[n for n, (_, slot) in enumerate(slots) if j.symmetricMatch(slot)] for _, j in jobs]
    found = classad.match([job for job, _ in jobs], [slot for slot, _ in slots])
    assert list(map(sorted, found)) == expected
    assert any(expected)
