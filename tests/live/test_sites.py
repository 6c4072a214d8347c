"""Pools that are sites of other pools."""

import contextlib
import json
import os
import signal

import pytest

from tests.live.campus import Campus
from tests.live.network import Network, need_namespaces
from tests.live.nodes import join
from tests.live.rig import Lab, is_alive, kill_and_wait, lines, pid_in, until
from tests.live.sites import EVERYONE, Grid, cut, link, mend, set_terms

AT_EAST, AT_WEST = (("--sandbox", "--require", f'Site == "{name}"') for name in ("east", "west"))


@pytest.fixture(scope="module")
def _shared_grid(tmp_path_factory):
    """East has two unlike nodes. West is behind a firewall, and has the site `deep` below it."""
    need_namespaces()
    root = tmp_path_factory.mktemp("grid")
    with contextlib.closing(Network()) as network, contextlib.closing(Grid(root, network)) as grid:
        grid.east = east = grid.pool("east")
        join(east, "wide", "[attrs]\nSpeed = 1\n", "--memory", "1G", cpus=3)
        join(east, "tall", "[attrs]\nSpeed = 5\n", "--memory", "8G", cpus=1)
        link(east, grid.top)
        grid.west = west = grid.pool("west")
        from_top = f"ip saddr {grid.top.host.address}"
        west.host.drop(f"{from_top} meta l4proto udp", f"{from_top} tcp flags == syn")
        grid.top.host.drop(f"ip saddr {west.host.address} meta l4proto udp")
        join(west, "plain", "[attrs]\nSpeed = 3\n", "--memory", "1G", cpus=1)
        link(west, grid.top)
        grid.deep = deep = grid.pool("deep")
        join(deep, "deep1", "", "--memory", "1G", cpus=1)
        link(deep, west)
        until(lambda: [ad["Cpus"] for ad in grid.top.nodes().values()] == [4, 2])
        yield grid


@pytest.fixture
def grid(_shared_grid, tmp_path):
    _shared_grid.top.cwd = tmp_path
    yield _shared_grid
    for pool in (_shared_grid.top, _shared_grid.east):
        pool.qs("cancel", "--where", "true")
    until(lambda: not any(ad["RunningJobs"] for ad in _shared_grid.top.nodes().values()))


@pytest.fixture
def make_grid(tmp_path, network):
    with contextlib.ExitStack() as stack:
        yield lambda **kw: stack.enter_context(contextlib.closing(Grid(tmp_path, network, **kw)))


def why(pool, job):
    (told,) = json.loads(pool.qs("why", "--json", job).out)
    return "\n".join([told["reason"], *told["notes"]])


def output(pool, job):
    pool.qs("wait", job)
    return pool.qs("logs", job).out.strip()


def test_a_job_keeps_its_numbers_and_files_through_three_levels(grid, tmp_path):
    top = grid.top
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "data").write_text("carried\n")
    script = "cat in/data > out.{}; echo $QYARD_JOB_ID $QYARD_ITEM $QYARD_NODE; seq 20000 >&2"
    where = ("--require", 'Site == "deep" && member("west", Sites)')
    job = top.sh(script, *where, "--array", "7-8", "--input", "in", "--output", "out.{}")
    top.qs("wait", job)
    assert top.qs("logs", f"{job}.1").out == f"{job}.1 8 deep1\n"
    assert top.qs("logs", f"{job}.0", "--stderr").out.split() == [*map(str, range(1, 20_001))]
    assert [(tmp_path / f"out.{n}").read_text() for n in (7, 8)] == ["carried\n"] * 2
    until(lambda: not os.listdir(grid.deep.pool / "output") + os.listdir(grid.west.pool / "output"))
    assert "a site of 2 nodes" in top.qs("nodes").out
    assert {ad["OpSys"] for ad in top.nodes().values()} == {"LINUX"}


