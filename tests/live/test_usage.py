import contextlib
import csv
import json
import re

import pytest

from qyard.manager.store import Store
from qyard.model.records import AppetiteRecord, LedgerRecord
from tests.live.rig import Lab, User, until


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("usage"))) as lab:
        lab.join("node", "--memory", "8G", cpus=4)
        yield lab


@pytest.fixture
def member(pool, tmp_path):
    with contextlib.ExitStack() as stack:

        def make(name):
            user = User(tmp_path / name, QYARD_POOL=str(pool.token("--user", name)))
            return stack.enter_context(contextlib.closing(user))

        yield make


def report(user, *words):
    return json.loads(user.qs("usage", "--json", *words).out)


def test_users_see_their_own_with_a_request_that_works_and_the_admin_sees_all(pool, member):
    ada, bob = member("ada"), member("bob")
    greedy = ("--cpus", "4", "--memory", "4G", "--time", "1d", "--name", "=fit\x1b[2J")
    jobs = ada.sh("sleep 0.1; exit {}", "--array", "0-1", "--retries", "1", *greedy)
    ada.qs("wait", jobs, status=1)
    bob.sh("true", "--wait")

    (row,) = report(ada)["usage"]
    assert (row["user"], row["runs"], row["failed"]) == ("ada", 3, 2)
    wall_s = sum(ad["CumulativeRemoteWallClockTime"] for ad in ada.jobs(jobs))
    assert row["cpu_hours"] == pytest.approx(4 * wall_s / 3_600, abs=2e-6)
    assert row["memory_gib_hours"] == pytest.approx(row["cpu_hours"], abs=2e-6)
    shown = ada.qs("usage").out
    assert "=fit\\x1b[2J (1 run" in shown and "\x1b" not in shown
    better = re.search("try: (.*)", shown)[1]
    assert better == "--cpus 1 --memory 128M --time 0:10:00"
    ada.sh("true", *better.split(), "--wait")

    assert [row["user"] for row in report(bob)["usage"]] == ["bob"]
    assert report(bob)["suggestions"] == []
    assert "only the pool's admin" in bob.qs("usage", "--user", "ada", status=1).err
    rows = csv.DictReader(pool.qs("usage", "--csv").out.splitlines())
    assert {"ada": "4", "bob": "1"}.items() <= {row["user"]: row["runs"] for row in rows}.items()
    assert "nothing ran" in pool.qs("usage", "--since", "2001-01-01", "--until", "20d").err
    for never in ("2030-02-30", "999999w"):
        assert "neither a date" in pool.qs("usage", "--since", never, status=2).err
    assert "end before" in pool.qs("usage", "--since", "today", "--until", "3d", status=2).err


def test_it_counts_running_jobs_and_outlasts_a_crash_and_the_history(pool, member, gate):
    cy = member("cy")
    job = cy.sh(gate.wait, "--memory", "4G")
    until(lambda: [row for row in report(cy)["usage"] if row["cpu_hours"] and not row["runs"]])
    gate.open()
    cy.qs("wait", job)
    before = report(cy)
    assert before["usage"][0]["runs"] == 1 and before["suggestions"]

    pool.qm.kill()
    pool.qm.wait()
    with contextlib.closing(Store(str(pool.pool / "store.sqlite"))) as store:
        appetite = AppetiteRecord(11_000, "cy", "old", 1, 4_096, 0, [1] * 4 + [0, 1])
        store.commit([LedgerRecord("cy", 11_000, [7] * 6), appetite])
    pool.serve()
    assert report(cy)["usage"][0]["cpu_hours"] == before["usage"][0]["cpu_hours"]
    pool.reload('[retention]\nhistory = "1s"\n')
    until(lambda: "no longer kept" in cy.qs("jobs", job, status=None).err)
    ever = ("--since", "2000-01-01")
    until(lambda: "old" not in [one["name"] for one in report(cy, *ever)["suggestions"]])
    assert report(cy, *ever)["usage"][0]["runs"] == 8
