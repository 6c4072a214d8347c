"""The promises, with real processes that are killed, paused and cut off."""

import contextlib
import os
import signal
import socket
import sqlite3
import threading

import psutil
import pytest

from tests.live.rig import faked_clock, is_alive, kill_and_wait, lines, pid_in, until

APPEND_ID = "echo $QYARD_JOB_ID >> ids"
# Prints until told to stop, and then says how many lines that was.
PRINTER = "n=0; until [ -e stop ]; do n=$((n+1)); echo $n; sleep 0.005; done; echo $n > printed"
FIRST_TRY_HANGS = "if mkdir tried; then env -i setsid sleep 300 & echo $! > pid; wait; fi"


def assert_each_ran_once(user, cluster, count):
    assert sorted(lines(user.cwd / "ids")) == sorted(f"{cluster}.{n}" for n in range(count))
    assert {(ad["JobState"], ad["NumJobStarts"]) for ad in user.jobs(cluster)} == {("done", 1)}


def results(pool):
    with contextlib.closing(sqlite3.connect(pool / "store.sqlite")) as store:
        return store.execute("SELECT cluster, proc, node FROM results ORDER BY serial").fetchall()


def test_killing_qm_and_then_qd_loses_and_repeats_nothing(lab):
    lab.join("node", cpus=3)
    printer = lab.sh(PRINTER)
    follower = lab.start("qs", "logs", "-f", printer, stdout=(lab.cwd / "followed").open("w"))
    cluster = lab.sh(f"sleep 0.002; {APPEND_ID}", "--array", "1-2000")
    waiter = lab.start("qs", "wait", cluster)

    until(lambda: len(lines(lab.cwd / "ids")) >= 300)
    kill_and_wait(lab.qm.pid)
    lab.serve()
    until(lambda: len(lines(lab.cwd / "ids")) >= 900)
    kill_and_wait(lab.qds["node"].pid)
    assert len(lines(lab.cwd / "ids")) < 2000
    lab.join("node", cpus=3)

    assert waiter.wait(120) == 0
    assert_each_ran_once(lab, cluster, 2000)
    (lab.cwd / "stop").touch()
    lab.qs("wait", printer)
    expected = [str(n) for n in range(1, pid_in(lab.cwd / "printed") + 1)]
    assert lab.qs("logs", printer).out.split() == expected
    assert follower.wait(30) == 0 and lines(lab.cwd / "followed") == expected
    assert len(results(lab.pool)) == 2001


@pytest.mark.thorough
def test_a_personal_pool_comes_back_from_any_kill(newcomer):
    newcomer.qs("pool", "start", "--cpus", "2")
    cluster = newcomer.sh(f"sleep 0.002; {APPEND_ID}", "--array", "1-2000")
    qe = newcomer.pids()["qe"]
    for count, victims in ((200, ["qm"]), (600, ["qd"]), (1000, ["qm", "qd"])):
        until(lambda count=count: len(lines(newcomer.cwd / "ids")) >= count)
        kill_and_wait(*map(newcomer.pids().get, victims))
        assert [name for name, pid in newcomer.pids().items() if not pid] == victims
        newcomer.qs(*(["pool", "start"] if len(victims) == 1 else ["status", cluster]))
    newcomer.qs("wait", cluster)
    assert_each_ran_once(newcomer, cluster, 2000)
    assert newcomer.pids()["qe"] == qe


def test_2000_jobs_run_once_each_across_three_hosts_with_20_percent_loss(network, make_lab):
    hosts = head, *workers = [network.host() for _ in range(3)]
    for host in hosts:
        host.drop("numgen random mod 100 < 20")
    lab = make_lab(listen=f"{head.address}:9717", prefix=head.prefix)
    for number, worker in enumerate(workers):
        lab.join(f"n{number}", prefix=worker.prefix)
    cluster = lab.submit("--array", "1-2000", "--", "sh", "-c", f"sleep 0.01; {APPEND_ID}")
    lab.qs("wait", cluster, timeout_s=200)
    assert_each_ran_once(lab, cluster, 2000)
    assert {node for *_, node in results(lab.pool)} == {"n0", "n1"}
    assert all(host.dropped() > 0 for host in hosts)
    for host in hosts:
        host.drop()


