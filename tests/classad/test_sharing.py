"""Remembered and shared results are those of plain evaluation, and cost less."""

import contextlib
from random import Random

import pytest

from qyard import classad
from qyard.classad import ERROR, Ad, Memo, evaluate, matching, parse_ad, parse_expr
from tests.classad import generate
from tests.classad.costly import ladder

VALUES = ["1", "1.0", "true", "0", "0.0", "-0.0", "2", '"a"', '"A"', "{1}", "{true}", "[a = 1]"]
VALUES += ["undefined", "b", "TARGET.a", "MY.c + 1", "START", "TARGET.Requirements", "{{1}}"]
CLAUSES = [
    *(f"{side}{name}" for side in ("", "MY.", "TARGET.") for name in "abc"),
    "a >= TARGET.a",
    "b =!= TARGET.b",
    "(c ?: true)",
    '(a is 1 ? TARGET.b isnt "a" : c isnt 0)',
    "size(TARGET) > 3",
    "size(string(MY.c)) < 6",
    'eval("TARGET.c") isnt 1',
    "CurrentTime > 5",
    "isUndefined(Requirements)",
    "isUndefined(START)",
    "START",
    "START",
    "true",
]


def random_ad(rng):
    def conjunction():
        return " && ".join(rng.choices(CLAUSES, k=rng.randint(1, 3)))

    texts = {name: rng.choice(VALUES[: rng.choice([3, 99])]) for name in "abc"}
    texts |= {"Requirements": conjunction(), "START": conjunction(), "Rank": rng.choice(CLAUSES)}
    return Ad({name: parse_expr(text) for name, text in texts.items() if rng.random() < 0.9})


def pair_by_pair(jobs, nodes, now):
    def accepted(job):
        return [
            index
            for index, node in enumerate(nodes)
            if classad.accepts(job, node, now=now) and classad.accepts(node, job, now=now)
        ]

    return [sorted(accepted(j), key=lambda n: -classad.rank(j, nodes[n], now=now)) for j in jobs]


@pytest.mark.parametrize("seed", range(12))
def test_match_gives_what_each_pair_would(seed):
    rng = Random(seed)
    kinds = [random_ad(rng) for _ in range(40)]
    jobs, nodes = (
        [rng.choice(kinds).overlay({rng.choice("abcz"): rng.choice([1, 2])}) for _ in range(70)]
        for _ in range(2)
    )
    expected = pair_by_pair(jobs, nodes, 9)
    assert classad.match(jobs, nodes, now=9) == expected
    assert any(expected)


def test_match_evaluates_a_clause_once_for_all_that_agree_on_what_it_read(monkeypatch):
    policy = "TARGET.Need <= Memory && (Busy ? TARGET.ProcId < 0 : true)"
    job = parse_ad("[Requirements = TARGET.Memory > 1 && TARGET.Os == 7; Need = 3]")
    node = parse_ad(f"[Requirements = {policy}; Busy = false; Os = 7]")
    jobs = [job.overlay({"ProcId": n}) for n in range(300)]
    nodes = [node.overlay({"Name": f"n{n}", "Memory": 2 + n % 2}) for n in range(200)]
    calls, perform = [], matching.perform
    monkeypatch.setattr(matching, "perform", lambda *a, **k: calls.append(a) or perform(*a, **k))
    answers = classad.match(jobs, nodes)
    assert answers == [list(range(1, 200, 2))] * 300
    assert len(calls) == 7
    assert answers[0] is not answers[1]


def test_match_draws_for_each_pair():
    job, node = parse_ad("[Requirements = true; Rank = random()]"), Ad({"Requirements": True})
    first, second = classad.match([job, job], [node] * 50)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))


def test_match_keeps_to_the_limit_of_the_whole_requirement():
    job, node = ladder(1, "@ + @", 12), Ad({"Requirements": True})
    jobs = [job.overlay({"Requirements": parse_expr(" && ".join(["top"] * n))}) for n in (1, 9)]
    assert classad.match(jobs, [node]) == pair_by_pair(jobs, [node], 0) == [[0], []]


