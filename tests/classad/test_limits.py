"""No expression can hold its caller for long, or overflow the stack."""

import time

import pytest

from qyard import classad
from qyard.classad import ERROR, Ad, ParseError, evaluate, limits, parse_ad, parse_expr


def ladder(first, rung, count):
    """An ad whose attribute `top` is the rung applied `count` times over."""
    rungs = {f"a{n + 1}": parse_expr(rung.replace("@", f"a{n}")) for n in range(count)}
    return Ad({"a0": first, **rungs, "top": parse_expr(f"a{count}")})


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
        ("1+" * 60_000 + "1", "more than 100000 tokens"),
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


COSTLY = {
    "exponential references": ("top", ladder(1, "@ + @", 60)),
    "not caught by isError": ("isError(top)", ladder(1, "@ + @", 60)),
    "long reference chain": ("top", ladder(1, "@", 3000)),
    "doubling string": ("top", ladder("x", 'replaceAll(".+", @, "\\\\0\\\\0")', 60)),
    "wide strcat": ("strcat(a, a, a)", Ad({"a": "x" * 500_000})),
    "wide join": ("join(a, l)", Ad({"a": "x" * 500_000, "l": [1] * 5000})),
    "long comparisons": ("top", ladder("é" * 500_000, "@ == @", 30)),
    "long searches": ("member(a, l)", Ad({"a": "x" * 500_000, "l": ["y"] * 50_000})),
    "exponential list": ("top", ladder(1, "{@, @}", 60)),
    "list in itself": ("l", parse_ad("[l = {l}]")),
    "item of itself": ("l[0]", parse_ad("[l = {sum(l)}]")),
    "selection from itself": ("l.x", parse_ad("[l = {l}]")),
    "backtracking": ('regexp("^(a|aa)+$", s)', Ad({"s": "a" * 80 + "!"})),
    "unrolled repeats": ('regexp("((a{999}){999}){999}", "a")', Ad()),
    "nested repeats": ('regexp(p, "a")', Ad({"p": "(" * 40 + "a" + ")+" * 40})),
    "hidden repeats": ('regexp(p, "a", "x")', Ad({"p": "(a{9 9 9}) #\n {9#\n99}"})),
}


@pytest.mark.parametrize(("text", "ad"), COSTLY.values(), ids=COSTLY)
def test_costly_evaluations_end_soon_as_error(text, ad):
    started = time.process_time()
    assert evaluate(text, ad) is ERROR
    assert time.process_time() - started < 2


def test_everyday_work_is_within_the_limits():
    assert evaluate("top", ladder(0, "@ + 1", 80)) == 80
    assert evaluate("top", ladder(1, "@ + @", 12)) == 4096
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
    first = parse_expr("kept + 1")
    for n in range(6):
        parse_expr(f'"{"x" * 500_000}{n}"')
    assert parse_expr("kept + 1") is not first