@pytest.mark.parametrize("options", [(), ("--sandbox",)], ids=["in place", "with files"])
def test_a_submission_whose_answer_is_lost_exists_once(lab, tmp_path, options):
    """A go-between passes everything on, but hangs up in place of the first id."""
    (decoy := tmp_path / "decoy").mkdir()
    (decoy / "qm.toml").touch()
    answers = []

    def pass_on(listener):
        for is_first in (True, False):
            with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as manager:
                manager.connect(f"/proc/self/fd/{pool_fd}/qm.sock")
                while b'"cluster"' not in (answer := exchange(client, manager)):
                    client.sendall(answer)
                answers.append(answer)
                if not is_first:
                    client.sendall(answer)

    def exchange(client, manager):
        request = answer = b""
        while not request.endswith(b'"}'):
            request += client.recv(1 << 20)
        manager.sendall(request)
        while not answer.endswith(b"}"):
            answer += manager.recv(1 << 20)
        return answer

    pool_fd, decoy_fd = (os.open(path, os.O_RDONLY) for path in (lab.pool, decoy))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{decoy_fd}/qm.sock")
        listener.listen()
        threading.Thread(target=pass_on, args=(listener,), daemon=True).start()
        cluster = lab.sh("true", "--pool", decoy, *options)
    os.close(pool_fd)
    os.close(decoy_fd)
    assert [b'"repeated":true' in answer for answer in answers] == [False, True]
    assert [ad["ClusterId"] for ad in lab.jobs("--all")] == [int(cluster)]


def test_what_was_accepted_survives_a_kill_with_its_key_and_states(lab):
    cluster = lab.sh("true", "--array", "1-5", "--key", "k")
    lab.qs("hold", f"{cluster}.1")
    lab.qs("cancel", f"{cluster}.3")
    kill_and_wait(lab.qm.pid)
    lab.serve()
    assert lab.sh("true", "--key", "k") == cluster
    assert lab.states(cluster) == ["idle", "held", "idle", "cancelled", "idle"]
    assert int(lab.sh("true")) == int(cluster) + 1


@pytest.mark.thorough
def test_submissions_that_are_nearly_alike_keep_their_own_values_through_a_kill(lab):
    """qm holds them as differences from the first."""
    usual = [f"--attr=Usual{number}={number}" for number in range(9)]

    def submit(own):
        env, words = {"OWN": own}, ("--attr", f"Own={own}", "--require", f"MY.Own == {own}")
        return lab.submit(*usual, *words, "--", "printenv", "OWN", env=env)

    clusters = {own: submit(own) for own in "123"}
    kill_and_wait(lab.qm.pid)
    lab.serve()
    clusters |= {own: submit(own) for own in "45"}
    lab.join("node")
    lab.qs("wait", *clusters.values())
    for own, cluster in clusters.items():
        assert (lab.qs("logs", cluster).out, lab.job(cluster)["Own"]) == (f"{own}\n", int(own))


@pytest.mark.parametrize("runners_too", [False, True])
def test_when_qe_is_killed_qd_exits_and_the_next_qe_ends_what_is_left(lab, runners_too):
    qd = lab.join("node")
    cluster = lab.sh(FIRST_TRY_HANGS)
    strict = lab.sh("touch began; sleep 300", "--no-rerun")
    stray = pid_in(lab.cwd / "pid")
    until((lab.cwd / "began").exists)
    qe = psutil.Process(lab.qe("node"))
    runners = [child.pid for child in qe.children()] * runners_too
    for pid in runners:
        os.kill(pid, signal.SIGSTOP)
    kill_and_wait(qe.pid, *runners)
    assert qd.wait(30) == 1
    assert is_alive(stray) or not runners_too
    lab.join("node")
    assert not is_alive(stray)
    lab.qs("wait", cluster)
    assert lab.job(strict)["FailureCause"] == "lost"


