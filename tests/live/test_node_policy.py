"""A node's own policy, on real processes."""

import os
import sys
import time

import psutil
import pytest

from tests.live.nodes import join, reload, replace_text
from tests.live.rig import is_alive, kill_and_wait, lines, pid_in, until

LECTURE = {
    "Friend": 'Owner == "tannenba"',
    "ResearchGroup": '(Owner == "jbasney"\n || Owner == "raman")',
    "Trusted": 'Owner != "rival"',
    "Requirements": "Trusted && ( ResearchGroup\n || LoadAvg < 0.3 &&\n KeyboardIdle > 15*60 )",
    "Rank": "Friend + ResearchGroup*10",
}
DESK = '[probes.desk]\ncommand = "cat ../desk"\nperiod = 0.1\n'


def set_desk(lab, idle_s):
    replace_text(lab.root / "desk", f"LoadAvg = 0.1\nKeyboardIdle = {idle_s}\n")


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("given_in", ["file", "options"])
def test_the_lectures_policy_works_as_written(lab, given_in):
    set_desk(lab, 0)
    if given_in == "file":
        join(
            lab, "n", DESK + "[attrs]\n" + "".join(f"{k} = '''{v}'''\n" for k, v in LECTURE.items())
        )
    else:
        join(lab, "n", DESK, *(f"--attr={name}={text}" for name, text in LECTURE.items()))
    clusters = {}
    for owner in ("rival", "stranger", "tannenba", "raman"):
        env = {"QYARD_POOL": str(lab.token("--user", owner))}
        job = ("--cpus", 2, "--", "sh", "-c", f"echo {owner} >> ran")
        clusters[owner] = lab.submit(*job, env=env)
    lab.qs("wait", clusters["raman"])
    assert lines(lab.cwd / "ran") == ["raman"]
    set_desk(lab, 1_000)
    lab.qs("wait", clusters["stranger"], clusters["tannenba"])
    assert set(lines(lab.cwd / "ran")) == {"raman", "stranger", "tannenba"}  # Rank may preempt.
    assert lab.states(clusters["rival"]) == ["idle"]


def test_typing_suspends_every_process_and_the_time_limit(lab):
    keyboard, terminal = os.openpty()
    os.utime(terminal, (0, 0))
    watched = f'console_devices = ["{os.ttyname(terminal)}"]\n'
    join(lab, "n", watched + 'suspend = "KeyboardIdle < 30"\ncontinue = "KeyboardIdle > 900"')
    stubborn = "setsid sh -c 'trap \"\" TSTP; echo $$ > child; exec sleep 300' &"
    script = f"trap 'touch warned' TSTP; {stubborn} echo $$ > pid; until wait; do :; done"
    cluster = lab.sh(script, "--time", "4s")
    pids = [pid_in(lab.cwd / name) for name in ("pid", "child")]
    limit_at = time.monotonic() + 4
    os.write(keyboard, b"hello\n")
    os.read(terminal, 100)
    until(lambda: all(map(is_stopped, pids)) and lab.states(cluster) == ["suspended"])
    kill_and_wait(lab.qds["n"].pid)
    lab.join("n")
    until(lambda: time.monotonic() > limit_at)
    assert (lab.cwd / "warned").exists() and all(map(is_stopped, pids))
    reload(lab, "n", watched)
    until(lambda: not any(map(is_stopped, pids)))
    lab.qs("wait", cluster, status=1)
    assert lab.job(cluster)["FailureCause"] == "time"
    os.close(keyboard)
    os.close(terminal)


def test_an_evicted_job_is_warned_then_killed_and_runs_elsewhere(lab):
    set_desk(lab, 1_000)
    policy = 'suspend = "KeyboardIdle < 60"\nevict = "TotalJobSuspendTime >= 1"\n'
    join(lab, "workstation", f'{policy}warning_signal = "USR1"\nkill_grace = "1s"\n{DESK}')
    program = """if True:
        import os, signal
        signal.signal(signal.SIGUSR1, lambda *_: open("checkpoint", "w"))
        if not os.path.exists("checkpoint"):
            print(os.getpid(), file=open("pid", "w"), flush=True)
            while True:
                signal.pause()
        print(os.environ["QYARD_NODE"])"""
    cluster = lab.submit("--", sys.executable, "-c", program)
    pid = pid_in(lab.cwd / "pid")
    join(lab, "spare")
    set_desk(lab, 0)
    lab.qs("wait", cluster)
    assert lab.qs("logs", cluster).out == "spare\n" and not is_alive(pid)


def test_a_job_that_may_not_run_again_fails_with_the_policy_that_evicted_it(lab):
    join(lab, "n", 'evict = "TotalJobRunTime >= 1"')
    cluster = lab.sh("sleep 300", "--no-rerun")
    lab.qs("wait", cluster, status=1)
    assert "TotalJobRunTime >= 1" in lab.qs("why", cluster).out


def test_a_suspended_job_resumes_and_can_be_cancelled_with_its_warning(user):
    cluster = user.sh("trap 'touch warned; exit' TERM; echo $$ > pid; sleep 300 & wait")
    pid = pid_in(user.cwd / "pid")
    for command in ("suspend", "resume", "suspend"):
        user.qs(command, cluster)
        until(lambda command=command: is_stopped(pid) == (command == "suspend"))
    user.qs("cancel", cluster)
    until(lambda: not is_alive(pid))
    assert (user.cwd / "warned").exists()
