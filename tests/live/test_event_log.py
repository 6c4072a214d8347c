"""The job event log of a real pool, as HTCondor's own readers see it."""

import contextlib
import fcntl
import os
import random
import re
import signal
import sqlite3

import pytest

from tests.live.event_logs import events, last, real, stories
from tests.live.rig import faked_clock, kill_and_wait, until

RAN = "submit execute terminated"


def submit_file(user, text):
    (user.cwd / "job.sub").write_text(text)
    done = user.qs("submit", "job.sub")
    assert done.err == ""
    return done.out.strip()


def test_a_job_leaves_its_exit_its_usage_and_its_resources(user):
    (user.cwd / "job.py").write_text(
        "import time\nheld = b'x' * (40 << 20)\nwhile time.process_time() < 1.2: pass\nexit(3)"
    )
    n = submit_file(
        user,
        """executable = /usr/bin/env
        arguments = python3 job.py
        getenv = true
        request_memory = 200
        request_disk = 5M
        log = job.$(Cluster).events
        submit_event_notes = step $(Process)
        submit_event_user_notes = für mich
        queue""",
    )
    user.qs("wait", n, status=1)
    log = user.cwd / f"job.{n}.events"
    submit, execute, size, end = events(log)
    assert (submit["LogNotes"], submit["UserNotes"]) == ("step 0", "für mich")
    ad = user.job(n)
    assert (execute["SlotName"], ad["UserLog"]) == (ad["LastRemoteHost"], str(log))
    assert size["MemoryUsage"] == end["MemoryUsage"] == ad["MemoryUsage"] >= 40
    assert (end["TerminatedNormally"], end["ReturnValue"]) == (True, 3)
    assert (end["RequestMemory"], end["Memory"], end["RequestDisk"]) == (200, 200, 5120)
    assert (end["RequestCpus"], end["Cpus"]) == (1, 1) and 0 < end["CpusUsage"] < 1.1
    assert end["RunRemoteUsage"].startswith(f"Usr 0 00:00:{int(ad['RemoteUserCpu']):02d}, ")


def test_condor_wait_on_the_next_line_waits_for_all_who_share_the_log(user, gate):
    log = user.cwd / "shared.events"
    first = user.sh(gate.wait, "--log", log.name)
    second = user.sh("true", "--log", log, "--array", "1-3", "--hold")
    assert sorted(stories(log)) == sorted([f"{first}.0", *(f"{second}.{n}" for n in range(3))])
    waiting = user.start(*real("condor_wait"), log)
    user.qs("release", second)
    user.qs("wait", second)
    assert waiting.poll() is None
    gate.open()
    assert (waiting.communicate(timeout=60)[0], waiting.returncode) == (b"All jobs done.\n", 0)
    assert set(stories(log).values()) == {RAN, "submit released execute terminated"}


def test_each_job_can_have_a_log_of_its_own_or_none(user):
    for name in ("a", "b"):
        (user.cwd / name).mkdir()
    lines = "executable = /bin/true\ninitialdir = $(dir)\nlog = é $(Process)\nqueue dir in a b\n"
    n = submit_file(user, lines + "initialdir = .\nlog = /dev/null\nqueue\nlog =\nqueue")
    user.qs("wait", n)
    assert stories(user.cwd / "a/é 0") == {f"{n}.0": RAN}
    assert stories(user.cwd / "b/é 1") == {f"{n}.1": RAN}
    assert sorted(os.listdir(user.cwd)) == ["a", "b", "job.sub"]


def test_what_its_owner_does_to_a_job_is_logged(user, gate):
    log = user.cwd / "events"
    n = user.sh(gate.wait, "--log", log)
    for action, state in [
        (None, "running"),
        ("suspend", "suspended"),
        ("resume", "running"),
        ("hold", "held"),
        ("release", "running"),
        ("cancel", "cancelled"),
    ]:
        if action:
            user.qs(action, n)
        until(lambda state=state: user.states(n) == [state])
    user.qs("wait", n, status=1)
    assert stories(log)[f"{n}.0"] == (
        "submit execute suspended unsuspended evicted held released execute evicted aborted"
    )
    held = last(log, "JOB_HELD")
    assert (held["HoldReasonCode"], "owner" in held["HoldReason"]) == (1, True)