def test_qe_ends_jobs_with_the_lease_even_when_qd_is_dead(make_lab):
    lab = make_lab(lease="2s")
    lab.join("a")
    cluster = lab.sh(f"{FIRST_TRY_HANGS}; ! kill -0 $(cat pid)")
    pid_in(lab.cwd / "pid")
    kill_and_wait(lab.qds["a"].pid)
    lab.join("b")
    lab.qs("wait", cluster)  # The second attempt fails if the first is still there.
    assert lab.job(cluster)["LastRemoteHost"] == "b"
    lab.join("a")


def test_a_node_paused_past_its_lease_comes_back_harmless(make_lab):
    lab = make_lab(lease="2s")
    lab.join("a")
    cluster = lab.sh(f"{FIRST_TRY_HANGS}; echo second")
    stale = pid_in(lab.cwd / "pid")
    qd = psutil.Process(lab.qds["a"].pid)
    paused = [qd, *qd.children(recursive=True)]
    for process in paused:
        process.suspend()
    lab.join("b")
    lab.qs("wait", cluster)
    for process in reversed(paused):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()
    until(lambda: not is_alive(stale))
    lab.sh("true", "--wait", "--on", "a")
    assert [row[2] for row in results(lab.pool) if row[0] == int(cluster)] == ["a", "b"]
    assert (lab.states(cluster), lab.qs("logs", cluster).out) == (["done"], "second\n")


@pytest.mark.thorough
def test_a_nodes_wall_clock_may_jump_either_way(make_lab, gate, tmp_path):
    offset = tmp_path / "offset"
    offset.write_text("+0\n")
    lab = make_lab(lease="4s")
    faked = faked_clock(FAKETIME_TIMESTAMP_FILE=str(offset), FAKETIME_NO_CACHE="1")
    lab.join("node", env=faked)
    cluster = lab.sh(gate.wait, "--time", "10m")
    until(lambda: lab.states(cluster) == ["running"])
    for hours in (1, -1):
        (tmp_path / "next").write_text(f"{hours:+}h\n")
        (tmp_path / "next").replace(offset)
        witness = lab.job(lab.sh("sleep 3", "--wait"))
        assert abs(witness["JobCurrentStartDate"] - witness["QDate"] - hours * 3600) < 60
    gate.open()
    lab.qs("wait", cluster)
    assert lab.job(cluster)["NumJobStarts"] == 1 and lab.job(cluster)["RemoteWallClockTime"] < 600


def test_a_stopped_node_hands_its_jobs_back_at_once(lab):
    qd = lab.join("a")
    cluster = lab.sh(FIRST_TRY_HANGS)
    first, qe = pid_in(lab.cwd / "pid"), lab.qe("a")
    lab.join("b")
    qd.terminate()
    assert qd.wait(30) == 0 and not is_alive(first) and not is_alive(qe)
    lab.qs("wait", cluster)
    assert list(lab.nodes()) == ["b"]


@pytest.mark.thorough
def test_results_wait_on_a_node_that_is_stopped_while_qm_is_away(lab, gate):
    qd = lab.join("node")
    cluster = lab.sh(f"echo $$ >> pid; {gate.wait}; seq 20000")
    pid = pid_in(lab.cwd / "pid")
    kill_and_wait(lab.qm.pid)
    gate.open()
    until(lambda: not is_alive(pid))
    qd.terminate()
    assert qd.wait(30) == 0
    lab.serve()
    lab.join("node")
    lab.qs("wait", cluster)
    assert len(lines(lab.cwd / "pid")) == 1 and len(lab.qs("logs", cluster).out.split()) == 20000
