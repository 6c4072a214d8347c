"""No expression can hold its caller for long, or overflow the stack."""

import weakref

import pytest

from qyard import classad
from qyard.classad import ERROR, Ad, ParseError, evaluate, limits, parse_ad, parse_expr
from tests.classad.costly import COSTLY, ladder


@pytest.mark.parametrize(
    ("opener", "closer"),
    [("(", ")"), ("{", "}"), ("[a=", "]"), ("!", ""), ("int(", ")"), ("a[", "]"), ("1?", ":0")],
)
def test_nesting_works_up_to_the_limit_and_is_refused_beyond(opener, closer):
    depth = limits.MAX_NESTING - 1
    expr = parse_expr(opener * depth + "1" + closer * depth)
    assert evaluate(expr) is not ERROR
    assert parse_ad(str(Ad({"x": expr}))) == Ad({"x": expr})
    assert classad.from_json(classad.to_json(Ad({"x": expr}))) == Ad({"x": expr})
    with pytest.raises(ParseError, match="nested more than 100 deep"):
        parse_expr(opener * 5000 + "1" + closer * 5000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"' + "x" * (1 << 20) + '"', "longer than 1048576 characters"),
        ("1+" * 60_000 + "1", "more than 25000 tokens"),
        ("(" * 90 + "a" + ").b ?: 1 + 2 ? 3 : 4" * 90, "nested more than 200 deep"),
        ("/* " * 100_000, "no closing"),
    ],
    ids=["characters", "tokens", "height", "comments"],
)
def test_oversized_text_is_refused(text, message):
    with pytest.raises(ParseError, match=message):
        parse_expr(text)


def test_deep_data_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested"):
        Ad({"x": endless})
    for depth in (200, 100_000):
        with pytest.raises(ParseError):
            parse_ad('{"x": ' + "[" * depth + "]" * depth + "}")


@pytest.mark.parametrize(
    ("term", "joint", "last", "expected"),
    [
        ('Machine == "n@"', " || ", "false", True),
        ("@", " + ", "0", 4_498_500),
        ("x@", " ?: ", "7", 7),
        ('Machine == "n@" ? @', " : ", "-1", 2999),
    ],
)
def test_long_flat_chains_work(term, joint, last, expected):
    text = joint.join([*(term.replace("@", str(n)) for n in range(3000)), last])
    assert evaluate(text, Ad({"Machine": "N2999"})) == expected
    assert str(parse_expr(text)) == text


@pytest.mark.parametrize("make", COSTLY.values(), ids=COSTLY)
def test_costly_evaluations_are_stopped(make):
    text, ad = make()
    trace = classad.Memo().trace(parse_expr(text), ad, None, now=0)
    assert (trace.value, trace.hit_limit) == (ERROR, True)
    assert evaluate(text, ad) is ERROR


def test_everyday_work_is_within_the_limits():
    assert evaluate("top", ladder(0, "@ + 1", 80)) == 80
    assert evaluate("top", ladder(1, "@ + @", 12)) == 4096
    hosts = [f"node{n}.example.org" for n in range(5000)]
    ad = Ad({"l": hosts, "s": ",".join(hosts), "p": "|".join(hosts[:40]), "host": hosts[-1]})
    texts = ["member(host, l)", "stringListMember(host, s)", "!regexp(p, host)"]
    assert [evaluate(text, ad) for text in [*texts, 'regexp("e4999[.].*g$", s)']] == [True] * 4
    ad = Ad({"p": r"^(\d{1,3}\.){3}\d{1,3} [0-9a-f]{8}(-[0-9a-f]{4})+$"})
    assert evaluate('regexp(p, "10.0.0.1 0123abcd-ffff")', ad) is True


def test_a_caller_deep_in_the_stack_gets_no_recursion_error():
    def beneath(frames, action):
        return beneath(frames - 1, action) if frames else action()

    ad = ladder(0, "@ + 1", 80)
    assert beneath(850, lambda: evaluate("top", ad)) is ERROR
    with pytest.raises(ParseError, match="nested too deeply"):
        beneath(850, lambda: parse_expr("(" * 90 + "2" + ")" * 90))


def test_the_cache_forgets():
    first = weakref.ref(parse_expr("kept + 1"))
    assert first() is not None
    for n in range(6):
        parse_expr(f'"{"x" * 500_000}{n}"')
    assert first() is None
