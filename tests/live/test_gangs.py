"""Parallel jobs on real nodes: placing them, and ending them as one."""

import contextlib
import json
import sys

import pytest

import qyard
from tests.live.rig import Lab, is_alive, kill_and_wait, lines, until

FABRICS = {"a": "red", "b": "blue", "c": "blue"}


def join(lab, name):
    lab.join(name, "--attr", f'Fabric="{FABRICS[name]}"')


def until_idle(lab):
    until(lambda: [ad["State"] for ad in lab.nodes().values()] == ["idle"] * len(FABRICS))


@pytest.fixture(scope="module")
def _trio(tmp_path_factory):
    with contextlib.closing(
        Lab(tmp_path_factory.mktemp("trio"), **{"spool.keep_outputs": 0})
    ) as lab:
        for name in FABRICS:
            join(lab, name)
        until_idle(lab)
        yield lab


@pytest.fixture
def trio(_trio, tmp_path):
    """Three nodes of two CPUs, with nothing live on them."""
    _trio.cwd = tmp_path
    yield _trio
    _trio.qs("cancel", "--where", "true")
    until_idle(_trio)


def hosts_of(lab, *options):
    lab.qs("wait", job := lab.submit(*options, "--", "true"))
    return sorted(lab.job(job)["LastRemoteHosts"].split(","))


def test_members_are_spread_packed_or_kept_on_one_fabric(trio):
    assert hosts_of(trio, "--nodes", "3") == ["a", "b", "c"]
    assert len(set(hosts_of(trio, "--nodes", "2", "--pack"))) == 1
    assert hosts_of(trio, "--nodes", "4", "--pack", "--same", "Fabric,CpuModel") == [*"bbcc"]


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ("-n 2", (1, 2, 20)),
        ("-n 3", (2, 2, 20)),
        ("-n 3 -c 2", (3, 2, 20)),
        ("-N 2-3 -n 5", (3, 2, 20)),
        ("-N 1 -n 3", (1, 3, 30)),
        ("-n 5 -x a", (1, 5, 50)),
        ("-n 7", (1, 7, 70)),
    ],
)
def test_a_scripts_tasks_get_the_fewest_nodes_that_could_hold_them(trio, asked, given):
    (trio.cwd / "job.sh").write_text(f"#!/bin/sh\n#SBATCH -H --mem-per-cpu=10M {asked}\n")
    ad = trio.job(trio.submit("job.sh"))
    assert (ad.get("MinHosts", 1), ad["RequestCpus"], ad["RequestMemory"]) == given


def test_a_listing_counts_its_nodes_and_an_edit_cannot_change_them(trio):
    trio.qs("wait", job := trio.submit("--nodes", "3", "--rank", 'Name == "b"', "--", "true"))
    assert " b+2 " in trio.qs("jobs", job).out
    assert "cannot be edited" in trio.qs("edit", job, "MinHosts=2", status=2).err


def test_python_asks_for_the_same(trio):
    with qyard.connect(str(trio.pool)) as pool:
        batch = pool.submit(["true"], nodes=2, same="Fabric", array=range(2), cwd=trio.cwd)
        assert batch.wait(60)
        assert {job.ad["LastRemoteHosts"] for job in batch.jobs()} <= {"b,c", "c,b"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--nodes", "0"], "must be at least 1"),
        (["--nodes", "1025"], "the limit is 1,024"),
        (["--pack"], "add --nodes N"),
        (["--nodes", "2", "--same", "a b"], "cannot name an attribute"),
    ],
)
def test_a_request_that_cannot_be_right_is_refused(trio, options, cause):
    assert cause in trio.qs("submit", *options, "--", "true", status=2).err


@pytest.mark.parametrize(
    ("options", "cause", "advice"),
    [
        (["--nodes", "4"], "it needs 4 nodes, and only 3 nodes match", "with --pack it would fit"),
        (["--nodes", "7", "--pack"], "7 members, and 3 nodes match, with room for 6", ""),
        (["--nodes", "3", "--same", "Fabric"], "of which 2 are alike", "without --same it would"),
        (["--nodes", "2", "--same", "Rack"], "with the same Rack", "Rack is not defined on"),
    ],
)
def test_it_is_told_why_the_pool_could_never_hold_it(trio, options, cause, advice):
    submitted = trio.qs("submit", *options, "--", "true")
    for told in (submitted.err, trio.qs("why", submitted.out.strip()).out):
        assert cause in told
        assert advice in told