@pytest.mark.parametrize("max_bytes", [40_000, 1 << 24])
def test_a_memo_gives_what_evaluation_would(max_bytes):
    rng, memo, hits = Random(0), Memo(max_bytes), 0
    ads = [random_ad(rng) for _ in range(30)]
    for now in range(6000):
        expr = parse_expr(rng.choice([*CLAUSES, "Requirements", "string(a)", "{a, b}"]))
        my, target = rng.choice(ads), rng.choice([*ads, None])
        trace = memo.trace(expr, my, target, now=now % 9)
        assert repr(trace.value) == repr(evaluate(expr, my, target, now=now % 9))
        hits += trace.steps < 20
    assert hits > 300


def test_what_a_trace_did_not_read_does_not_matter():
    rng, ads, checked = Random(1), [parse_ad(generate.MY), parse_ad(generate.TARGET)], 0
    for _ in range(3000):
        with contextlib.suppress(classad.ParseError):
            expr = parse_expr(rng.choice([generate.operators, generate.call])(rng))
            trace = Memo().trace(expr, *ads, now=0)
            kept = [
                Ad({name: ad[name] for name in ad if name.lower() in read or "*" in read})
                for ad, read in zip(ads, (trace.mine, trace.theirs), strict=True)
            ]
            assert repr(evaluate(expr, *kept, now=0)) == repr(trace.value), expr
            checked += bool(trace.mine)
    assert checked > 500


@pytest.mark.parametrize(
    ("text", "mine", "theirs", "reads_clock"),
    [
        ("Busy ? TARGET.ProcId : Missing", "busy missing", "missing", False),
        ('TARGET[strcat("Proc", "Id")] + eval("Busy")', "busy", "procid", False),
        ("size(TARGET)", "target", "*", False),
        ("Busy && time() > 1", "busy", "", False),
        ("dayTime()", "", "", True),
        ("random(5)", "", "", True),
    ],
)
def test_a_trace_names_what_was_really_read(text, mine, theirs, reads_clock):
    memo, ads = Memo(), (Ad({"Busy": False}), Ad({"ProcId": 3}))
    for _ in range(2):
        trace = memo.trace(parse_expr(text), *ads, now=0)
        assert trace[1:4] == (set(mine.split()), set(theirs.split()), reads_clock)


def test_costly_results_are_remembered_and_unsteady_ones_are_not():
    memo, ad = Memo(), ladder(1, "@ + @", 40)
    first, again = (
        memo.trace(parse_expr("top"), ad.overlay({"n": n}), None, now=0) for n in (1, 2)
    )
    assert first.steps > 100_000 > 50 > again.steps
    assert (again.value, again.hit_limit) == (ERROR, True)
    assert [memo.trace(parse_expr("time()"), ad, None, now=n).value for n in (1, 2)] == [1, 2]
    draws = [
        [one.trace(parse_expr("random()"), ad, None, now=0).value for _ in range(9)]
        for one in (Memo(), Memo())
    ]
    assert len(set(draws[0])) == 9
    assert draws[0] == draws[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[Requirements = (a && (b > 1 && c)) && (d || e && f)]", "a|b > 1|c|d || e && f"),
        ("[Requirements = Go && MY.Fits; Go = S; S = (a && b); Fits = c > 1]", "a|b|MY.Fits"),
        ("[Requirements = a && Requirements && S; S = b && S]", "a|Requirements|b|S"),
        ("[Requirements = (a)]", "a"),
        ("[Requirements = true]", "true"),
    ],
)
def test_clauses(text, expected):
    assert "|".join(map(str, classad.clauses(parse_ad(text)))) == expected
    assert classad.clauses(parse_ad(text), "Missing") == []


def test_comparison():
    parts = classad.comparison(parse_expr("((TARGET.Memory - 1) >= (Need * 2))"))
    assert list(map(str, parts)) == ["TARGET.Memory - 1", ">=", "Need * 2"]
    assert classad.comparison(parse_expr("a > 1 || b > 1")) is None
