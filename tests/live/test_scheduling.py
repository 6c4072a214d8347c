"""Explaining, editing, sharing and giving way, through the real commands."""

import contextlib
import json
import shlex
import signal

import psutil
import pytest

import qyard
from tests.live.rig import Lab, lines, pid_in, until

SETTINGS = """
[users."*"]
max_cpus = 20
[users.ann]
weight = 2
[groups.lab]
members = ["ann", "bob"]
[resources]
Matlab = 1
"""


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("site"))) as lab:
        with (lab.pool / "qm.toml").open("a") as file:
            file.write(SETTINGS)
        lab.qm.send_signal(signal.SIGHUP)
        lab.join("small", "--memory", "1G", "--attr", "Speed=1", cpus=1)
        picky = ("--attr", 'Requirements=TARGET.Project =!= "rival" && TARGET.RequestCpus <= 3')
        lab.join("big", "--memory", "8G", "--attr", "Speed=5", *picky, cpus=4)
        lab.tokens = {name: lab.token("--user", name) for name in ("ann", "bob")}
        until(lambda: [ad["State"] for ad in lab.nodes().values()] == ["idle"] * 2)
        yield lab


@pytest.fixture
def site(_site, tmp_path):
    """A small node and a big, picky one, with nothing live on them."""
    _site.cwd = tmp_path
    yield _site
    _site.qs("cancel", "--where", "true")
    _site.run("qm", "undrain", _site.pool, "small", "big")
    until(lambda: not any(ad["RunningJobs"] for ad in _site.nodes().values()))


def why(user, job, *words):
    return json.loads(user.qs("why", job, "--json", *words).out)[0]


def until_running(user, job, count=1):
    until(lambda: user.states(job).count("running") == count)


def test_why_counts_each_clause_and_its_change_makes_the_job_run(site):
    require = 'TARGET.Speed >= 9 && OpSys == "LINUX"'
    submitted = site.qs("submit", "--memory", "2G", "--require", require, "--", "true")
    job = submitted.out.strip()
    assert "could ever run" in submitted.err and "TARGET.Speed >= 5" in submitted.err
    told = why(site, job)
    passes = {row["clause"]: row["passes"] for row in told["clauses"]}
    expected = {"TARGET.Memory >= 2048": 1, "TARGET.Speed >= 9": 0, 'OpSys == "LINUX"': 2}
    assert passes.items() >= expected.items()
    assert (told["matching"], told["refused_by"]["job"], told["change"]["node"]) == (0, 2, "big")
    site.run(*shlex.split(site.qs("why", job).out.splitlines()[-1]))
    site.qs("wait", job)
    assert site.job(job)["LastRemoteHost"] == "big"


@pytest.mark.parametrize(
    ("options", "warning", "said"),
    [
        (
            ("--cpus", "2", "--attr", 'Project="rival"'),
            "policy",
            'node  TARGET.Project =!= "rival"',
        ),
        (("--cpus", "4"), "policy", "ask for 1 cpus instead of 4"),
        (("--memory", "64G"), "not enough memory", "ask for 8G memory instead of 64G"),
        (("--gpus", "0.5"), "not enough gpus", "ask for no GPUs"),
        (("--on", "bigg"), "Requirements", 'to TARGET.Name == "big"'),
        (("--require", "Sped > 1"), "Requirements", "did you mean Speed?"),
        (("--resource", "matlab=2"), "limited to 1", "it needs 2 matlab"),
        (("--cpus", "21"), "limited to 20", "it needs 21 CPUs"),
    ],
    ids=lambda value: value[-1] if isinstance(value, tuple) else "",
)
def test_a_job_that_can_never_start_is_warned_about_and_explained(site, options, warning, said):
    submitted = site.qs("submit", *options, "--", "true")
    assert warning in submitted.err
    assert said in site.qs("why", submitted.out.strip()).out