def test_two_that_compete_wait_with_reasons_and_then_both_run(trio, gate):
    def why(job):
        (told,) = json.loads(trio.qs("why", job, "--json").out)
        return "\n".join((told["reason"], *told["notes"]))

    blocker = trio.sh(gate.wait, "--on", "a")
    until(lambda: trio.states(blocker) == ["running"])
    script = "echo begin >> order; echo end >> order"
    first = trio.sh(script, "--nodes", "3", "--cpus", "2")
    second = trio.sh(script, "--nodes", "3", "--exclusive")
    until(lambda: "it waits for jobs to end on a" in why(first))
    until(lambda: "it needs 3 nodes; 3 nodes match: 3 being kept for it" in why(first))
    until(lambda: "being gathered for another parallel job" in why(second))
    assert sum(ad["RunningJobs"] for ad in trio.nodes().values()) == 1
    gate.open()
    trio.qs("wait", first, second)
    assert lines(trio.cwd / "order") == ["begin", "end"] * 2


def test_it_runs_on_through_a_restart_of_the_manager(trio, gate):
    job = trio.sh(f"echo ran >> runs; {gate.wait}; echo done", "--nodes", "3")
    until(lambda: lines(trio.cwd / "runs") and trio.states(job) == ["running"])
    hosts = trio.job(job)["AllRemoteHosts"]
    kill_and_wait(trio.qm.pid)
    trio.serve()
    assert (trio.job(job)["AllRemoteHosts"], trio.job(job)["CurrentHosts"]) == (hosts, 3)
    gate.open()
    trio.qs("wait", job)
    assert (lines(trio.cwd / "runs"), trio.qs("logs", job).out) == (["ran"], "done\n")


@pytest.mark.parametrize("rerun", [True, False])
def test_losing_one_node_ends_the_whole_attempt(trio, gate, rerun):
    job = trio.sh(f"echo $$ >> pids; {gate.wait}", "--nodes", "3", *["--no-rerun"] * (not rerun))
    until(lambda: lines(trio.cwd / "pids") and trio.states(job) == ["running"])
    lost = trio.job(job)["AllRemoteHosts"].split(",")[2]
    kill_and_wait(trio.qe(lost))
    trio.qds[lost].wait(60)
    until(lambda: not is_alive(int(lines(trio.cwd / "pids")[0])))
    assert trio.states(job) == ["running"]  # For all that is known, one member still does.
    gate.open()
    join(trio, lost)
    trio.qs("wait", job, status=int(not rerun))
    ad = trio.job(job)
    assert len(lines(trio.cwd / "pids")) == ad["NumJobStarts"] == 1 + rerun
    assert rerun or (ad["FailureCause"], f"on {lost}" in ad["FailureMessage"]) == ("lost", True)


def test_every_members_output_comes_back_and_then_leaves_the_pool(trio):
    script = trio.cwd / "member.sh"
    script.write_text(
        '#!/bin/sh\necho "out $1"; echo "err $1" >&2; echo "$1" > "made.$1"; : > same\n'
    )
    script.chmod(0o755)
    (trio.cwd / "job.sub").write_text(
        "universe = parallel\nmachine_count = 3\nexecutable = member.sh\narguments = $(Node)\n"
        "error = err.$(Node)\nshould_transfer_files = yes\n"
        '+ParallelShutdownPolicy = "WAIT_FOR_ALL"\nqueue\n'
    )
    trio.qs("wait", job := trio.submit("--stdout", "/dev/stdout", "job.sub"))
    assert trio.qs("logs", job).out == "out 0\nout 1\nout 2\n"
    for rank in "012":
        assert lines(trio.cwd / f"err.{rank}") == [f"err {rank}"]
        assert lines(trio.cwd / f"made.{rank}") == [rank]
    assert [path.name for path in trio.cwd.glob("same*")] == ["same"]
    until(lambda: not list(trio.pool.glob("spool/*/parcels/*")))


def test_a_member_that_runs_out_of_memory_fails_the_job_by_name(trio, gate):
    hog = f"exec {sys.executable} -c 'import signal; held = b\"x\" * (400 << 20); signal.pause()'"
    (script := trio.cwd / "member.sh").write_text(
        f'#!/bin/sh\n[ "$1" = 1 ] && {hog}\n{gate.wait}\n'
    )
    script.chmod(0o755)
    (trio.cwd / "job.sub").write_text(
        "universe = parallel\nmachine_count = 2\nexecutable = member.sh\narguments = $(Node)\n"
        "request_memory = 100\nqueue\n"
    )
    trio.qs("wait", job := trio.submit("job.sub"), status=1)
    ad = trio.job(job)
    assert ad["FailureCause"] == "memory"
    assert ad["FailureMessage"].startswith(f"member 1, on {ad['LastRemoteHosts'][-1]}: ")