def test_requirements_and_rank_are_judged_against_the_real_nodes(grid):
    top, name = grid.top, "echo $QYARD_NODE"
    assert output(top, top.sh(name, "--sandbox", "--memory", "4G")) == "tall"
    assert output(top, top.sh(name, "--sandbox", "--cpus", "3")) == "wide"
    # The sites together have all of this, and so has east, but no node has.
    job = top.sh(name, "--sandbox", "--cpus", "3", "--memory", "4G")
    until(lambda: "not at east: none of its nodes would do: not enough" in why(top, job))
    assert top.job(job)["JobState"] == "idle"
    each = top.sh(name, "--sandbox", "--array", "0-1", "--require", "Speed == 3 + 2 * MY.ProcId")
    assert [output(top, f"{each}.{n}") for n in (0, 1)] == ["plain", "tall"]


def test_what_does_not_travel_says_so(grid, gate):
    top = grid.top
    submitted = top.qs("submit", "--", "true")
    assert "file system" in submitted.err
    assert "needs the submit host's file system" in why(top, submitted.out.strip())
    assert "parallel jobs do not" in why(top, top.submit("--sandbox", "--nodes", "2", "--", "true"))
    waiting = top.start("qs", "run", "--sandbox", "--", "true")
    assert b"foreground jobs do not travel" in waiting.stderr.readline()
    job = top.sh(gate.wait, *AT_EAST)
    until(lambda: top.states(job) == ["running"])
    assert "is at a site" in top.qs("exec", job, "--", "true", status=None).err


def test_control_output_and_why_pass_through_two_links(grid, gate, tmp_path):
    top, pid = grid.top, tmp_path / "pid"
    script = f"echo $$ >> {pid}; echo early; {gate.wait}; echo late"
    job = top.sh(script, "--sandbox", "--require", 'Site == "deep"')
    first = pid_in(pid)
    until(lambda: top.qs("logs", job, status=None).out == "early\n")
    until(lambda: why(top, job).endswith("running on deep. At deep: it is running on deep1"))
    until(lambda: "RemoteUserCpu" in top.job(job))
    top.qs("suspend", job)
    until(lambda: top.states(job) == ["suspended"])
    top.qs("resume", job)
    until(lambda: top.states(job) == ["running"])
    top.qs("hold", job)
    until(lambda: not is_alive(first))
    top.qs("release", job)
    until(lambda: len(lines(pid)) == 2 and top.states(job) == ["running"])
    follower = top.start("qs", "logs", "-f", job)
    assert follower.stdout.readline() == b"early\n"
    gate.open()
    assert follower.stdout.read() == b"late\n"
    assert top.job(job)["NumJobStarts"] == 2


def test_retries_and_checkpoints_are_decided_once(grid, tmp_path):
    top, trace = grid.top, tmp_path / "trace"
    job = top.sh(f"echo run >> {trace}; exit 3", *AT_WEST, "--retries", "2")
    top.qs("wait", job, status=None)
    assert (len(lines(trace)), top.job(job)["ExitCode"]) == (3, 3)
    script = "echo x >> state; test $(wc -l < state) = 3 || exit 85; echo whole"
    assert output(top, top.sh(script, *AT_EAST, "--checkpoint-exit-code", "85")) == "whole"


def test_a_file_crosses_the_link_once(grid, tmp_path):
    top, size = grid.top, 4 << 20
    (tmp_path / "big").write_bytes(os.urandom(size))
    before = grid.east.host.received()
    job = top.sh("wc -c < big", *AT_EAST, "--array", "1-8", "--input", "big")
    assert output(top, f"{job}.7") == str(size)
    top.qs("wait", job)
    assert size < grid.east.host.received() - before < 2 * size


def test_policy_mapping_and_limits(grid, gate, tmp_path):
    top, east, trace = grid.top, grid.east, tmp_path / "trace"
    try:
        set_terms(east, 'users = { "somebody-else" = "guest", "r*" = "*" }\n')
        script = f"echo $QYARD_ITEM >> {trace}; {gate.wait}"
        job = top.sh(script, *AT_EAST, "--array", "1-4", "--attr", 'Project="x"')
        until(lambda: "not at east: it maps root to no account" in why(top, job))
        set_terms(east, EVERYONE + "policy = 'Project == \"y\"'\nmax_running_per_user = 2\n")
        until(lambda: "not at east: its policy is Project" in why(top, job))
        assert not lines(trace)
        top.qs("edit", job, 'Project="y"')
        until(lambda: top.states(job).count("running") == 2)
        guests = east.jobs()
        assert {(ad["Owner"], ad["UpstreamOwner"]) for ad in guests} == {("guest", "root")}
        assert {ad["UpstreamJob"] for ad in guests} == {f"{job}.0", f"{job}.1"}
        refused = east.qs("edit", guests[0]["ClusterId"], "JobPrio=5", status=None)
        assert "is a guest" in refused.err
        gate.open()
        top.qs("wait", job)
    finally:
        set_terms(east)


