"""Text and JSON, in and out."""

import contextlib
import io
import json
from datetime import UTC, timedelta, timezone
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard import classad
from qyard.classad import ERROR, UNDEFINED, Ad, ParseError, parse_ad, parse_ads, parse_expr
from tests.classad import generate
from tests.data import shared_data

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
texts = st.text("ab\\\"'\n\t\r =#é\x00\x01\x85\udcff", max_size=6) | st.just("/Expr(1)/")
scalars = st.sampled_from([True, False, UNDEFINED, ERROR]) | st.integers() | st.floats() | texts
moments = st.datetimes(timezones=st.sampled_from([UTC, timezone(timedelta(minutes=-330))]))
scalars |= moments | st.timedeltas()
exprs = st.builds(lambda text: parse_expr(f"f({classad.unparse(text)}) + 1"), texts)
names = texts | st.sampled_from(["Cpus", "cpus", "true", "my"])
values = st.recursive(
    scalars | exprs,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=5,
)
FRAGMENTS = [*"[]{}().,;=?:!-+*/\\\"'\n #10eé\ud800", "a", "is", "/*", "//", "\\0", "true", "a = "]


def assert_round_trips(ad):
    as_json = json.dumps(classad.to_json(ad), allow_nan=False)
    for text in (str(ad), classad.to_long(ad), as_json):
        assert parse_ad(text) == ad
        assert list(parse_ad(text)) == list(ad)


@seeded
@given(st.dictionaries(names, values, max_size=3))
def test_any_ad_reads_back_from_every_form(mapping):
    assert_round_trips(Ad(mapping))


def test_canonical_text_reads_back_with_the_same_value():
    rng, ads = Random(1), [parse_ad(generate.MY), parse_ad(generate.TARGET)]
    parsed = []
    for text in [*(generate.operators(rng) for _ in range(800)), "- 0[0]", "1 .a", "- - 1"]:
        with contextlib.suppress(ParseError):
            parsed.append(parse_expr(text))
    assert len(parsed) > 700
    for expr in parsed:
        again = parse_expr(str(expr))
        assert again == expr
        assert repr(classad.evaluate(again, *ads)) == repr(classad.evaluate(expr, *ads))


def test_only_parse_errors_come_out_of_the_parser():
    rng, accepted = Random(2), 0
    for _ in range(8000):
        text = "".join(rng.choices(FRAGMENTS, k=rng.randrange(7)))
        with contextlib.suppress(ParseError):
            list(parse_ads(text))
        try:
            expr = parse_expr(text)
        except ParseError:
            continue
        accepted += 1
        assert parse_expr(str(expr)) == expr
    assert accepted > 100


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_expr, "Cpus >", "expected a value but found the end at line 1, column 7"),
        (parse_expr, "a = 1", "(write == to compare) at line 1, column 3"),
        (parse_expr, '1 +\n "abc', "a string has no closing quote at line 2, column 2"),
        (parse_expr, "Memory > 2G", "but found 'G' at line 1, column 11"),
        (parse_expr, "0x1F", "integers must be decimal at line 1, column 1"),
        (parse_ad, "A = 1\n# note\nB = (2", "expected ')' but found the end at line 3, column 7"),
        (parse_ad, "A == 1", "expected '=' but found '==' at line 1, column 3"),
        (parse_ad, "[a = 1, b = 2]", "expected ';' or ']' but found ',' at line 1, column 7"),
        (parse_ad, "[a = 1] [b = 2]", "more than one ad"),
        (parse_ad, '{"a": "/Expr(1 +)/"}', "attribute a: expected a value"),
        (parse_expr, 'absTime("noon")', 'absTime needs text like "2024-02-29T13:14:15+02:00"'),
        (parse_ad, '[{"a": 1},\n2]', "expected '{' but found '2' at line 2"),
        (parse_ad, '[{"a": 1}', "expected ',' or ']' but found the end"),
        (parse_ad, '{"a": }', "invalid JSON: Expecting value: line 1 column 7"),
    ],
)
def test_errors_name_the_cause_and_the_place(parse, text, message):
    with pytest.raises(ParseError) as caught:
        parse(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "# two ads\r\nA = 1\r\n\r\n\r\nB = A\r\n",
        "A = 1\n*** Offset = 0\n\ufeffB = A\n*** Offset = 9\n",
        "{\n[A = 1],\n[B = A]\n}",
        "// two ads\n[A = 1]\n[B = A;]",
        '[{"A": 1}, {"B": "\\/Expr(A)\\/"}]',
        '{"A": 1}\n{"B": "/Expr(A)/"}\n',
    ],
)
def test_a_file_of_ads_in_any_form(text):
    assert list(parse_ads(io.StringIO(text))) == [Ad({"A": 1}), Ad({"B": parse_expr("A")})]