def test_every_way_to_fail_ends_the_jobs_log_and_names_the_cause(user):
    def told(*words):
        n = user.submit("--log", log := user.cwd / f"{len(os.listdir(user.cwd))}", *words)
        user.qs("wait", n, status=1)
        return n, stories(log)[f"{n}.0"], events(log)

    n, story, found = told("--", "sh", "-c", "kill -9 $$")
    assert (story, found[-1]["TerminatedBySignal"]) == (RAN, 9)
    _, story, found = told("--after", n, "--", "true")
    assert story == "submit aborted" and "dependency" in found[-1]["Reason"]
    _, story, found = told("--no-check", "--", "./absent")
    assert story.endswith(" aborted") and "absent" in found[-1]["Reason"]
    n, story, found = told("--time", "0.2s", "--", "sleep", "60")
    assert story == "submit execute evicted aborted"
    assert found[-1]["Reason"] == user.job(n)["FailureMessage"]
    n, story, found = told("--retries", "1", "--", "sh", "-c", "exit 7")
    assert story == "submit execute evicted execute terminated"
    (again,) = (event for event in found if event["kind"] == "JOB_EVICTED")
    assert (again["TerminatedAndRequeued"], again["ReturnValue"]) == (True, 7)
    user.qs("retry", n)
    assert stories(user.cwd / "4")[f"{n}.0"].startswith(f"{story} submit")
    hog = "import time; x = b'x' * (200 << 20); time.sleep(60)"
    _, story, found = told("--memory", "40M", "--", "python", "-c", hog)
    assert story == "submit execute evicted aborted" and "memory" in found[-1]["Reason"]


def test_what_a_policy_does_is_logged_with_its_reason(user):
    def ended(lines, status):
        n = submit_file(user, f"executable = /bin/sh\nlog = $(Cluster)\n{lines}\nqueue")
        user.qs("wait", n, status=status)
        return stories(user.cwd / n)[f"{n}.0"], events(user.cwd / n)[-1]

    story, event = ended(
        """arguments = "-c 'exit 4'"
        on_exit_hold = ExitCode == 4
        on_exit_hold_reason = "it said\\nfour"
        on_exit_hold_subcode = 44""",
        status=1,
    )
    assert story == "submit execute evicted held" and event["HoldReason"].endswith("four")
    assert (event["HoldReasonCode"], event["HoldReasonSubCode"]) == (3, 44)
    running = """arguments = "-c 'exec sleep 60'"\n"""
    story, event = ended(running + "periodic_hold = JobStatus == 2", status=1)
    assert story == "submit execute evicted held" and "PeriodicHold" in event["HoldReason"]
    story, event = ended(running + "periodic_remove = JobStatus == 2", status=1)
    assert story == "submit execute evicted aborted" and "PeriodicRemove" in event["Reason"]
    story, event = ended(running + "allowed_execute_duration = 1", status=1)
    assert (story, event["HoldReasonCode"]) == ("submit execute evicted held", 47)
    story, _ = ended("on_exit_hold = NumJobStarts < 2\nperiodic_release = true", status=0)
    assert story == "submit execute evicted held released execute terminated"


def test_a_job_terminates_only_once_its_outputs_are_home(user, gate):
    log = user.cwd / "events"
    options = ("--log", log, "--array", "0-1", "--output", "out{}/result")
    n = user.sh(f"{gate.wait}; mkdir out{{}}; echo {{}} > out{{}}/result", *options)
    (user.cwd / "out0").write_text("in the way")
    gate.open()
    user.qs("wait", n, status=1)
    assert stories(log) == {f"{n}.0": "submit execute", f"{n}.1": RAN}
    (user.cwd / "out0").unlink()
    user.qs("wait", n)
    assert stories(log) == {f"{n}.0": RAN, f"{n}.1": RAN}


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent/x", "does not exist"), (".", "not a plain file"), ("pipe", "not a plain file")],
)
def test_a_log_that_cannot_be_written_is_refused(user, path, cause):
    os.mkfifo(user.cwd / "pipe")
    assert cause in user.qs("submit", "--log", path, "--", "true", status=2).err
    assert user.jobs() == []


def test_a_log_that_breaks_later_blocks_no_job_and_no_other_log(user):
    for name in ("0", "1"):
        (user.cwd / name).mkdir()
    n = user.sh("true", "--array", "0-1", "--log", "{}/events", "--hold")
    (user.cwd / "0").rename(user.cwd / "away")
    user.qs("release", n)
    assert "0/events: No such file" in user.qs("wait", n).err
    assert stories(user.cwd / "1/events") == {f"{n}.1": "submit released execute terminated"}
    assert "0/events: No such file" in user.qs("why", n).out
    (user.cwd / "away").rename(user.cwd / "0")
    assert user.qs("wait", n).err == ""
    assert stories(user.cwd / "0/events") == {f"{n}.0": "submit released execute terminated"}


