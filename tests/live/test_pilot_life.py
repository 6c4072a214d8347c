"""A pilot from its start to its end, run from its script without a batch system."""

import contextlib
import os
import signal
import subprocess

import psutil
import pytest

from tests.live.pilots import write_script
from tests.live.rig import Lab, is_alive, lines, pid_in, until

UNTIL_GO = "[ -e go ] || { sleep 600 & wait; }"


@pytest.fixture(scope="module")
def _pool(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("pilots"))) as lab:
        lab.home.mkdir()
        yield lab


@pytest.fixture
def pool(_pool, tmp_path):
    """It has no nodes but a test's own pilots."""
    _pool.cwd, _pool.pilots = tmp_path, []
    (tmp_path / "scratch").mkdir()
    yield _pool
    _pool.qs("cancel", "--where", "true")
    for pilot in _pool.pilots:
        pilot.terminate()
        pilot.wait(60)


def fly(pool, token=None, env=None, **terms):
    script = write_script(pool, (token or pool.node_token).read_text(), **terms)
    env = {"TMPDIR": str(pool.cwd / "scratch"), **(env or {})}
    with (log := script.with_suffix(".txt")).open("wb") as file:
        pilot = pool.start(script, env=env, stdout=file, stderr=subprocess.STDOUT)
    pilot.log = log.read_text
    pool.pilots.append(pilot)
    return pilot


def family(pilot):
    """Children first."""
    return [*reversed((top := psutil.Process(pilot.pid)).children(recursive=True)), top]


def signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def test_it_runs_what_fits_its_time_and_says_why_not_the_rest(pool):
    too_long = pool.sh("true", "--time", "1h")
    fitting = pool.sh("echo $GREETING $SLURM_CPUS_ON_NODE $QYARD_PILOT_TOKEN", "--time", "60s")
    # As conda's does, it would take any arguments for its own.
    (pool.cwd / "activate").write_text("[ $# = 0 ] && echo 'it is set up' >&2 && set -- other")
    setup = "export GREETING=hello; . ./activate"
    (not_text := pool.cwd / "\udce9").mkdir()
    variables = {"SLURM_CPUS_ON_NODE": "1", "SLURM_TMPDIR": str(not_text)}
    pilot = fly(pool, env=variables, pilot_id="fit(a,b) #2", time_s=1_200, setup=setup)
    pool.qs("wait", fitting)
    assert pool.qs("logs", fitting).out == "\n"
    ad = pool.nodes()["fit-a-b-2"]
    assert (ad["PilotId"], ad["Cpus"], ad["GPUs"]) == ("fit(a,b) #2", 1, 0)
    why = pool.qs("why", too_long).out
    assert (
        "fit-a-b-2 has" in why
        and "left for a job, and it declares 1:00:00" in why
        and "wait until" not in why
    )
    assert pool.states(too_long) == ["idle"] and "it is set up" in pilot.log()
    assert "qyard1." not in " ".join(psutil.Process(pilot.pid).cmdline())

    twin = fly(pool, pilot_id="fit(a,b) #2", idle_s=0.2)
    assert twin.wait(60) == 0
    assert "as fit-a-b-2-" in twin.log() and "idle for 0.2s" in twin.log()
    pilot.terminate()
    assert pilot.wait(60) == 0
    assert not os.listdir(pool.cwd / "scratch")


def test_a_signal_to_every_process_fails_no_job_however_they_take_it(pool):
    traps = ("", "trap 'exit 1' TERM;", "trap 'exit 0' TERM;")
    scripts = [f"{trap} echo > {n}; {UNTIL_GO}" for n, trap in enumerate(traps)]
    jobs = [pool.sh(script, "--cpus", "1") for script in scripts]
    pilots = [fly(pool, cpus=1) for _ in jobs]
    until(lambda: all(lines(pool.cwd / str(n)) for n in range(3)))
    everybody = [process for pilot in pilots for process in family(pilot)]
    runners = [process for process in everybody if process.name() == "qe-runner"]
    # Those that end by themselves could otherwise be heard of first, on a machine that stalls.
    signal_all(runners, signal.SIGTERM)
    signal_all([process for process in everybody if process not in runners], signal.SIGTERM)
    assert [pilot.wait(60) for pilot in pilots] == [0, 0, 0]
    assert [pool.job(job)["JobState"] for job in jobs] == ["idle"] * 3
    assert not os.listdir(pool.cwd / "scratch")
    (pool.cwd / "go").touch()
    fly(pool)
    pool.qs("wait", *jobs)


