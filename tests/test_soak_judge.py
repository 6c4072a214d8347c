"""The soak's judge lets pass what the promises allow, and nothing else."""

import pytest

from benchmarks.soak.judge import History, Recorded, Sample, broken_promises, growth

LEASE_S = 40
FIRST, SECOND = "begin q.0 a 11 5", "begin q.0 b 12 6; end q.0 b 12"
ENDED = f"{FIRST}; end q.0 a 11"


def findings(trace, attempts=2, successes=("b 12",)):
    history = History(trace.split("; "), LEASE_S)
    return list(broken_promises(history, {"q.0": Recorded(attempts, successes)}))


@pytest.mark.parametrize(
    "trace",
    [
        f"{SECOND}; waited q",
        f"{FIRST}; down a; up a; {SECOND}",
        f"{ENDED}; down a; {SECOND}; up a",
        f"{FIRST}; runner 5 4; {SECOND}",
        f"runner 7 5; {FIRST}; {SECOND}",
        f"{FIRST}; away a link; clock 45; {SECOND}; back a link",
        f"{FIRST}; away a qm; clock 11; back a qm; away a qd; clock 22; back a qd; {SECOND}",
    ],
)
def test_a_repeat_after_a_loss_passes(trace):
    assert findings(trace) == []


@pytest.mark.parametrize(
    "between",
    [
        "clock 1",
        "away a qm; clock 19; back a qm",
        "away a qm; clock 11; back a qm; clock 20; away a qd; clock 31; back a qd",
        "down b; up b",
        "runner 6 4",
        "clock 41; down a; up a",
    ],
)
def test_any_other_repeat_fails(between):
    (finding,) = findings(f"{ENDED}; {between}; {SECOND}")
    assert "ran again though a was not lost" in finding


@pytest.mark.parametrize(
    ("trace", "recorded", "complaint"),
    [
        ("clock 1", {}, "it never ran"),
        (FIRST, {}, "its last run never ended"),
        (SECOND, {"successes": ()}, "its successes are ()"),
        (SECOND, {"successes": ("b 12", "b 12")}, "its successes are"),
        (f"{ENDED}; down a; up a; {SECOND}", {"successes": ("a 11",)}, "last ran as 'b 12'"),
        (f"{ENDED}; down a; up a; {SECOND}", {"attempts": 1}, "has results for 1"),
        (f"{FIRST}; down a; up a; {SECOND}; alive q.0 a 11", {}, "ran twice at once"),
        (f"down a; up a; clock 1; {ENDED}; {SECOND}", {}, "ran again"),
        (f"{ENDED}; {SECOND}; down a; up a", {}, "ran again"),
        (f"waited q; {SECOND}", {}, "qs wait returned before"),
        (f"{SECOND}; begin q.1 b 13 6", {}, "q.1 ran, and was never accepted"),
    ],
)
def test_each_broken_promise_is_named(trace, recorded, complaint):
    (finding,) = findings(trace, **recorded)
    assert complaint in finding


def test_growth_is_seen_within_one_life_and_across_many():
    def grown(sample):
        return [
            finding.partition(" over ")[2] for finding in growth("qm", [*map(sample, range(100))])
        ]

    assert grown(lambda n: Sample(n, 1, 50 + min(n, 15) + n % 3, 20)) == []
    assert grown(lambda n: Sample(n, n // 50, 50, 20 + (n if n < 50 else 0))) == [
        "its longest life"
    ]
    assert grown(lambda n: Sample(n, n // 5, 50 + n // 5, 20)) == ["the run"]
