"""Ads, expressions and matching, as the rest of qyard and its users call them."""

import enum
import math
import pickle
import subprocess
import sys
import time
from datetime import datetime, timedelta, timezone

import pytest

from qyard import classad
from qyard.classad import ERROR, UNDEFINED, Ad, evaluate, parse_ad, parse_expr


def test_an_ad_ignores_case_but_keeps_spelling_and_order():
    ad = Ad({"Cpus": 4, "OpSys": "LINUX", "CPUS": 8})
    assert list(ad.items()) == [("Cpus", 8), ("OpSys", "LINUX")]
    assert ad["opsys"] == "LINUX"
    assert ad.get("Memory") is None
    assert parse_ad("[a = 1; A = 2; a = 3]")["a"] == 3
    with pytest.raises(TypeError):
        ad["Cpus"] = 1


def test_literals_come_back_as_python_values_and_the_rest_as_expressions():
    ad = parse_ad('[n = -3; r = -.5; l = {1, {"a"}}; m = {n}; e = n+1; u = undefined; s = [x = 1]]')
    assert dict(ad) == {
        "n": -3,
        "r": -0.5,
        "l": [1, ["a"]],
        "m": parse_expr("{n}"),
        "e": parse_expr("n + 1"),
        "u": UNDEFINED,
        "s": Ad({"x": 1}),
    }
    assert Ad({"x": parse_expr("7")})["x"] == 7


def test_python_values_are_normalised_or_refused():
    state, word = enum.IntEnum("State", "IDLE").IDLE, enum.StrEnum("Word", "idle").idle
    ad = Ad({"a": state, "b": word, "c": None, "d": 2**70, "e": {"f": (1, 2)}})
    assert str(ad) == (
        '[a = 1; b = "idle"; c = undefined; d = 1.1805916207174113e+21; e = [f = {1, 2}]]'
    )
    assert evaluate("isInteger(a) && isString(b)", ad) is True
    with pytest.raises(TypeError, match="cannot hold a bytes"):
        Ad({"x": b""})


def test_ads_are_equal_by_content():
    assert Ad({"a": 1, "b": math.nan}) == parse_ad('[B = real("NaN"); A = 1]')
    assert len({Ad({"a": value}) for value in (1, 1.0, True, "1", [1], 1)}) == 5
    ad = parse_ad("[a = b + 1; b = 2; u = undefined]")
    assert evaluate("a", ad) == 3
    assert pickle.loads(pickle.dumps(ad)) == ad


def test_expressions_are_cached_and_equal_by_canonical_text():
    assert parse_expr("a+1") is parse_expr("a+1")
    assert str(parse_expr("f( 1;2 )IS(x/*why*/? :'a b')")) == "f(1, 2) =?= (x ?: 'a b')"
    assert {parse_expr("a+1"), parse_expr("a + 1")} == {parse_expr("a +1")}
    assert classad.unparse('a"b') == r'"a\"b"'


@pytest.mark.parametrize(
    ("text", "names", "whole"),
    [
        ("TARGET.Memory >= MY.RequestMemory && Arch", "memory requestmemory arch", False),
        ('TARGET["Disk"] + gpu.Size + {Cpus}[i] + [x = .y].x', "disk gpu size cpus i x y", False),
        ("TARGET[key]", "key", True),
        ("size(MY)", "my", True),
        ("eval(rule)", "rule", True),
    ],
)
def test_references(text, names, whole):
    assert parse_expr(text).references == set(names.split())
    assert parse_expr(text).reads_whole_ad is whole


def test_unknown_functions_are_named_and_evaluate_to_error():
    expr = parse_expr("ifThenElse(SIZE(x), {regex(1)}, 0)")
    assert expr.unknown_functions == {"regex"}
    assert evaluate("regex(1)") is ERROR


def test_the_clock_can_be_given():
    assert [parse_expr(t).reads_clock for t in ("TIME()", "MY.currenttime", "time")] == [1, 1, 0]
    ad = parse_ad("[Requirements = time() > 100; Rank = CurrentTime]")
    assert evaluate("{time(), CurrentTime}", now=12.9) == [12, 12]
    assert [classad.accepts(ad, Ad(), now=now) for now in (100, 101)] == [False, True]
    assert classad.rank(ad, Ad(), now=5) == 5.0
    assert classad.holds(parse_expr("Rank == 0"), ad, now=0)
    assert evaluate("time()") == pytest.approx(time.time(), abs=60)


