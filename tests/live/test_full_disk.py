"""A pool whose disk fills up: what it refuses, what it keeps, and that it goes on by itself."""

import contextlib
import os
import signal

import pytest

from qyard.host.state_dir import Post
from tests.live.callers import Caller
from tests.live.disks import SmallDisk
from tests.live.rig import User, is_alive, kill_and_wait, lines, pid_in, until

LEASE_S = 15  # Long enough for a restart of qm on a slow machine.


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(SmallDisk(tmp_path / "home", "24M")) as made:
        yield made


@pytest.fixture
def ada(disk, tmp_path):
    with contextlib.closing(User(tmp_path, disk.prefix)) as user:
        yield user
        disk.free()
        for log in disk.inside.rglob("*.log"):
            assert "Traceback" not in log.read_text(), log.read_text()


def join_node_with_own_disk(ada, disk):
    (disk.inside / "qm.toml").write_text(f'listen = "127.0.0.1:0"\nlease = {LEASE_S}\n')
    ada.qs("pool", "start", "--cpus", "0")
    (token := ada.cwd / "token").write_text(ada.run("qm", "token", ada.home, "--node", "n").out)
    with (ada.cwd / "n.log").open("wb") as log:
        words = ("--join", token, "--dir", ada.cwd / "n", "--name", "n", "--cpus", "4")
        ada.start("qd", *words, "--single-user", stdout=log, stderr=log)


def stall(disk):
    """As if whatever fills the disk had taken the store's reserve too."""
    (disk.inside / "store.reserve").unlink(missing_ok=True)
    disk.fill()


def is_stalled(ada):
    return "disk is full" in ada.qs("jobs").err


def health(disk):
    status, answer = Caller(Post(str(disk.inside), "qm").connect)("health")
    assert (status == 200) == (answer["status"] == "ok")
    return answer["status"]


def refuses(ada, *words):
    said = ada.qs("submit", *words, "--", "touch", "refused", status=1).err
    return "disk is full" in said and "taken" not in said


def test_submits_are_refused_and_all_else_goes_on_while_the_reserve_lasts(ada, disk, gate):
    join_node_with_own_disk(ada, disk)
    running, unwanted = ada.sh(f"{gate.wait}; echo fine"), ada.sh("true", "--hold")
    keyed = ada.sh("true", "--key", "once")
    ada.qs("wait", keyed)
    (ada.cwd / "input").write_bytes(os.urandom(100_000))
    disk.fill()
    assert refuses(ada) and refuses(ada, "--input", "input")
    assert health(disk) == "disk_full"
    assert ada.sh("true", "--key", "once") == keyed
    ada.qs("cancel", unwanted)
    assert refuses(ada)  # Though the reserve has been given up, and the disk seems to have room.
    gate.open()
    ada.qs("wait", running)
    assert ada.qs("logs", running).out == "fine\n"

    disk.free()
    ada.qs("wait", last := ada.sh("true"))
    assert [ad["ClusterId"] for ad in ada.jobs("--all")] == [1, 2, 3, int(last)]
    assert health(disk) == "ok"
    assert not (ada.cwd / "refused").exists()


def test_without_any_room_jobs_keep_their_leases_and_results_wait(ada, disk, gate):
    join_node_with_own_disk(ada, disk)
    long = ada.sh(f"echo $$ > pid; {gate.wait}; echo long")
    until(lambda: ada.states(long) == ["running"])
    script = "echo >> starts; until [ -e go ]; do sleep 0.1; done; head -c {} /dev/zero"
    short = ada.sh(script, "--each-line", _items(ada, 5, 200_000))
    until(lambda: ada.states(short) == ["running"] * 2)
    stall(disk)
    (ada.cwd / "go").touch()
    until(lambda: is_stalled(ada))
    assert health(disk) == "store_unwritable"
    waiter = ada.start("qs", "wait", long, short)
    assert refuses(ada)
    assert "nothing can be changed" in ada.qs("cancel", long, status=1).err
    assert len(ada.jobs("--all")) == 3 and "n" in ada.nodes()
    ada.qs("why", long), ada.qs("logs", f"{short}.0")

    kill_and_wait(ada.pids()["qm"])
    ada.qs("pool", "start")
    stall(disk)
    ada.run("sleep", LEASE_S + 2)  # A lease that was not renewed would have ended.
    assert is_alive(pid_in(ada.cwd / "pid")) and is_stalled(ada) and waiter.poll() is None

    disk.free()
    gate.open()
    assert waiter.wait(120) == 0 and b"disk is full" in waiter.stderr.read()
    assert [len(ada.qs("logs", f"{short}.{n}").raw) for n in (0, 1)] == [5, 200_000]
    assert [ad["NumJobStarts"] for ad in ada.jobs("--all")] == [1, 1, 1]
    assert len(lines(ada.cwd / "starts")) == 2