def test_a_job_that_saves_its_state_at_that_signal_goes_on_from_there(pool):
    script = f"""#!/bin/sh
        [ -e state ] && exec cat state
        trap 'echo saved > state; exit 85' TERM
        echo > {pool.cwd}/started
        while true; do sleep 600 & wait; done
    """
    (pool.cwd / "fit").write_text(script)
    (pool.cwd / "fit").chmod(0o755)
    commands = ("executable = fit", "output = said", "should_transfer_files = YES")
    (pool.cwd / "fit.sub").write_text("\n".join((*commands, "checkpoint_exit_code = 85", "queue")))
    job, pilot = pool.submit("fit.sub"), fly(pool)
    until(lambda: lines(pool.cwd / "started"))
    everybody = family(pilot)
    signal_all(sorted(everybody, key=lambda one: one.name() != "qe-runner"), signal.SIGTERM)
    assert pilot.wait(60) == 0
    fly(pool)
    pool.qs("wait", job)
    assert lines(pool.cwd / "said")[-1] == "saved"


def test_a_killed_pilots_job_dies_and_runs_again_and_the_next_pilot_tidies_up(make_lab):
    pool = make_lab(pilot_lease="3s")
    pool.pilots = []
    for directory in (pool.home, scratch := pool.cwd / "scratch"):
        directory.mkdir()
    job = pool.sh(f"echo > started; {UNTIL_GO}")
    pilot = fly(pool)
    until(lambda: lines(pool.cwd / "started") and pool.states(job) == ["running"])
    everybody = family(pilot)
    pilot.kill()
    until(lambda: not any(is_alive(process.pid) for process in everybody))
    until(lambda: not pool.nodes())
    assert pool.states(job) == ["idle"] and "is lost" in pool.log("qm")
    (left,) = scratch.iterdir()
    os.utime(left, (0, 0))
    (pool.cwd / "go").touch()
    fly(pool)
    pool.qs("wait", job)
    assert not left.exists()


def test_what_qe_said_last_is_in_the_pilots_own_log(pool):
    pilot = fly(pool)
    until(lambda: "joined" in pilot.log())
    (directory,) = (pool.cwd / "scratch").iterdir()
    (directory / "qe.log").write_text("out of inodes\n")
    os.kill(pid_in(directory / "qe.lock"), signal.SIGKILL)
    assert pilot.wait(60) == 1
    assert "out of inodes\nqd: qe has ended" in pilot.log() and not directory.exists()


def test_it_ends_its_jobs_before_its_time_is_up(pool):
    job = pool.sh(f"echo > starts; {UNTIL_GO}")
    for time_s in (4, 15, 60):  # On a slow machine the first is over before it has begun.
        pilot = fly(pool, time_s=time_s)
        assert pilot.wait(120) == 0 and "its time is up" in pilot.log()
        if lines(pool.cwd / "starts"):
            break
    until(lambda: "because its pilot" in pool.qs("why", job).out)
    assert pool.states(job) == ["idle"]


def test_it_leaves_with_the_cause(pool):
    expired = pool.token("--node", "late", "--expires", "0s")
    refused, unready = fly(pool, expired), fly(pool, setup="echo no such module >&2; false")
    assert refused.wait(60) == unready.wait(60) == 1
    assert "its token has expired" in refused.log()
    assert "no such module\nqyard pilot: its --setup command failed" in unready.log()

    keeper = ("--user", "root") * (os.geteuid() == 0)
    pool.run("qm", "init", pool.cwd / "down", "--listen", "127.0.0.1:0", *keeper)
    token = pool.run("qm", "token", pool.cwd / "down", "--node", "n").raw
    words = ("--pilot", "lonely", "--join", "-", "--dir", "scratch", "--patience", "0.5s")
    said = pool.run("qd", *words, stdin=token, status=1).err
    assert "the pool has not answered for 0.5s" in said and "127.0.0.1:" in said
    assert not os.listdir(pool.cwd / "scratch")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--pilot p", "a pilot needs a token"),
        ("--pilot p --join t --name n", "--name: a pilot does not take this"),
        ("--pilot p --join t --time soon", "'soon' is not a time"),
        ("--join t --dir d --time 1h", "are for a --pilot"),
        ("--join t", "required: --dir"),
    ],
)
def test_bad_options_are_named(pool, words, complaint):
    assert complaint in pool.run("qd", *words.split(), status=2).err
