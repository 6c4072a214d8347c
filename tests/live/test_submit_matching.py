"""The submit commands that decide where a job runs and what it takes there, on real nodes."""

import contextlib
import getpass
import json
import socket
import sys

import pytest

from tests.live.nodes import join
from tests.live.nvidia_smi import UUIDS, NvidiaSmi
from tests.live.rig import Lab, hog, kill_and_wait, lines, until

ME = getpass.getuser()
LARGE, SMALL = UUIDS  # Of capability 9.0 with 80 GiB, and 8.0 with 40 GiB.


@pytest.fixture(scope="module")
def _pool(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("matching"))) as lab:
        env = NvidiaSmi(lab.root / "smi").environment(lab)
        attrs = """[attrs]\nMachine = '"far"'\nSite = '"b 2 \\"east\\""'\nKind = '"db"'\n"""
        join(lab, "big", attrs, "--memory", "4000M", cpus=6, env=env)
        join(lab, "small", "gpus = 0\nlocal_jobs = 2", "--memory", "1000M", cpus=2)
        yield lab


@pytest.fixture
def pool(_pool, tmp_path):
    """big has GPUs and says that it is another machine. small is on the submit host."""
    _pool.cwd = tmp_path
    yield _pool
    _pool.qs("cancel", "--where", "true")
    _pool.reload()
    until(lambda: not any(ad["RunningJobs"] for ad in _pool.nodes().values()))


def submit(user, script, commands, queue="queue", status=0):
    """Of a job that runs the script. `cluster` is what was printed."""
    name = f"job{len(list(user.cwd.glob('job*.sub')))}"
    (user.cwd / f"{name}.sh").write_text(f"#!/bin/sh\n{script}\n")
    (user.cwd / f"{name}.sh").chmod(0o755)
    (user.cwd / f"{name}.sub").write_text(f"executable = {name}.sh\n{commands}\n{queue}\n")
    done = user.qs("submit", f"{name}.sub", status=status)
    done.cluster = done.out.strip()
    return done


def output(user, script, commands):
    user.qs("wait", cluster := submit(user, script, commands).cluster)
    return user.qs("logs", cluster).out.strip()


def on(node):
    return f'requirements = TARGET.Name == "{node}"\n'


def test_requests_read_the_jobs_own_attributes(pool):
    commands = """MY.DaskWorkerCores = 3
        MY.DaskWorkerMemory = 2000000000
        MY.JobId = "$(ClusterId).$(ProcId)"
        RequestCpus = MY.DaskWorkerCores
        RequestMemory = floor(MY.DaskWorkerMemory / 1048576)"""
    assert output(pool, "echo $QYARD_NODE $QYARD_CPUS", commands) == "big 3"
    assert pool.job("last")["RequestMemory"] == 1907
    each = "+Cores = $(Item)\nrequest_cpus = Cores + ProcId"
    cluster = submit(pool, "echo $QYARD_CPUS > cpus.$QYARD_PROC_ID", each, "queue in 4 1 3").cluster
    pool.qs("wait", cluster)
    assert [lines(pool.cwd / f"cpus.{proc}") for proc in range(3)] == [["4"], ["2"], ["5"]]


def test_requests_read_the_node(pool, gate):
    commands = "request_cpus = TARGET.Cpus\nrequest_memory = max({600, TARGET.Memory / 2})"
    cluster = submit(pool, gate.wait, commands, "queue 3").cluster
    until(lambda: pool.states(cluster) == ["running", "running", "idle"])
    given = {
        ad["RemoteHost"]: (ad["CpusProvisioned"], ad["MemoryProvisioned"])
        for ad in pool.jobs(cluster)[:2]
    }
    assert given == {"big": (6, 2000), "small": (2, 600)}
    assert "2 nodes match: 2 busy" in pool.qs("why", f"{cluster}.2").out

    greedy = submit(pool, "true", "request_memory = TARGET.Memory + 1")
    assert "not enough memory" in greedy.err
    assert "TARGET.Memory >= TARGET.Memory + 1" in pool.qs("why", greedy.cluster).out
    assert "RequestCpus is undefined" in submit(pool, "true", "request_cpus = TARGET.Cpu").err
    gate.open()
    pool.qs("edit", greedy.cluster, "RequestMemory=100")
    pool.qs("wait", cluster, greedy.cluster)


