"""qs exec."""

import os
import signal
import subprocess

import pytest

from tests.cgroups.host import need_cgroups
from tests.data import need
from tests.live.rig import is_alive, pid_in, until

IDLE = "echo $$ > pid; until [ -e stop ]; do sleep 0.02; done"


def running(user, *options, script=IDLE):
    for name in ("pid", "stop"):
        (user.cwd / name).unlink(missing_ok=True)
    job = user.sh(script, *options)
    until(lambda: user.states(job) == ["running"])
    return job


def test_it_has_the_jobs_surroundings_and_leaves_its_result_alone(user):
    job = running(user, "--env", "A=the job's", "--memory", "30M")
    script = 'cat; echo "$A $QYARD_JOB_ID $PWD" >&2; setsid sleep 300 & echo $! > left; exit 7'
    data = bytes(range(256)) * 9999
    done = user.qs("exec", job, "--", "sh", "-c", script, stdin=data, status=7, env={"A": "qs's"})
    assert (done.raw, done.err) == (data, f"the job's {job}.0 {user.cwd}\n")
    assert not is_alive(pid_in(user.cwd / "left"))
    user.qs("exec", "last", "sh", "-c", "kill -KILL 0", status=137)
    assert "no such program" in user.qs("exec", job, "absent", status=127).err
    user.qs("exec", job, "touch", "stop")
    user.qs("wait", job)
    assert user.qs("logs", job).out == "" and user.job(job)["NumJobStarts"] == 1


def test_it_sees_the_sandbox(user):
    (user.cwd / "in").write_text("carried")
    job = running(user, "--input", "in")
    where, text = user.qs("exec", job, "--", "sh", "-c", "pwd; cat in").out.split()
    assert text == "carried" and where != str(user.cwd)


def test_it_ends_with_the_job_or_with_qs(user):
    job = running(user)
    command = ("qs", "exec", job, "sh", "-c", "echo $$; exec sleep 300")
    visits = [user.start(*command, env={"TMPDIR": "."}) for _ in range(3)]
    pids = [int(visit.stdout.readline()) for visit in visits]
    visits[0].kill()
    until(lambda: not is_alive(pids[0]))
    visits[1].send_signal(signal.SIGINT)
    assert visits[1].wait() == 130 and is_alive(pids[2])
    (user.cwd / "stop").touch()
    assert visits[2].wait() and b"has ended" in visits[2].stderr.read()
    user.qs("wait", job)
    assert not is_alive(pids[2])


def test_it_does_not_hold_the_streams_of_a_foreground_job(user):
    run = user.start("qs", "run", "sh", "-c", "echo ready; cat", stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    until(lambda: user.states("last") == ["running"])
    visit = user.start("qs", "exec", "last", "sh", "-c", "echo in; sleep 300")
    assert visit.stdout.readline() == b"in\n"
    assert run.communicate(b"all", 30) == (b"all", b"") and run.returncode == 0


def test_with_a_terminal(user, at_terminal):
    job = running(user, "--env", "TERM=dumb")
    script = "trap 'exit 3' INT; echo $TERM $(stty size) > /dev/tty; sleep 300 & wait"
    keys = at_terminal(user, "qs", "exec", job, "--pty", "--", "sh", "-c", script)
    keys.expect("vt220 30 100")
    keys.type("\x03")
    assert keys.finish() == 3 and user.states(job) == ["running"]


def test_it_needs_one_running_job(user):
    held = user.sh("true", "--hold", "--array", "1-2")
    assert "is 2 jobs" in user.qs("exec", held, "true", status=2).err
    assert "is held, not running" in user.qs("exec", f"{held}.1", "true", status=1).err
    assert "there is no job" in user.qs("exec", "999999", "true", status=1).err
    assert "a command are needed" in user.qs("exec", held, status=2).err


def test_on_a_shared_node_it_is_for_the_owner_alone_in_the_jobs_cgroups(campus, at_terminal):
    ada, bob = campus.member("ada"), campus.member("bob")
    job = running(ada, "--memory", "100M")
    script = (
        "id -un; cat /proc/$(cat pid)/cgroup > its; cmp its /proc/self/cgroup; ls /proc/self/fd"
    )
    pid_in(ada.cwd / "pid")
    assert ada.qs("exec", job, "sh", "-c", script).out.split() == ["ada", "0", "1", "2", "3"]
    assert f"{job}.0-" in (ada.cwd / "its").read_text()
    keys = at_terminal(ada, "qs", "exec", "--pty", job, "sh", "-c", "stat -c owner=%U $(tty)")
    keys.expect("owner=ada")
    assert keys.finish() == 0
    bob.qs("exec", job, "touch", "intruded", status=1)
    assert "only its owner" in campus.qs("exec", job, "touch", "intruded", status=1).err
    assert not (ada.cwd / "intruded").exists()


@pytest.fixture(params=["cgroups", "polling"])
def limited(request):
    """Somebody whose jobs are held to their memory in that way."""
    if request.param == "cgroups":
        need_cgroups()
        return request.getfixturevalue("campus").member("ada")
    need(os.geteuid() == 0, "root, to hide the cgroups from a node")
    lab = request.getfixturevalue("lab")
    hidden = 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"'
    lab.join("node", prefix=("unshare", "-m", "sh", "-c", hidden, "sh"))
    assert not lab.nodes()["node"].get("CgroupControllers")
    return lab


def test_a_lack_of_memory_falls_on_the_command_unless_it_is_the_jobs_own(limited):
    hog = "dd if=/dev/zero of=/dev/null bs=300M count=1000"
    job = running(limited, "--memory", "50M")
    assert "ran out of memory (limit 50M)" in limited.qs("exec", job, *hog.split(), status=137).err
    assert not limited.qs("exec", job, "false", status=1).err
    limited.qs("exec", job, "touch", "stop")
    limited.qs("wait", job)

    job = running(limited, "--memory", "50M", script=f"{IDLE}; {hog}")
    pid_in(limited.cwd / "pid")
    limited.qs("exec", job, "sh", "-c", "touch stop; sleep 300", status=None)
    limited.qs("wait", job, status=1)
    assert limited.job(job)["FailureCause"] == "memory"