def test_a_submission_that_the_disk_fills_under_is_stored_or_announced(ada, disk):
    ada.qs("pool", "start", "--cpus", "0")
    (disk.inside / "store.reserve").unlink()
    # What a quota does: the disk shows room, and writes fail.
    limit = f"--fsize={(disk.inside / 'store.sqlite-wal').stat().st_size}:"
    ada.run("prlimit", "--pid", qm := ada.pids()["qm"], limit)
    said = ada.qs("submit", "--", "true", status=1).err
    assert "submission 1 was taken but is not yet stored" in said and "qs jobs 1" in said
    assert refuses(ada)
    ada.run("prlimit", "--pid", qm, "--fsize=unlimited:")
    until(lambda: not is_stalled(ada))
    os.kill(qm, signal.SIGKILL)
    assert [ad["ClusterId"] for ad in ada.jobs("--all")] == [1]


def test_a_personal_pool_stops_and_starts_on_a_full_disk_and_fails_no_job(ada, disk, gate):
    ada.qs("pool", "start", "--cpus", "1")
    first = ada.sh(f"echo early; {gate.wait}")
    until(lambda: ada.qs("logs", first).out)
    queued = ada.sh("echo {}", "--array", "1-3")
    stall(disk)
    gate.open()
    until(lambda: is_stalled(ada))
    ada.qs("pool", "stop", "--now")
    disk.fill()
    ada.qs("pool", "start")
    assert refuses(ada) and ada.states(queued) == ["idle"] * 3

    disk.free()
    ada.qs("wait", first, queued)
    assert ada.qs("logs", first).out == "early\n" and ada.job(first)["NumJobStarts"] == 1
    assert ada.qs("logs", f"{queued}.2").out == "3\n"


def test_a_workflow_waits_for_room_and_fails_no_node(ada, disk, gate):
    ada.qs("pool", "start", "--cpus", "1")
    (ada.cwd / "a.sub").write_text(
        f"executable = /bin/sh\narguments = \"-c '{gate.wait}'\"\nqueue\n"
    )
    (ada.cwd / "w.dag").write_text("JOB A a.sub\nJOB B a.sub\nPARENT A CHILD B\n")
    workflow = ada.submit("w.dag")
    until(lambda: ada.states(f"{workflow}/A") == ["running"])
    (log,) = disk.inside.glob("couriers/*/courier.log")
    with log.open("a") as file:  # So that its last block has room for the complaint.
        file.write("\n")
    disk.fill()
    gate.open()
    until(lambda: "disk is full" in log.read_text())
    disk.free()
    ada.qs("wait", workflow)


def test_a_node_with_a_full_disk_takes_no_jobs_until_it_has_room(lab):
    with contextlib.closing(SmallDisk(lab.root / "n", "8M")) as disk:
        words = ("--join", lab.node_token, "--dir", lab.root / "n", "--name", "n", "--single-user")
        qd = lab.daemon("n", "qd", *words, prefix=disk.prefix)
        until(lambda: "n" in lab.nodes())
        disk.fill()
        job = lab.sh("echo {}", "--array", "1-3")
        until(lambda: lab.nodes()["n"].get("StateReason") == "its disk is full")
        assert lab.states(job) == ["idle"] * 3
        disk.free()
        lab.qs("wait", job)
        assert lab.qs("logs", f"{job}.0").out == "1\n"
        qd.terminate()
        qd.wait(60)


def _items(user, *items):
    (path := user.cwd / "items").write_text("".join(f"{item}\n" for item in items))
    return path