def test_requests_are_worked_out_anew_for_each_attempt_even_after_a_restart(pool, gate):
    script = f"echo $QYARD_CPUS $QYARD_NODE >> tries; {gate.wait}; [ $QYARD_CPUS = 3 ]"
    commands = "request_cpus = NumJobStarts + 1\nmax_retries = 5\nrank = -TARGET.Cpus"
    cluster = submit(pool, script, commands).cluster
    until(lambda: lines(pool.cwd / "tries"))
    kill_and_wait(pool.qm.pid)
    pool.serve()
    gate.open()
    pool.qs("wait", cluster)
    assert [line[0] for line in lines(pool.cwd / "tries")] == ["1", "2", "3"]
    assert pool.job(cluster)["LastRemoteHost"] == "big"
    until(lambda: len(pool.nodes()) == 2)


def test_a_job_that_ran_out_of_memory_asks_for_more_than_it_used(pool):
    script = f'exec {sys.executable} -c "{hog(70, fits_at_start=2)}"'
    request = "ifThenElse(MemoryUsage =!= undefined, MemoryUsage * 3, 40)"
    pool.qs("wait", submit(pool, script, f"request_memory = {request}\nmax_retries = 1").cluster)
    assert pool.job("last")["NumJobStarts"] == 2


@pytest.mark.parametrize(
    ("wish", "gpu"),
    [
        ("gpus_minimum_capability = 8.5", LARGE),
        ("gpus_maximum_capability = 8.5\ngpus_minimum_runtime = 12.4", SMALL),
        ("gpus_minimum_memory = 41G", LARGE),
        ("require_gpus = GlobalMemoryMB < 50000 && DriverVersion >= 11.3", SMALL),
    ],
)
def test_a_job_gets_the_gpu_that_it_requires(pool, wish, gpu):
    commands = f"request_gpus = 1\n{wish}\narguments = $$(AssignedGPUs)"
    assert output(pool, "echo $CUDA_VISIBLE_DEVICES $1", commands) == f"{gpu} {gpu}"


def test_a_job_waits_for_a_suitable_gpu_and_leaves_the_other_free(pool, gate):
    commands = "request_gpus = 1\ngpus_maximum_capability = 8"
    cluster = submit(pool, gate.wait, commands, "queue 2").cluster
    until(lambda: pool.states(cluster) == ["running", "idle"])
    assert "1 node matches" in pool.qs("why", f"{cluster}.1").out
    other = "request_gpus = 1\ngpus_minimum_capability = 9"
    assert output(pool, "echo $CUDA_VISIBLE_DEVICES", other) == LARGE
    gate.open()
    pool.qs("wait", cluster)


@pytest.mark.parametrize(
    ("commands", "clause", "there"),
    [
        ("request_gpus = 2\ngpus_minimum_capability = 9", "Capability >= 9", "Capability = 8.0"),
        ("request_gpus = 1\ngpus_minimum_runtime = 12.5", "Version >= 12050", "Version = 12040"),
    ],
)
def test_why_explains_gpus_that_do_not_suit(pool, commands, clause, there):
    done = submit(pool, "true", commands)
    why = pool.qs("why", done.cluster).out
    assert "could ever run" in done.err and "no node matches" in why
    assert clause in why and there in why


