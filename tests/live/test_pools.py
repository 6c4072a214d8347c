"""Starting, stopping, joining and configuring pools."""

import contextlib
import json
import os
import signal
import socket

import psutil
import pytest

from tests.live.network import need_namespaces, with_hostname
from tests.live.rig import User, is_alive, kill_and_wait, lines, pid_in, until


def test_many_first_commands_at_once_start_one_pool_on_loopback(newcomer):
    runs = [newcomer.start("qs", "run", "--", "echo", n) for n in range(4)]
    outputs = [run.communicate(timeout=60) for run in runs]
    assert [out for out, _ in outputs] == [b"0\n", b"1\n", b"2\n", b"3\n"]
    assert sum(b"started a personal pool" in err for _, err in outputs) == 1
    names = sorted(p.name() for p in newcomer.leftovers() if p.name() != "qe-runner")
    assert names == ["qd", "qe", "qm"]
    sockets = [s for pid in newcomer.pids().values() for s in psutil.Process(pid).net_connections()]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
    (node,) = newcomer.nodes().values()
    assert node["Cpus"] == len(os.sched_getaffinity(0))
    assert newcomer.home.stat().st_mode & 0o077 == 0


def test_a_home_may_have_a_long_and_odd_path(tmp_path):
    with contextlib.closing(User(tmp_path / ("é ?#%" + "x" * 120))) as user:
        assert user.qs("run", "--", "echo", "ok").out == "ok\n"


def test_stop_waits_for_running_jobs_and_keeps_the_rest(newcomer, gate):
    newcomer.qs("pool", "start", "--cpus", "1")
    cluster = newcomer.sh(f"echo {{}} >> ran; {gate.wait}", "--array", "1-2")
    until(lambda: newcomer.states(cluster) == ["running", "idle"])
    stop = newcomer.start("qs", "pool", "stop")
    until(lambda: [node["State"] for node in newcomer.nodes().values()] == ["leaving"])
    gate.open()
    assert stop.wait(30) == 0 and not any(newcomer.pids().values())
    assert lines(newcomer.cwd / "ran") == ["1"]
    newcomer.qs("wait", cluster)
    assert lines(newcomer.cwd / "ran") == ["1", "2"]


def test_stop_now_kills_jobs_and_a_waiter_does_not_undo_it(newcomer):
    cluster = newcomer.sh("[ -e pid ] && exit; echo $$ > pid; exec sleep 300")
    pid = pid_in(newcomer.cwd / "pid")
    waiter = newcomer.start("qs", "wait", cluster)
    until(lambda: psutil.Process(waiter.pid).net_connections("unix"))
    newcomer.qs("pool", "stop", "--now")
    assert b"still trying" in waiter.stderr.readline()
    assert not is_alive(pid) and not any(newcomer.pids().values())
    newcomer.qs("pool", "start")
    assert waiter.wait(30) == 0


def test_cpus_0_computes_nothing_until_it_is_raised(newcomer):
    newcomer.qs("pool", "start", "--cpus", "0")
    assert "not enough cpus" in newcomer.qs("submit", "--", "true").err
    newcomer.qs("pool", "stop")
    assert newcomer.states("last") == ["idle"]
    newcomer.qs("pool", "start", "--cpus", "1")
    newcomer.qs("wait", "last")


def test_a_personal_pool_moves_when_its_port_has_been_taken(newcomer, gate):
    cluster = newcomer.sh(f"echo $$ >> pid; {gate.wait}")
    pid_in(newcomer.cwd / "pid")
    status = json.loads(newcomer.qs("pool", "status", "--json").out)
    kill_and_wait(status["pids"]["qm"])
    with socket.create_server(("127.0.0.1", int(status["listen"].split(":")[1]))):
        assert (
            "cannot listen"
            in newcomer.qs("pool", "start", "--listen", status["listen"], status=1).err
        )
        gate.open()
        newcomer.qs("wait", cluster)
    assert len(lines(newcomer.cwd / "pid")) == 1


def test_another_host_that_shares_the_home_is_told_or_connected(network, newcomer):
    first, second = network.host(), network.host()
    newcomer.prefix = first.named("login1")
    elsewhere = {"prefix": second.named("login2")}
    cluster = newcomer.sh("true", "--wait")
    assert "served by the host login1" in newcomer.qs("jobs", status=1, **elsewhere).err
    newcomer.qs("pool", "start", "--listen", f"{first.address}:9717")
    assert newcomer.qs("status", cluster, **elsewhere).out == "success\n"


def test_several_qd_on_one_host_need_no_names(lab):
    for folder in ("x", "y"):
        lab.daemon(
            folder, "qd", "--single-user", "--join", lab.node_token, "--dir", lab.root / folder
        )
    until(lambda: len(lab.nodes()) == 2)
    assert all(name.startswith(socket.gethostname()) for name in lab.nodes())
    again = lab.run(
        "qd", "--single-user", "--join", lab.node_token, "--dir", lab.root / "x", status=1
    )
    assert "already serves" in again.err
    assert f"kill {lab.qm.pid}" in lab.run("qm", "serve", lab.pool, status=1).err