def test_a_site_without_room_for_the_inputs_fails_no_job(grid, tmp_path):
    top, east = grid.top, grid.east
    (tmp_path / "large").write_bytes(os.urandom(3 << 20))
    try:
        set_terms(east, f'{EVERYONE}[users.guest]\nquota = "2M"\n')
        job = top.sh("wc -c < large", *AT_EAST, "--input", "large")
        until(lambda: "not at east: it has no room for the inputs" in why(top, job))
        # The second has room only once the input of the first has gone, though that has failed.
        for name, status in (("first", 1), ("second", 0)):
            (tmp_path / name).write_bytes(os.urandom(1_500_000))
            top.qs("wait", top.sh(f"exit {status}", *AT_EAST, "--input", name), status=status)
    finally:
        set_terms(east)
    assert output(top, job) == str(3 << 20)


def test_a_job_that_does_not_start_goes_back_and_runs_elsewhere(make_grid, gate):
    grid = make_grid()
    top, east = grid.top, grid.site("east", cpus=(1,))
    own = east.sh(gate.wait)
    until(lambda: east.states(own) == ["running"] and top.nodes()["east"]["FreeCpus"] == 0)
    job = top.sh("echo $QYARD_NODE", "--sandbox", "--array", "1-20")
    until(lambda: "At east: 1 node matches: 1 busy" in why(top, f"{job}.0"))
    assert len(east.jobs()) <= 2
    top.join("home", cpus=1)
    top.qs("wait", job)
    assert output(top, f"{job}.0") == "home"
    assert {ad["NumJobStarts"] for ad in top.jobs(job)} == {1}


def test_a_short_cut_and_kills_of_either_manager_repeat_nothing(make_grid, gate, tmp_path):
    grid, trace = make_grid(), tmp_path / "trace"
    top, east = grid.top, grid.site("east", cpus=(3,))
    script = f"echo {{}} >> {trace}; {gate.wait}; echo {{}} > out.{{}}"
    job = top.sh(script, "--array", "1-60", "--output", "out.{}")
    until(lambda: top.states(job).count("running") == 3)
    cut(east)
    gate.open()
    assert output(east, east.sh("echo own")) == "own"
    until(lambda: not east.jobs())
    kill_and_wait(east.qm.pid)
    east.serve()
    assert "done" not in top.states(job)
    mend(east)
    for count, pool in ((10, east), (25, top), (40, east)):
        until(lambda count=count: len(lines(trace)) >= count)
        kill_and_wait(pool.qm.pid)
        pool.serve()
    top.qs("wait", job)
    assert sorted(map(int, lines(trace))) == [*range(1, 61)]
    assert all((top.cwd / f"out.{n}").read_text() == f"{n}\n" for n in range(1, 61))


def test_a_long_cut_requeues_after_the_site_has_stopped_its_copy(make_grid, gate, tmp_path):
    grid, pid = make_grid(site_lease="4s"), tmp_path / "pid"
    top, east = grid.top, grid.site("east")
    own = east.sh(gate.wait)
    until(lambda: east.states(own) == ["running"])
    job = top.sh(f"echo $$ >> {pid}; {gate.wait}; echo $QYARD_NODE", "--sandbox")
    until(lambda: lines(pid) and top.states(job) == ["running"])
    cut(east)
    kill_and_wait(east.qm.pid)  # The next must know of the lease without hearing of it.
    east.serve()
    until(lambda: not any(is_alive(int(one)) for one in lines(pid)))
    top.join("home")
    until(lambda: top.job(job).get("RemoteHost") == "home")
    mend(east)
    gate.open()
    assert output(top, job) == "home"
    east.qs("wait", own)
    assert east.job(own)["NumJobStarts"] == 1


