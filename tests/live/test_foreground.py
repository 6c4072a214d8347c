"""qs run."""

import contextlib
import os
import random
import signal
import subprocess

import pytest

from tests.live.rig import User, is_alive, kill_and_wait, pid_in, until

NOISE = random.Random(1).randbytes(20 << 20)


def test_pipes_are_binary_safe_and_kept_apart(user):
    done = user.qs(
        "run", "--", "sh", "-c", "cat; printf 'e\\0r' >&2; exit 7", stdin=NOISE, status=7
    )
    assert done.raw == NOISE and done.err == "e\0r"
    assert user.job("last")["ExitCode"] == 7


def test_input_and_output_flow_while_it_runs(user):
    cat = user.start("qs", "run", "cat", stdin=subprocess.PIPE, bufsize=0)
    for line in (b"one\n", b"two\n"):
        cat.stdin.write(line)
        assert cat.stdout.readline() == line
    cat.stdin.close()
    assert cat.wait() == 0


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "sh", "-c", "kill -KILL $$"], 137, "SIGKILL"),
        (["--time", "0.1", "--", "sleep", "300"], 124, "time limit"),
        (["--no-check", "--", "./absent"], 127, "no such file"),
    ],
)
def test_the_exit_status_is_a_shells(user, words, status, message):
    assert message in user.qs("run", *words, status=status).err


def test_it_behaves_in_a_pipeline(user):
    assert user.run("sh", "-c", "yes | qs run -- head -n 2").out == "y\ny\n"
    assert user.run("sh", "-c", "(qs run -- yes; echo $? >&2) | head -n 1").err == "141\n"
    assert user.run("sh", "-c", "qs run -- cat <&-").out == ""
    assert "No space" in user.run("sh", "-c", "qs run -- echo x > /dev/full", status=1).err


def test_ctrl_c_is_the_jobs_to_handle_even_behind_unread_input(user):
    script = "trap 'echo tidied; exit 5' INT; echo ready; while :; do sleep 0.1; done"
    with open("/dev/zero", "rb") as endless:
        run = user.start("qs", "run", "--", "sh", "-c", script, stdin=endless)
    assert run.stdout.readline() == b"ready\n"
    run.send_signal(signal.SIGINT)
    assert (run.stdout.read(), run.wait()) == (b"tidied\n", 5)


def test_a_second_ctrl_c_cancels(user):
    script = "trap 'echo no' INT; echo $$; while :; do sleep 0.1; done"
    run = user.start("qs", "run", "--", "sh", "-c", script)
    pid = int(run.stdout.readline())
    run.send_signal(signal.SIGINT)
    assert run.stdout.readline() == b"no\n"
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130 and user.states("last") == ["cancelled"]
    until(lambda: not is_alive(pid))


def test_ctrl_c_cancels_a_job_that_still_waits(user):
    run = user.start("qs", "run", "--require", "false", "--", "true")
    assert b"no node" in run.stderr.readline()
    until(user.jobs)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130 and user.states("last") == ["cancelled"]


def test_the_job_ends_when_qs_is_killed(user):
    run = user.start("qs", "run", "--", "sh", "-c", "echo $$; exec sleep 300", env={"TMPDIR": "."})
    pid = int(run.stdout.readline())
    run.kill()
    assert "is gone" in user.qs("wait", "last", status=1).err and not is_alive(pid)


def test_it_goes_before_a_long_queue(user):
    cluster = user.sh("sleep 0.05", "--array", "1-100000")
    assert user.qs("run", "--", "echo", "through").out == "through\n"
    assert user.qs("status", cluster).out == "running\n"
    user.qs("cancel", cluster)  # The fixture would look at each job.


def test_an_array_runs_in_the_foreground_too(user):
    done = user.qs("run", "--array", "1-100", "--", "sh", "-c", "echo {}; [ {} != 5 ]", status=1)
    assert sorted(map(int, done.out.split())) == list(range(1, 101))


@pytest.fixture
def remote(network, make_lab, tmp_path):
    """A manager, a node and a user, each on a host of their own."""
    head, worker, desk = (network.host() for _ in range(3))
    lab = make_lab(listen=f"{head.address}:9717", prefix=head.prefix, shared_file_system=True)
    lab.join("worker", prefix=worker.prefix)
    with contextlib.closing(User(tmp_path / "ada", desk.named("desk"))) as ada:
        ada.qs("login", head.address, "--token", lab.token("--user", "ada"))
        yield lab, ada, worker, desk


def bytes_written(pid):
    with open(f"/proc/{pid}/net/dev") as table:
        return next(int(line.split()[9]) for line in table if "eth0" in line)


def test_a_node_calls_back_directly_when_it_can(remote):
    lab, ada, _, _ = remote
    assert ada.qs("run", "--", "cat", stdin=NOISE).raw == NOISE
    assert bytes_written(lab.qm.pid) < 1 << 20


def test_behind_a_firewall_qm_relays_and_may_be_killed_meanwhile(remote):
    lab, ada, worker, desk = remote
    desk.drop(f"ip saddr {worker.address}")
    (ada.cwd / "in").write_bytes(NOISE)
    with (ada.cwd / "in").open("rb") as source:
        run = ada.start("qs", "run", "--", "sh", "-c", "echo $$ >> pid; cat; exit 9", stdin=source)
    received = run.stdout.read(3 << 20)
    assert bytes_written(lab.qm.pid) > 6 << 20
    kill_and_wait(lab.qm.pid)
    lab.serve()
    assert received + run.stdout.read() == NOISE and run.wait() == 9
    assert not os.path.exists(f"/proc/{pid_in(ada.cwd / 'pid')}")
    assert ada.job("last")["NumJobStarts"] == 1


def test_exec_is_relayed_too_and_outlasts_qm(remote):
    lab, ada, worker, desk = remote
    desk.drop(f"ip saddr {worker.address}")
    job = ada.sh("sleep 300")
    until(lambda: ada.states(job) == ["running"])
    script = "echo once; cat; exit 9"
    visit = ada.start("qs", "exec", job, "sh", "-c", script, stdin=subprocess.PIPE, bufsize=0)
    assert visit.stdout.readline() == b"once\n"
    kill_and_wait(lab.qm.pid)
    lab.serve()
    assert visit.communicate(b"after", 60)[0] == b"after" and visit.returncode == 9
    ada.qs("cancel", job)


@pytest.mark.parametrize("first_try", ["cat", "head -c 1", "true"])
def test_a_retry_gets_all_of_stdin_again(user, first_try):
    data = os.urandom(6 << 20)
    script = f"test -e tried && exec cat; touch tried; {first_try} > /dev/null; exit 1"
    assert user.qs("run", "--retries", "1", "sh", "-c", script, stdin=data).raw == data


def test_a_retry_with_more_stdin_than_is_kept_is_no_success(user):
    script = "cat > /dev/null; test -e tried || { touch tried; exit 1; }"
    ran = user.qs("run", "--retries", "1", "sh", "-c", script, stdin=bytes(65 << 20), status=1)
    assert "only the first 64 MiB of its stdin" in ran.err