def test_condor_userlog_reads_it_and_amounts_are_whole_numbers(user):
    n = user.sh("true", "--log", "events", "--memory", "64M", "--wait")
    summary = user.run(*real("condor_userlog"), "events").out
    assert f"{n}.0" in summary.split() and user.job(n)["LastRemoteHost"][:15] in summary
    assert re.search(r"Memory \(MB\) +: +\d+ +64 +64 \n", (user.cwd / "events").read_text())


def test_events_that_cannot_be_written_are_dropped_after_a_week(lab):
    def restart_in(days):
        kill_and_wait(lab.qm.pid)
        lab.serve(env=faked_clock(FAKETIME=f"+{days}d"))

    (folder := lab.cwd / "logs").mkdir()
    n = lab.sh("true", "--log", "logs/events", "--hold")
    folder.rename(lab.cwd / "away")
    lab.qs("cancel", n)
    restart_in(6)
    assert "logs/events: No such file" in lab.qs("wait", n, status=1).err
    restart_in(8)
    assert "logs/events" not in lab.qs("wait", n, status=1).err
    (lab.cwd / "away").rename(folder)
    restart_in(8)
    lab.qs("wait", n, status=1)
    assert stories(folder / "events") == {f"{n}.0": "submit"}


def test_a_foreground_job_has_its_log_when_qs_run_returns(user):
    user.qs("run", "--log", "events", "--", "true")
    assert list(stories(user.cwd / "events").values()) == [RAN]


def test_python_takes_a_log_and_a_name_that_is_not_utf8(user):
    code = "import qyard; assert qyard.connect().submit(['true'], log='\\udcff').wait()"
    user.run("python", "-c", code)
    os.rename(os.fsencode(user.cwd) + b"/\xff", user.cwd / "events")
    assert list(stories(user.cwd / "events").values()) == [RAN]


def test_killing_qm_and_the_courier_loses_no_event_and_repeats_none(lab):
    lab.join("node")
    log, rng = lab.cwd / "events", random.Random(6)
    held = lab.sh("true", "--log", log, "--array", "1-5000", "--hold", "--require", "false")
    ran = lab.sh("sleep 0.03", "--log", log, "--array", "1-200")
    for turn in range(8):
        for action in ("release", "hold") if turn else ():
            lab.qs(action, f"{held}.0")
        size = log.stat().st_size
        lab.qs("cancel", "--where", f"ClusterId == {held} && ProcId % 8 == {7 - turn}")
        until(lambda size=size: lab.qs("status", ran) and log.stat().st_size > size)
        if turn % 3 == 2:
            kill_and_wait(lab.qm.pid)
            lab.serve()
        for courier in lab.couriers() * (turn % 3 < 2 or rng.random() < 0.5):
            courier.send_signal(signal.SIGKILL)
    lab.qs("wait", held, ran, status=1)
    told = stories(log)
    assert told.pop(f"{held}.0").count("held") == 7
    assert [told.pop(f"{ran}.{n}") for n in range(200)] == [RAN] * 200
    assert list(told.values()) == ["submit aborted"] * 4999


@pytest.mark.parametrize("cut_bytes", [0, 30])
def test_events_that_were_written_but_not_signed_for_are_not_repeated(lab, cut_bytes):
    log = lab.cwd / "events"
    n = lab.sh("true", "--log", log, "--array", "1-3", "--hold")
    (courier,), size = lab.couriers(), log.stat().st_size
    with log.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        lab.qs("cancel", n)
        until(lambda: str(log) in [one.path for one in courier.open_files()])
        lab.qm.send_signal(signal.SIGSTOP)
    until(lambda: log.stat().st_size > size)
    kill_and_wait(lab.qm.pid, courier.pid)
    os.truncate(log, log.stat().st_size - cut_bytes)
    lab.env["TZ"] = "XYZ-5"
    lab.serve()
    with log.open("a") as file:
        if cut_bytes:  # A try that fails must not forget what the first has written.
            fcntl.flock(file, fcntl.LOCK_EX)
            assert "keeps it locked" in lab.qs("wait", n, status=1).err
    lab.qs("wait", n, status=1)
    assert list(stories(log).values()) == ["submit aborted"] * 3
    with contextlib.closing(sqlite3.connect(lab.pool / "store.sqlite")) as store:
        query = "SELECT cluster FROM events UNION SELECT cluster FROM pages"
        assert store.execute(query).fetchall() == []