def test_backslashes_are_plain_in_the_long_form():
    ad = Ad({"Dir": "C:\\new\\", "Said": 'a "b"', "Lines": "a\nb"})
    lines = [r'Dir = "C:\new\"', r'Said = "a \"b\""', "'Lines' = " + r'"a\nb"']
    assert classad.to_long(ad).splitlines() == lines
    assert parse_ad("\n".join(lines)) == ad


def test_json_holds_literals_as_values():
    ad = parse_ad('[a = {1, x}; b = undefined; c = error; d = 1e999; e = "/Expr(1)/"; f = [g=.5]]')
    assert classad.to_json(ad) == {
        "a": [1, "/Expr(x)/"],
        "b": None,
        "c": "/Expr(error)/",
        "d": '/Expr(real("INF"))/',
        "e": '/Expr("/Expr(1)/")/',
        "f": {"g": 0.5},
    }


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("jobs_cms", 2),
        ("jobs_fnal", 2),
        ("slots_htcondor_tests", 18),
        pytest.param("slots_ospool", 143, marks=pytest.mark.thorough),
    ],
)
def test_real_ads_load_and_round_trip(name, count):
    with shared_data(f"classad/public/ads/{name}.ads").open() as file:
        ads = list(parse_ads(file))
    assert len(ads) == count
    for ad in ads:
        assert_round_trips(ad)


@pytest.mark.thorough
def test_the_short_cuts_of_the_long_form_agree_with_the_parser():
    pieces = [*'""\\\\{},, -.e09a٣', "true", "1.5", "12345678901234567890", '"a"', "{ ", "7", " }"]
    rng, accepted = Random(3), 0
    for _ in range(20_000):
        text = "".join(rng.choices(pieces, k=rng.randrange(1, 6)))
        text = rng.choice(["@", '"@"', "{@}"]).replace("@", text)
        results = []
        for line in (f"A = {text}", f"A={text}"):  # Only the first takes them.
            try:
                results.append(str(parse_ad(line)))
            except ParseError:
                results.append(None)
        assert results[0] == results[1], text
        accepted += results[0] is not None
    assert accepted > 4000


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \t\n"])
def test_a_long_file_is_read_in_pieces_with_any_line_ending(ending):
    lines = [line for n in range(9000) for line in (f"A = {n}", 'B = "x"', "")]
    ads = list(parse_ads(io.StringIO("\ufeff" + ending.join(lines), newline="")))
    assert [dict(ad) for ad in ads] == [{"A": n, "B": "x"} for n in range(9000)]
    with pytest.raises(ParseError, match="line 27001, column 6"):
        list(parse_ads(ending.join([*lines, "C = 1)"])))


@pytest.mark.parametrize("opened_as", ["utf-8", "latin-1"])
def test_a_file_in_utf_16_is_named_as_such(opened_as):
    with pytest.raises(ParseError, match='encoding="utf-16"'):
        list(parse_ads(io.TextIOWrapper(io.BytesIO("Cpus = 1".encode("utf-16")), opened_as)))
