import contextlib
from datetime import date
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.manager.store import Store
from qyard.manager.usage import reporting
from qyard.manager.usage.advice import Appetite, suggest
from qyard.manager.usage.ledger import DAY_MS, Days, Sums, label_of, spread
from qyard.model.records import AppetiteRecord, LedgerRecord
from qyard.model.spec import JobSpec
from tests.manager.test_store import path, where  # noqa: F401

HOUR_MS = 3_600_000
MODEST = Appetite("ada", "fit", 1, 0, 0, 10, 300 << 10, 100_000, 1_000, 0, 12)
MONDAY = (date(2030, 1, 28) - date(1970, 1, 1)).days


def spread_out(wall_ms, now_ms, takes, submitted_at=0):
    record = SimpleNamespace(owner="ada", submitted_at=submitted_at)
    opened = SimpleNamespace(lane=SimpleNamespace(cluster=SimpleNamespace(record=record)))
    opened.takes, days = takes, Days(Sums)
    spread(days, opened, wall_ms, wall_ms // 2, now_ms)
    return {day: sums.figures()[2:] for (_, day), sums in days.items()}


def test_a_run_is_shared_out_over_its_days():
    takes = {"cpus": 2, "memory": 1_000, "milligpus": 500}
    found = spread_out(27 * HOUR_MS, 10 * DAY_MS + HOUR_MS, takes)
    hours = {8: 2, 9: 24, 10: 1}
    shares = (2, 0.5, 0.5, 1)
    assert found == {day: [n * HOUR_MS * one for one in shares] for day, n in hours.items()}


def test_a_node_cannot_fill_the_ledger_with_a_run_older_than_its_job():
    found = spread_out(1 << 62, 9_000 * DAY_MS, {"cpus": 1 << 50}, submitted_at=8_998 * 86_400)
    assert found.keys() == {8_998, 8_999} and max(map(max, found.values())) == 1 << 50


def test_jobs_without_a_name_go_by_their_command():
    commands = [("/usr/bin/python", "src/fit.py", "3"), ("sh", "-c", "x"), ("true",)]
    assert [label_of(JobSpec(argv, "/")) for argv in commands] == ["python fit.py", "sh", "true"]
    assert label_of(JobSpec(("true",), "/", name="sweep")) == "sweep"


@pytest.mark.parametrize(
    ("change", "suggested"),
    [
        ({}, None),
        ({"memory_mib": 1_024}, None),
        ({"memory_mib": 8_192}, (None, 512, None)),
        ({"memory_mib": 8_192, "ran_out": 1}, None),
        ({"memory_mib": 8_192, "peak_kib": 0}, None),
        ({"memory_mib": 8_192, "succeeded": 0}, None),
        ({"memory_mib": 200, "peak_kib": 1_000}, None),
        ({"cpus": 2}, None),
        ({"cpus": 16, "millicpus": 2_050}, (2, None, None)),
        ({"time_s": 900}, None),
        ({"time_s": 86_400}, (None, None, 600)),
    ],
)
def test_only_far_too_much_gets_a_suggestion(change, suggested):
    found = suggest(MODEST._replace(**change))
    excesses = found and (found.cpus, found.memory, found.time)
    assert (found and tuple(one and one.suggested for one in excesses)) == suggested


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 1 << 40), min_size=6, max_size=6))
def test_a_suggestion_would_have_been_enough_and_is_less(figures):
    found = suggest(Appetite("ada", "fit", *figures[:3], 1, *figures[3:], 0, 1))
    for excess in filter(None, (found.cpus, found.memory, found.time) if found else ()):
        assert excess.used - 0.1001 <= excess.suggested <= excess.requested / 2


def test_reports_go_by_user_and_period(where):  # noqa: F811
    def report(by=None, user=None, since=date(2030, 1, 29), until=date(2030, 2, 5)):
        query = reporting.UsageQuery(since, until, by, user)
        return reporting._report(query, since, until, Days(Sums), store)

    def runs(**query):
        return [(row.user, str(row.period), row.runs) for row in report(**query).usage]

    with contextlib.closing(Store(where)) as store:
        hour = [1, 0, HOUR_MS, HOUR_MS // 2, 0, 3_600 * 2_048]
        days = range(MONDAY, MONDAY + 10)
        store.commit([LedgerRecord("ada", day, hour) for day in days])
        store.commit([LedgerRecord("bob", MONDAY + 1, hour)])
        needs = ([3, 1_024 * (day - MONDAY), 5, 900, 0, day] for day in days)
        store.commit([AppetiteRecord(n[-1], "ada", "fit", 1, 8_192, 0, n) for n in needs])

        ada, bob = report().usage
        assert ada == reporting.UsageRow("ada", date(2030, 1, 29), 8, 0, 8, 4, 0, 16)
        assert (bob.user, bob.runs) == ("bob", 1)
        assert runs(by="week", user="ada") == [("ada", "2030-01-29", 6), ("ada", "2030-02-04", 2)]
        assert runs(by="month", user="ada") == [("ada", "2030-01-29", 3), ("ada", "2030-02-01", 5)]
        assert len(runs(by="day")) == 9
        (one,) = report().suggestions
        assert (one.runs, one.cluster, one.memory.used) == (24, MONDAY + 8, 8)
        assert report(user="bob").suggestions == []