def test_the_matched_node_fills_in_its_attributes(pool):
    (pool.cwd / "say.db").write_text('#!/bin/sh\nprintf "%s|" "$@" "$WHERE"\n')
    (pool.cwd / "say.db").chmod(0o755)
    commands = """executable = say.$$(Kind)
        arguments = "$$(Site) $$(Lacking:/a b) $$([ strcat(Name, ""-"", ProcId * 2) ]) $$(Cpus)"
        environment = "WHERE=$$(name)"
        request_cpus = 2
        output = $$(Name).$(Process).out
        +RanAt = "$$(Site)"
        rank = -TARGET.Cpus"""
    cluster = submit(pool, "", commands, "queue 2").cluster
    pool.qs("wait", cluster)
    assert (pool.cwd / "big.1.out").read_text() == 'b 2 "east"|/a b|big-2|2|big|'
    assert pool.qs("logs", f"{cluster}.0").out == 'b 2 "east"|/a b|big-0|2|big|'
    ad = pool.job(f"{cluster}.0")
    assert (ad["RanAt"], ad["MATCH_EXP_RanAt"], ad["MATCH_Kind"]) == (*['b 2 "east"'] * 2, "db")


def test_no_node_matches_that_lacks_the_attribute(pool):
    done = submit(pool, "true", on("small") + "arguments = $$(Site)")
    assert "could ever run" in done.err
    assert "1 of 2  job   $$(Site) has a value" in pool.qs("why", done.cluster).out
    assert pool.job(done.cluster)["Arguments"] == "$$(Site)"


def test_a_sandboxed_job_has_its_arguments_filled_in(pool):
    commands = "should_transfer_files = YES\narguments = $$(Kind)\noutput = out"
    pool.qs("wait", submit(pool, 'echo $1; [ "$PWD" = "$_CONDOR_SCRATCH_DIR" ]', commands).cluster)
    assert lines(pool.cwd / "out") == ["db"]


def test_concurrency_limits_count_across_nodes_restarts_and_new_settings(pool, gate):
    def running():
        return [pool.states(cluster).count("running") for cluster in clusters]

    def used():
        return {one["name"]: one["used"] for one in shares(pool)["resources"] if one["used"]}

    pool.reload('[resources]\ndb = 5\n"large.*" = 1\n"large.open" = 9')
    wishes = ("DB:2, unheard_of:1000", "large.a", "large.open:4.5")
    clusters = [
        submit(pool, gate.wait, f"concurrency_limits = {w}", "queue 3").cluster for w in wishes
    ]
    until(lambda: running() == [2, 1, 2])
    assert "the pool is limited to 5 db, with 4 in use" in pool.qs("why", f"{clusters[0]}.2").out
    kill_and_wait(pool.qm.pid)
    pool.serve()
    assert used() == {"db": 4, "large.a": 1, "large.open": 9}
    pool.reload('[resources]\ndb = 6\nunheard_of = 2000\n"large.*" = 2\n"large.open" = 9')
    until(lambda: running() == [2, 2, 2])
    assert used()["unheard_of"] == 2000
    assert "can never start" in submit(pool, "true", "concurrency_limits = db:7").err
    gate.open()
    pool.qs("wait", *clusters)
    until(lambda: len(pool.nodes()) == 2)


def test_a_limit_may_depend_on_the_node(pool, gate):
    pool.reload("[resources]\nlink_big = 2\nlink_small = 1")
    commands = 'concurrency_limits_expr = strcat("link_", TARGET.Name)'
    cluster = submit(pool, gate.wait, commands, "queue 5").cluster
    until(lambda: pool.states(cluster).count("running") == 3)
    assert "is limited to" in pool.qs("why", f"{cluster}.4").out
    hosts = sorted(ad.get("RemoteHost", "") for ad in pool.jobs(cluster))
    assert hosts == ["", "", "big", "big", "small"]


def shares(user):
    return json.loads(user.qs("shares", "--json").out)