def test_a_warning_about_one_job_of_an_array_names_only_that_one(site):
    submitted = site.qs("submit", "--array", "1-3", "--require", "ProcId > 0", "--", "true")
    assert f"could ever run {submitted.out.strip()}.0," in submitted.err


def test_a_job_that_must_merely_wait_gets_no_warning_and_is_told_its_place(site, gate):
    ann, bob = (("--pool", site.tokens[name]) for name in ("ann", "bob"))
    first = site.sh(gate.wait, "--on", "small", "--array", "1-4", *ann)
    until_running(site, first)
    site.sh("true", "--on", "small", *bob)
    later = site.qs("submit", "--on", "small", *ann, "--", "true")
    told = why(site, later.out.strip(), *ann)
    assert (later.err, told["place"], told["users_ahead"]) == ("", 4, ["bob"])
    assert "1 busy" in told["reason"]
    assert "there is no job" in site.qs("why", first, *bob, status=1).err
    shares = json.loads(site.qs("shares", "--json", *bob).out)["users"]
    ann_row = next(row for row in shares if row["user"] == "ann")
    assert [ann_row[key] for key in ("weight", "group", "running", "waiting")] == [2, "lab", 1, 4]
    assert ann_row["usage_cpu_s"] > 0


def test_why_tells_of_failed_and_held_jobs(site):
    failed, held = site.sh("exit 3", "--on", "big"), site.sh("true", "--hold")
    array = site.sh("true", "--hold", "--array", "1-3")
    assert f"qs release {array} " in site.qs("why", array).out
    site.qs("wait", failed, status=1)
    said = site.qs("why", failed, held).out
    assert "exited with status 3, on big" in said and f"qs release {held}.0" in said


def test_a_licence_is_held_by_one_job_in_the_whole_pool(site, gate):
    job = site.sh(gate.wait, "--resource", "matlab=1", "--array", "1-3")
    until_running(site, job)
    assert "limited to 1 matlab, with 1 in use" in why(site, job)["reason"]
    assert site.qs("shares").out.split()[-3:] == ["matlab", "1", "1"]
    gate.open()
    site.qs("wait", job)


def test_an_edit_changes_some_jobs_of_an_array_and_refuses_nonsense(site):
    job = site.sh("true", "--array", "1-4", "--hold", "--time", "1h")
    edits = ("RequestMemory=2G", "jobprio=2+1", 'Tag="x"', "AllowedExecuteDuration=undefined")
    site.qs("edit", job, "--where", "ProcId % 2 == 1", *edits, "--cpus", "2")
    keys = ("RequestMemory", "RequestCpus", "JobPrio", "Tag", "AllowedExecuteDuration")
    found = [[ad.get(key) for key in keys] for ad in site.jobs(job)]
    assert found == [[None, 1, 0, None, 3600], [2048, 2, 3, "x", None]] * 2
    for bad, cause in {
        'Owner="bob"': "cannot be edited",
        "Boosted=true": "cannot be edited",
        "RequestCpus=0": "at least 1",
        "RequestCpus=lots": "whole number",
        "RequestGPUs=1.5": "cannot have 1.5 GPUs",
        "Requirements=(": "not a ClassAd expression",
        "JobPrio=1e30": "whole number",
        "2x=1": "cannot name an attribute",
        "JobPrio": "as one word",
        "Memory=4G": "did you mean RequestMemory?",
    }.items():
        assert cause in site.qs("edit", job, "Tag=1", bad, status=2).err
    assert [ad.get("Tag") for ad in site.jobs(job)] == [None, "x"] * 2
    site.qs("release", job)
    site.qs("wait", job)
    assert "nothing to edit" in site.qs("edit", job, "JobPrio=1", status=1).err


def test_suspend_stops_the_processes_and_resume_lets_them_finish(site, gate):
    job = site.sh(f"echo $$ > pid; {gate.wait}")
    process = psutil.Process(pid_in(site.cwd / "pid"))
    until_running(site, job)
    assert "nothing to resume" in site.qs("resume", job, status=1).err
    site.qs("suspend", job)
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    until(lambda: site.job(job)["JobStatus"] == 7)
    assert "qs resume" in site.qs("why", job).out and site.qs("status", job).out == "running\n"
    gate.open()
    site.qs("resume", job)
    site.qs("wait", job)
    assert site.job(job)["NumJobStarts"] == 1