def test_a_node_stops_a_guest_in_time_while_its_site_is_down(make_grid, gate, tmp_path):
    grid, pid = make_grid(site_lease="4s"), tmp_path / "pid"
    top, east = grid.top, grid.site("east")
    own = east.sh(gate.wait)
    until(lambda: east.states(own) == ["running"])
    top.sh(f"echo $$ >> {pid}; {gate.wait}", "--sandbox")
    pid_in(pid)
    kill_and_wait(east.qm.pid)
    until(lambda: not any(is_alive(int(one)) for one in lines(pid)))
    east.serve()
    gate.open()
    east.qs("wait", own)
    assert east.job(own)["NumJobStarts"] == 1


def test_a_new_upstream_is_never_shown_the_guests_of_the_old(make_grid, gate, tmp_path):
    grid, pid = make_grid(), tmp_path / "pid"
    east, other = grid.site("east"), grid.pool("other")
    grid.top.sh(f"echo $$ >> {pid}; {gate.wait}", "--sandbox")
    old = pid_in(pid)
    east.site_token.write_text(other.token("--site", "east").read_text())
    east.qm.send_signal(signal.SIGHUP)
    until(lambda: "still has guests of another upstream" in east.log("qm"))
    job = other.sh("echo new", "--sandbox")  # Its serial is that of the old one.
    kill_and_wait(east.qm.pid)
    east.serve()
    assert output(other, job) == "new"
    until(lambda: not is_alive(old))


def test_a_loop_is_harmless_and_drain_and_revocation_apply(make_grid, gate, tmp_path):
    grid, pid = make_grid(), tmp_path / "pid"
    top, east = grid.top, grid.site("east")
    link(top, east)
    hopeless = top.sh("true", "--sandbox", "--require", "NoSuchThing")
    until(lambda: "not at east" in why(top, hopeless))
    job = top.sh(f"echo $$ >> {pid}; {gate.wait}", "--sandbox")
    first = pid_in(pid)
    until(lambda: (top.nodes()["east"]["Cpus"], east.nodes()["top"]["Cpus"]) == (2, 0))

    top.run("qm", "drain", top.pool, "east", "--now")
    until(lambda: top.nodes()["east"]["State"] == "drained" and not is_alive(first))
    until(lambda: top.states(job) == ["idle"])
    top.run("qm", "undrain", top.pool, "east")
    second = int(until(lambda: lines(pid)[1:])[0])
    top.run("qm", "token", top.pool, "revoke", "east")
    until(lambda: not is_alive(second))
    assert "its token was revoked" in east.log("qm")
    assert "--lost" in top.run("qm", "forget", top.pool, "east", status=None).err
    top.run("qm", "forget", top.pool, "east", "--lost")
    assert top.states(job) == ["idle"]


def test_guests_run_as_the_account_that_they_are_mapped_to(accounts, tmp_path):
    with contextlib.closing(Lab(tmp_path)) as top, contextlib.closing(Campus(accounts)) as site:
        site.share("node")
        site.site_token = site.root / "upstream.token"
        site.site_token.write_text(top.token("--site", "campus").read_text())
        site.site_token.chmod(0o644)
        set_terms(site, 'users = { root = "bob" }\n')
        assert output(top, top.sh("id -un", "--sandbox")) == "bob"
        shares = json.loads(site.qs("shares", "--json").out)["users"]
        assert [one["user"] for one in shares if one["usage_cpu_s"]] == ["bob"]


def test_bad_settings_are_refused(lab):
    lab.token("--site", "self").rename(lab.pool / "own.token")
    lab.node_token.rename(lab.pool / "node.token")
    good = (lab.pool / "qm.toml").read_text()
    for settings, complaint in (
        ('users = { ada = "root" }', "never run as root"),
        ('policy = "RequestCpus <"', "not a ClassAd expression"),
        ("max_cpus = -1", "must be from 0"),
        ('token = "own.token"', "cannot be its own upstream"),
        ('token = "node.token"', "not a site token"),
    ):
        (lab.pool / "qm.toml").write_text(f"{good}[upstream]\n{settings}\n")
        lab.qm.send_signal(signal.SIGHUP)
        until(lambda complaint=complaint: complaint in lab.log("qm"))
    assert "reloaded" not in lab.log("qm")