def test_the_calendar_functions_read_the_given_clock():
    texts = ["currentTime()", "absTime()", "dayTime()", "formatTime()", "random()", "eval(x)"]
    assert all(parse_expr(text).reads_clock for text in texts)
    assert not parse_expr("absTime(5)").reads_clock
    local = datetime.fromtimestamp(1_700_000_000).astimezone()
    day_time = local - local.replace(hour=0, minute=0, second=0)
    expected = [local, local, day_time, local.ctime(), local.utcoffset()]
    assert [evaluate(t, now=1_700_000_000) for t in [*texts[:4], "timeZoneOffset()"]] == expected


def test_times_are_those_of_python():
    due = datetime(2024, 2, 29, 13, 14, 15, tzinfo=timezone(timedelta(hours=2)))
    ad = Ad({"Due": due, "Slack": timedelta(days=1, seconds=4.5)})
    assert str(ad) == '[Due = absTime("2024-02-29T13:14:15+02:00"); Slack = relTime("1+00:00:4.5")]'
    assert (ad["Due"].isoformat(), ad["Slack"].total_seconds()) == (due.isoformat(), 86404.5)
    assert evaluate("Due + relTime(Slack) - Due", ad) == timedelta(days=1, seconds=4)
    assert str(evaluate("absTime(0, 90000)")) == 'absTime("1970-01-02T01:00:00+25:00")'


def test_random_numbers_keep_within_their_bound():
    assert {evaluate("random(3)") for _ in range(200)} == {0, 1, 2}
    assert all(0 <= evaluate("random(2.5)") < 2.5 and evaluate("random()") < 1 for _ in range(99))
    assert [evaluate(f"random({bound})") for bound in ("0", "-1.0", '"1"', "x")] == [ERROR] * 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [("TARGET.x / 2", 3), ("true", 1), ('"9"', 0), ("y", 0), ("error", 0), ("0.0 / 0", 0)],
)
def test_rank(text, expected):
    assert repr(classad.rank(Ad({"Rank": parse_expr(text)}), Ad({"x": 7}))) == f"{expected}.0"


def test_only_a_true_constraint_holds():
    ad = Ad({"Owner": "ann", "Cpus": 2})
    texts = ['Owner == "ANN"', "Cpus", "Owner", "Memory > 1", "Cpus / 0"]
    assert [classad.holds(parse_expr(text), ad) for text in texts] == [1, 1, 0, 0, 0]
    assert not UNDEFINED
    assert not ERROR


def test_a_match_needs_both_sides_and_is_ordered_by_rank():
    jobs = classad.parse_ads("""
        [Owner = "ann"; Requirements = Memory >= 4; Rank = Memory]
        [Owner = "bob"; Requirements = true] [Owner = "eve"]""")
    nodes = classad.parse_ads("""
        [Memory = 2; Requirements = true] [Memory = 4; Requirements = true]
        [Memory = 8; Requirements = TARGET.Owner == "ann"] [Memory = 9]""")
    assert classad.match(jobs, nodes) == [[2, 1], [0, 1], []]


def test_an_ad_can_be_matched_with_itself():
    ad = parse_ad("[side = TARGET.x; x = 1; Requirements = side == TARGET.side]")
    assert classad.accepts(ad, ad)


def test_an_attribute_named_target_does_not_hide_the_other_ad():
    job = Ad({"Target": "moon"})
    assert evaluate("{Target, TARGET.Cpus}", job, Ad({"Cpus": 4})) == ["moon", 4]


def test_import_and_evaluation_load_nothing_heavy():
    code = "import sys, qyard.classad as c; c.evaluate('size(x)'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"regex", "msgspec", "qyard.model"} & set(loaded)


def test_what_only_resembles_an_ad_or_its_text_is_named(tmp_path):
    for call in (
        lambda: classad.evaluate("A", {"A": 1}),
        lambda: classad.evaluate("A", Ad(), {"A": 1}),
        lambda: classad.match([{}], [Ad()]),
        lambda: classad.match([Ad()], [{}]),
    ):
        with pytest.raises(TypeError, match="not a dict"):
            call()
    for source in (b"[A = 1]", tmp_path):
        with pytest.raises(TypeError, match="text or an open file"):
            parse_ad(source)