def test_a_preemptible_job_is_warned_gives_way_and_runs_again(site, gate):
    script = f"trap 'echo warned >> log; exit 1' TERM; echo began >> log; {gate.wait} & wait"
    meek = site.sh(script, "--preemptible", "--on", "small")
    until(lambda: lines(site.cwd / "log"))
    site.qs("wait", site.sh("echo urgent >> log", "--on", "small"))
    gate.open()
    site.qs("wait", meek)
    assert lines(site.cwd / "log") == ["began", "warned", "urgent", "began"]


def test_only_an_admin_boosts_and_drains(site, gate, monkeypatch):
    site.run("qm", "drain", site.pool, "small")
    plain, urgent = (
        site.sh(f"echo {word} >> log", "--on", "small") for word in ("plain", "urgent")
    )
    site.run("qm", "boost", site.pool, urgent)
    assert site.nodes()["small"]["State"] == "drained"
    assert "1 drained" in why(site, plain)["reason"]
    assert "did you mean small" in site.run("qm", "drain", site.pool, "smal", status=1).err
    monkeypatch.setenv("QYARD_HOME", str(site.home))
    with qyard.connect(site.tokens["ann"]) as pool:
        own = pool.submit(["true"], hold=True)
        boost = {"action": "edit", "ids": [str(own.id)], "changes": {"boosted": True}}
        for route, request in (("act", boost), ("drain", {"names": ["big"]})):
            with pytest.raises(qyard.RefusedError, match="only the pool's admin"):
                pool._queue.connection.call(route, request)
        assert (own.edit({"JobPrio": 4}, memory="1G"), own.jobs()[0].ad["JobPrio"]) == (1, 4)
        assert own.why()[0]["state"] == "held"
    site.run("qm", "undrain", site.pool, "small")
    site.qs("wait", plain, urgent)
    assert lines(site.cwd / "log") == ["urgent", "plain"]


def test_draining_now_moves_a_running_job(site, gate):
    job = site.sh(gate.wait, "--rank", "-TARGET.Speed")
    until(lambda: site.job(job).get("RemoteHost") == "small")
    site.run("qm", "drain", site.pool, "small", "--now")
    until(lambda: site.job(job).get("RemoteHost") == "big")


def test_a_costly_expression_is_refused_or_named_and_others_go_on(site):
    chain = [f'--attr=A{n}=eval("A{n - 1}") + eval("A{n - 1}") + random(2)' for n in range(1, 40)]
    costly = site.qs("submit", *chain, "--attr=A0=1", "--require", "A39 > 0", "--", "true")
    assert "too slow" in costly.err
    assert "limit" in site.qs("jobs", "--where", "A39 > 0", status=2).err
    wide = [f'--attr=B{n}="{"x" * 100_000}"' for n in range(2)]
    assert "the limit is" in site.qs("submit", *wide, "--", "true", status=2).err
    site.qs("wait", site.sh("true"))


def test_a_node_on_which_every_job_fails_is_set_aside(site):
    script = 'test "$QYARD_NODE" != big && sleep 0.1'
    job = site.sh(script, "--array", "1-20")
    site.qs("wait", job)
    assert {ad["LastRemoteHost"] for ad in site.jobs(job)} == {"small"}
    assert "in a row" in site.nodes()["big"]["StateReason"]


def test_jobs_that_fail_everywhere_run_once_and_condemn_no_node(site):
    job = site.sh("exit 1", "--array", "1-40")
    site.qs("wait", job, status=1)
    assert {ad["NumJobStarts"] for ad in site.jobs(job)} == {1}
    assert [ad["State"] for ad in site.nodes().values()] == ["idle"] * 2