def test_requirements_and_rank_work_on_both_sides(lab):
    (config := lab.root / "picky.toml").write_text(
        "requirements = 'TARGET.Project =?= \"optics\"'\n[resources]\nlicence = 1\n"
    )
    lab.join("slow", "--attr", "Speed=1")
    lab.join("fast", "--attr", "Speed=5")
    lab.join("picky", "--attr", "Speed=9", "--config", config)

    def where(*options):
        return lab.job(lab.sh("true", "--wait", *options))["LastRemoteHost"]

    assert where("--rank", "Speed") == "fast"
    assert where("--rank", "-Speed") == "slow"
    assert where("--rank", "Speed", "--attr", 'Project="optics"') == "picky"
    assert where("--rank", "Speed", "--require", "Speed < 2") == "slow"
    assert where("--resource", "licence=1", "--attr", 'Project="optics"') == "picky"
    assert where("--on", "fast", "--rank", "-Speed") == "fast"
    assert lab.qs("nodes", "--where", "Speed > 5", "--columns", "Name").out.split()[1:] == ["picky"]


def test_sighup_reloads_both_daemons_and_a_bad_file_changes_nothing(lab):
    need_namespaces()
    (config := lab.root / "node.toml").write_text("requirements = false\n")
    qd = lab.join("node", "--config", config, prefix=with_hostname("far"))
    submitted = lab.qs("submit", "--", "true")
    assert "FileSystemDomain" in submitted.err

    config.write_text("requirments = true\n")
    lab.configure(leese="1m")
    for daemon in (qd, lab.qm):
        daemon.send_signal(signal.SIGHUP)
    until(lambda: "did you mean requirements?" in lab.log("node"))
    until(lambda: "did you mean lease?" in lab.log("qm"))
    assert lab.states("last") == ["idle"]

    config.write_text("[attrs]\nRack = '\"b2\"'\n")
    lab.configure(shared_file_system=True)
    for daemon in (qd, lab.qm):
        daemon.send_signal(signal.SIGHUP)
    lab.qs("wait", "last")
    assert lab.nodes()["node"]["Rack"] == "b2"


def test_short_jobs_stuck_behind_a_long_one_move_to_another_node(lab, gate):
    lab.join("a", cpus=1)
    cluster = lab.sh(f"echo {{}} >> ran; [ {{}} != 20 ] || {gate.wait}", "--array", "1-60")
    until(lambda: "20" in lines(lab.cwd / "ran"))
    lab.join("b", cpus=1)
    until(lambda: lab.states(cluster).count("done") == 59)
    gate.open()
    lab.qs("wait", cluster)
    assert sorted(map(int, lines(lab.cwd / "ran"))) == list(range(1, 61))


def test_without_udp_a_node_falls_back_to_tls_and_later_returns(network, make_lab):
    head, worker = network.host(), network.host()
    head.drop("meta l4proto udp")
    lab = make_lab(listen=f"{head.address}:9717", prefix=head.prefix, lease="8s")
    lab.join("node", prefix=worker.prefix)
    lab.sh("seq 10000", "--wait", "--array", "1-100")
    assert len(lab.qs("logs", "last.99").out.split()) == 10_000

    def connections():
        return lab.run("ss", "-Htn", "state", "established").out.splitlines()

    assert len(connections()) == 1
    head.drop()
    until(lambda: not connections())
    lab.sh("true", "--wait")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "cpus = 2\nmemroy = '2G'",
            "bad.toml:2: memroy is not a setting\n  fix: did you mean memory?",
        ),
        ("memory = 'lots'", "bad.toml:1: memory: 'lots' is not a size"),
        ("cpus = 'two'", "bad.toml:1: cpus: Expected `int | null`, got `str`"),
        ("requirements = 'a >'", "Requirements is not a ClassAd expression"),
        ("cpus = ", "not TOML"),
    ],
)
def test_a_bad_configuration_is_named(newcomer, text, message):
    (newcomer.cwd / "bad.toml").write_text(text)
    refused = newcomer.run(
        "qd", "--single-user", "--join", "t", "--dir", "d", "--config", "bad.toml", status=2
    )
    assert message in refused.err


def test_a_new_admins_slips_are_answered_with_the_command_to_type(lab):
    by_address = lab.run("qd", "--join", "127.0.0.1:1", "--dir", "node", status=2)
    assert "qm token DIR --node NAME" in by_address.err
    lab.qm.terminate()
    lab.qm.wait()
    assert f"qm serve {lab.pool}" in lab.qs("nodes", status=1).err
