"""Jobs from start to end, and what users can do to them on the way."""

import csv
import io
import os
import pty
import signal
import sys

import pytest

from tests.live.rig import is_alive, lines, pid_in, until

# Notes how many jobs are inside at once.
COUNT_PEERS = "mkdir in.{}; ls -d in.* | wc -l >> peers; sleep 0.05; rmdir in.{}"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("exit 3", {"FailureCause": "exit", "ExitCode": 3, "ExitBySignal": False}),
        ("kill -SEGV $$", {"FailureCause": "signal", "ExitSignal": 11, "ExitBySignal": True}),
        ("kill 0", {"FailureCause": "signal", "ExitSignal": 15, "NumJobStarts": 1}),
    ],
)
def test_a_failure_has_its_cause(user, script, expected):
    cluster = user.sh(script)
    assert f"{cluster}.0" in user.qs("wait", cluster, status=1).err
    assert user.qs("status", cluster).out == "failed\n"
    assert expected.items() <= user.job(cluster).items()
    assert int(cluster) in [ad["ClusterId"] for ad in user.jobs("--failed")]


def test_a_job_inherits_no_descriptor_and_no_ignored_signal(user):
    cluster = user.sh("ls /proc/$$/fd; exec grep -E 'Sig(Ign|Blk)' /proc/$$/status", "--wait")
    *descriptors, _, blocked, _, ignored = user.qs("logs", cluster).out.split()
    assert descriptors == ["0", "1", "2"]
    # glibc keeps signals 32 and 33 for itself.
    assert int(blocked, 16) == int(ignored, 16) & 0x7FFFFFFF == 0


def test_cpu_time_and_peak_memory_are_recorded(user):
    work = "import time\nx = b'x' * (100 << 20)\nwhile time.process_time() < 0.5: pass"
    ad = user.job(user.submit("--wait", "--", sys.executable, "-c", work))
    assert 0.49 <= ad["RemoteUserCpu"] + ad["RemoteSysCpu"] <= ad["RemoteWallClockTime"] + 0.05
    assert 100 <= ad["MemoryUsage"] <= 150


def test_a_tiny_job_is_not_charged_with_its_runners_memory(user):
    assert user.job(user.submit("--wait", "--", "true"))["MemoryUsage"] < 5