def test_a_job_is_charged_to_a_group_of_its_owners_and_to_no_other(pool, gate):
    pool.reload(
        f'[groups.physics]\nmembers = ["{ME}"]\nmax_running = 2\n'
        f'[groups."chem.lab"]\nmembers = ["{ME}"]\nmax_running = 1\n'
        '[groups.rich]\nmembers = ["ada"]\nweight = 1000\n'
    )
    chosen = submit(pool, gate.wait, f'+AccountingGroup = "group_chem.lab.{ME}"', "queue 2")
    foreign = submit(
        pool, gate.wait, "accounting_group = rich\naccounting_group_user = ada", "queue 3"
    )
    assert chosen.err == "" and "not a member of the group rich" in foreign.err
    assert "another user" in submit(pool, "true", "accounting_group_user = ada").err
    assert "has no group" in submit(pool, "true", "accounting_group = ligo.dev").err
    until(lambda: pool.states(foreign.cluster) == ["running", "running", "idle"])
    until(lambda: pool.states(chosen.cluster) == ["running", "idle"])
    kill_and_wait(pool.qm.pid)
    pool.serve()
    until(lambda: len(pool.nodes()) == 2)
    running = {(user["user"], user["group"]): user["running"] for user in shares(pool)["users"]}
    assert running == {(ME, "physics"): 2, (ME, "chem.lab"): 1}
    assert "group chem.lab is limited to 1" in pool.qs("why", f"{chosen.cluster}.1").out
    assert "group physics is limited to 2" in pool.qs("why", f"{foreign.cluster}.2").out
    pool.reload()
    gate.open()
    pool.qs("wait", chosen.cluster, foreign.cluster)


def test_a_nice_job_gives_way(pool, gate):
    whole = on("small") + "request_cpus = 2\n"
    nice = submit(pool, f"echo >> starts; {gate.wait}", whole + "nice_user = true")
    until(lambda: lines(pool.cwd / "starts"))
    assert (output(pool, "echo through", whole), nice.err) == ("through", "")
    until(lambda: len(lines(pool.cwd / "starts")) == 2)


def test_local_jobs_run_on_the_submit_host_and_take_no_slot(pool, gate):
    full = submit(pool, gate.wait, on("small"), "queue 3").cluster
    until(lambda: pool.states(full) == ["running", "running", "idle"])
    commands = "universe = scheduler\nshould_transfer_files = YES\nrequest_memory = 100G"
    assert output(pool, "echo $QYARD_NODE $PWD", commands) == f"small {pool.cwd}"
    assert pool.job("last")["JobUniverse"] == 7
    many = submit(pool, gate.wait, "universe = local", "queue 3").cluster
    until(lambda: pool.states(many) == ["running", "running", "idle"])
    told = pool.qs("why", f"{many}.2").out
    assert "1 node matches: 1 busy" in told or "1 node matches: 1 being kept for it" in told
    gate.open()
    pool.qs("wait", full, many)


def test_a_personal_pool_runs_local_jobs_while_it_is_full(user, gate):
    full = user.sh(gate.wait, "--cpus", 2)
    until(lambda: user.states(full) == ["running"])
    assert output(user, "echo here", "universe = local") == "here"


def test_a_local_job_says_what_is_missing_and_takes_a_slot_unless_the_node_waives_it(lab, gate):
    join(lab, "far", """[attrs]\nMachine = '"far"'""")
    done = submit(lab, gate.wait, "universe = local", "queue 2")
    missing = f"{socket.gethostname()} needs a node"
    assert missing in done.err and missing in lab.qs("why", done.cluster).out
    join(lab, "near", cpus=1)
    until(lambda: lab.states(done.cluster) == ["running", "idle"])
    assert lab.nodes()["near"]["FreeCpus"] == 0


def test_a_shared_node_fills_in_what_the_manager_signed(campus):
    ada = campus.member("ada")
    script = "executable = /bin/echo\narguments = $$(Name) $$([Owner]) $$(Cpus)\n"
    stdin = f"{script}request_cpus = TARGET.Cpus - 1\nqueue".encode()
    ada.qs("wait", cluster := ada.submit("-", stdin=stdin))
    assert ada.qs("logs", cluster).out == "node ada 3\n"
