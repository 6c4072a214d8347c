"""Short jobs wait on the node, so that its slots do not wait for the manager."""

from dataclasses import replace

import pytest

from qyard.model.messages import Assign, Report, Revoke
from qyard.model.records import SubmissionRecord
from qyard.model.spec import JobSpec, Part, Submission
from qyard.scheduling.paces import RUNS_THAT_SHOW_A_SERIES, Series
from tests.cores.pool import Pool
from tests.simulation.users import part
from tests.simulation.weather import CALM, Ambush


def sent_ahead(pool):
    return [attempt for assign in pool.sent(Assign) for attempt in assign.attempts if attempt.ahead]


def test_short_jobs_keep_a_distant_node_busy_with_few_messages():
    pool = Pool()
    pool.join("n", cpus=2, distance_ms=20)
    pool.users.submit(part(5, 1_000))
    pool.wait(3_000)  # The work alone takes 2,500 ms; a round trip for each job would add 20,000.
    assert len(pool.done()) == 1_000
    assert len(pool.sent(Assign)) < 200


@pytest.mark.parametrize(
    "parts",
    [[part(1_000, 10)], [part(5, 50, rerun=False)], [part(5, 2)]],
    ids=["long", "no-rerun", "of unknown length"],
)
def test_other_jobs_are_never_sent_ahead(parts):
    pool = Pool()
    pool.join("n")
    pool.users.submit(*parts)
    pool.settle()
    assert pool.done()
    assert not sent_ahead(pool)


def test_jobs_stuck_behind_a_long_one_are_revoked_and_run_elsewhere():
    pool = Pool()
    pool.join("first")
    pool.users.submit(part([5] * 3 + [60_000] + [5] * 10))
    pool.wait(300)
    assert (1, 13) in [(1, attempt.proc) for attempt in sent_ahead(pool)]
    pool.join("second")
    pool.wait(3_000)
    assert pool.sent(Revoke, "first")
    assert [run.host.name for run in pool.runs()] == ["first"] * 4 + ["second"] * 10
    assert len(pool.done()) == 13


def test_a_lost_result_is_repeated_while_others_stream_past():
    def ends_first_job(message):
        return isinstance(message, Report) and any(r.serial == 1 for r in message.results)

    pool = Pool()
    pool.join("n", cpus=2)
    pool.weather = replace(CALM, ambushes=(Ambush(ends_first_job, 1, "", (9_000, 9_000), True),))
    pool.users.submit(part(500))
    pool.users.submit(part(5, 1_000))
    pool.wait(1_000)
    assert (1, 0) in pool.done()


def test_single_jobs_that_are_submitted_in_a_loop_go_ahead_as_an_array_would():
    pool = Pool()
    pool.join("n", distance_ms=20)
    for _ in range(200):
        pool.users.submit(part(5))
    pool.wait(2_500)  # A round trip for each would add 8,000 ms to the 1,000 of work.
    assert len(pool.done()) == 200
    assert [run.job[0] for run in pool.runs()] == list(range(1, 201))


def test_a_few_short_jobs_say_nothing_of_the_next_ones():
    pool = Pool()
    pool.join("n")
    for duration_ms in [5] * (RUNS_THAT_SHOW_A_SERIES - 1) + [2_000] * 3:
        pool.users.submit(part(duration_ms))
        pool.wait(1)
    pool.settle()
    assert not sent_ahead(pool)


@pytest.mark.parametrize(
    ("owner", "date", "program", "is_of_it"),
    [
        ("ann", 11, "fit", True),
        ("ann", 12, "fit", False),
        ("ann", 10, "plot", False),
        ("bob", 10, "fit", False),
    ],
)
def test_what_continues_a_series(owner, date, program, is_of_it):
    def record(owner, date, program):
        return SubmissionRecord(1, owner, date, Submission((Part(JobSpec((program,), "/")),)))

    series = Series()
    first = series.pace_of(record("ann", 10, "fit"))
    assert (series.pace_of(record(owner, date, program)) is first) == is_of_it