@pytest.mark.parametrize("limit", ["cpus", "memory", "max-running"])
def test_jobs_never_exceed_what_there_is(user, limit):
    (node,) = user.nodes().values()
    amount = {"cpus": 2, "memory": node["Memory"] // 2 + 1, "max-running": 1}[limit]
    user.sh(COUNT_PEERS, "--wait", "--array", "1-8", f"--{limit}", amount)
    assert lines(user.cwd / "peers") == ["1"] * 8


def test_both_slots_are_used_and_shown(user, gate):
    cluster = user.sh(gate.wait, "--array", "1-3", "--memory", "100M")
    until(lambda: user.states(cluster) == ["running", "running", "idle"])
    (node,) = user.nodes().values()
    assert (node["FreeCpus"], node["Memory"] - node["FreeMemory"]) == (0, 200)
    assert user.qs("jobs").out.splitlines()[1].split()[2:6] == ["3", "-", "1", "2"]
    assert user.qs("status", cluster).out == "running\n"


def test_a_job_that_fits_no_node_is_warned_about(user):
    assert "not enough cpus" in user.qs("submit", "--cpus", "3", "--", "true").err
    assert user.states("last") == ["idle"]


def test_higher_priority_goes_first(user, gate):
    blocker = user.sh(gate.wait, "--cpus", "2")
    until(lambda: user.states(blocker) == ["running"])
    ids = [user.sh(f"echo {p} >> order", "--cpus", "2", "--priority", p) for p in (0, -1, 5)]
    gate.open()
    user.qs("wait", *ids)
    assert lines(user.cwd / "order") == ["5", "0", "-1"]


def test_the_time_limit_ends_a_job_even_if_it_then_exits_well(user):
    cluster = user.sh("trap 'echo warned; exit 0' TERM; sleep 300 & wait", "--time", "1s")
    assert "time limit of 1s" in user.qs("wait", cluster, status=1).err
    assert user.job(cluster)["FailureCause"] == "time"
    assert user.qs("logs", cluster).out == "warned\n"


def test_a_job_that_ignores_the_warning_is_killed(user):
    cluster = user.sh("trap '' TERM; echo $$ > pid; exec sleep 300", "--time", "0.5s")
    user.qs("wait", cluster, status=1)
    assert not is_alive(pid_in(user.cwd / "pid"))


@pytest.mark.parametrize(
    "stray",
    [
        "setsid sleep 300 >/dev/null 2>&1 & echo $! > pid",
        "(env -i setsid sh -c 'trap \"\" TERM; sleep 300 & echo $! > pid' &);"
        " until [ -s pid ]; do :; done",
    ],
)
def test_no_process_outlives_its_job(user, stray):
    user.sh(f"{stray}; exit 0", "--wait")
    assert not is_alive(pid_in(user.cwd / "pid"))


def test_a_job_that_kills_its_runner_is_cleaned_up_and_run_again(user):
    script = "[ -e pid ] && exit; setsid sleep 300 & echo $! > pid; kill -9 $PPID; wait"
    assert user.job(user.sh(script, "--wait"))["NumJobStarts"] == 2
    assert not is_alive(pid_in(user.cwd / "pid"))


def test_retries_stop_at_success_or_at_their_number(user):
    script = "echo x >> tries.{}; [ $(wc -l < tries.{}) = {} ]"
    cluster = user.sh(script, "--array", "2,9", "--retries", "2")
    user.qs("wait", cluster, status=1)
    found = [(ad["JobState"], ad["NumJobStarts"]) for ad in user.jobs(cluster)]
    assert found == [("done", 2), ("failed", 3)]


def test_retry_runs_only_the_failed_with_new_requests(user):
    cluster = user.sh("echo {} >> ran; [ {} = 1 -o $QYARD_CPUS = 2 ]", "--array", "1-2")
    user.qs("wait", cluster, status=1)
    user.qs("retry", cluster, "--cpus", "2", "--memory", "1G")
    user.qs("wait", cluster)
    assert sorted(lines(user.cwd / "ran")) == ["1", "2", "2"]
    assert [ad.get("RequestMemory") for ad in user.jobs(cluster)] == [None, 1024]
    assert "nothing to retry" in user.qs("retry", cluster, status=1).err


def test_cancel_ends_the_whole_tree(user):
    cluster = user.sh("setsid sleep 300 & echo $! > pid; wait")
    pid = pid_in(user.cwd / "pid")
    user.qs("cancel", cluster)
    until(lambda: not is_alive(pid))
    assert "1 cancelled" in user.qs("wait", cluster, status=1).err
    assert user.qs("status", cluster).out == "failed\n"


def test_cancel_reaches_a_job_whose_runner_is_stuck(user):
    os.mkfifo(user.cwd / "fifo")
    cluster = user.sh("true", "--stdout", "fifo", "--cpus", "2")
    until(lambda: user.states(cluster) == ["running"])
    user.qs("cancel", cluster)
    user.sh("true", "--wait")


def test_hold_stops_a_job_and_release_starts_it_afresh(user):
    cluster = user.sh("[ -e pid ] && exit; echo $$ > pid; exec sleep 300")
    pid = pid_in(user.cwd / "pid")
    user.qs("hold", cluster)
    until(lambda: not is_alive(pid))
    assert "is held" in user.qs("wait", cluster, status=1).err
    user.qs("release", cluster)
    user.qs("wait", cluster)
    assert user.job(cluster)["NumJobStarts"] == 2


def test_single_jobs_of_a_huge_array_can_be_acted_on(user):
    cluster = user.sh("echo {}", "--array", "1-1000000", "--hold")
    user.qs("release", f"{cluster}.777776")
    user.qs("wait", f"{cluster}.777776")
    assert user.qs("logs", f"{cluster}.777776").out == "777777\n"
    assert "cancelled 999,999 jobs" in user.qs("cancel", cluster).err
    assert "no job" in user.qs("jobs", f"{cluster}.1000000", status=1).err


def test_where_selects_across_pages(user):
    cluster = user.sh("true", "--array", "1-2500", "--hold", "--attr", "Batch=7")
    user.qs("cancel", "--where", "Batch == 7 && ProcId % 1000 != 1")
    assert [ad["ProcId"] for ad in user.jobs()] == [1, 1001, 2001]
    assert [ad["ProcId"] for ad in user.jobs(cluster)] == list(range(2500))
    assert user.jobs(cluster, "--where", 'Item == "2002"', "--columns", "procid,Nope") == [
        {"procid": 2001, "Nope": None}
    ]


def test_listings_keep_users_text_as_text(user):
    name = "=fit(a,b) #2\x1b[31m"
    cluster = user.sh("true", "--hold", "--name", name, "--attr", 'Lab="Optics, Ltd|2"')
    assert user.job(cluster)["JobBatchName"] == name
    table = user.qs("jobs", "--csv", "--columns", "JobBatchName,Lab").out
    assert list(csv.reader(io.StringIO(table)))[1] == [f"'{name}", "Optics, Ltd|2"]
    assert "\x1b" not in user.qs("jobs").out
    assert 'Lab = "Optics, Ltd|2"\n' in user.qs("jobs", "--long").out


@pytest.mark.parametrize("where", [(), ("--stdout", "out")])
def test_logs_can_be_read_and_followed_while_a_job_runs(user, gate, where):
    cluster = user.sh(f"echo first; {gate.wait}; seq 100000", *where)
    follower = user.start("qs", "logs", "-f", cluster)
    assert follower.stdout.readline() == b"first\n"
    assert user.qs("logs", cluster).out == "first\n"
    gate.open()
    assert follower.stdout.read().split() == [b"%d" % n for n in range(1, 100_001)]
    assert follower.wait() == 0


def test_quiet_jobs_leave_no_files(user):
    before = len(list(user.home.rglob("*")))
    user.sh("echo {}", "--wait", "--array", "1-300")
    assert len(list(user.home.rglob("*"))) == before


def test_wait_draws_a_bar_on_a_terminal_and_ctrl_c_only_detaches(user, gate):
    cluster = user.sh(f"[ {{}} = 1 ] || {gate.wait}", "--array", "1-2")
    ours, theirs = pty.openpty()
    waiter = user.start(
        "qs", "wait", cluster, stderr=theirs, env={"TERM": "xterm", "NO_COLOR": "1"}
    )
    seen = b""
    while b"1/2" not in seen:
        seen += os.read(ours, 4096)
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait() == 130 and b"\x1b[3" not in seen
    os.close(ours)
    os.close(theirs)
    gate.open()
    user.qs("wait", cluster)
