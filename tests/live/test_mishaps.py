"""Slips of the user's hand, and surroundings that are not as they should be."""

import os
import pty
import shutil
import signal

import pytest

from tests.live.rig import is_alive, kill_and_wait, until


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--env"], "--env needs a value"),
        (["--stdout=--"], "--stdout needs a value"),
        (["--stderr", "/dev/stdout"], "means nothing on the job's node"),
        (["--memory", "999999999999P"], "past the limit"),
        (["--time", "999999999999w"], "past the limit"),
        (["--array", "1-x"], "--array: "),
    ],
)
def test_a_bad_option_is_named(user, options, cause):
    assert cause in user.qs("run", *options, "--", "true", status=2).err


def test_dev_stdout_is_the_callers_own(user):
    assert user.qs("run", "--stdout", "/dev/stdout", "--", "echo", "hi").out == "hi\n"


def test_a_name_given_as_an_attribute_is_listed(user):
    user.submit("--hold", "--attr", 'JobBatchName="fit"', "--", "true")
    user.submit("--hold", "--attr", "JobBatchName=1 + ProcId", "--", "true")
    user.submit("--hold", "--array", "1-2", "--", "echo", "n{}")
    assert all(name in user.qs("jobs").out for name in ("fit", "1 + ProcId", "n{}"))


def test_a_job_gets_no_locale_that_its_submitter_lacked(user):
    bare = ("env", "-u", "LANG", "-u", "LC_ALL", "-u", "LC_CTYPE")
    assert "LC_CTYPE" not in user.qs("run", "--", "env", prefix=bare).out


def test_an_old_file_is_not_the_output_of_a_job_that_never_ran(user):
    (user.cwd / "o.txt").write_text("old")
    assert user.qs("logs", user.submit("--hold", "--stdout", "o.txt", "--", "true")).out == ""


def test_the_time_limit_covers_a_stream_that_will_not_open(user):
    os.mkfifo(user.cwd / "fifo")
    waited = user.qs("submit", "--wait", "--time", "1s", "--stdout", "fifo", "--", "true", status=1)
    assert "within the job's time limit" in waited.err


def test_ctrl_c_on_a_terminal_also_stops_the_script_around_qs_run(user):
    keyboard, terminal = pty.openpty()
    loop = "for i in 1 2; do qs run -- sh -c 'touch began; exec sleep 600'; touch went-on; done"
    script = user.start("setsid", "--ctty", "bash", "-c", loop, stdin=terminal)
    until((user.cwd / "began").exists)
    os.write(keyboard, b"\x03")
    assert script.wait(60) == -signal.SIGINT and not (user.cwd / "went-on").exists()
    os.close(keyboard)
    os.close(terminal)


def test_the_queue_can_be_used_while_the_personal_node_cannot_start(newcomer):
    cluster = newcomer.submit("--hold", "--", "true")
    (newcomer.home / "qd.toml").write_text("cpsu = 1\n")
    kill_and_wait(newcomer.pids()["qd"])
    cancelled = newcomer.qs("cancel", cluster).err
    assert "did you mean cpus" in cancelled and "cancelled 1 job" in cancelled
    newcomer.qs("pool", "stop")
    assert not any(newcomer.pids().values())


def test_a_node_directory_whose_name_is_not_utf8_is_refused(newcomer):
    newcomer.home = newcomer.home.with_name(os.fsdecode(b"caf\xe9"))
    newcomer.env["QYARD_HOME"] = str(newcomer.home)
    refused = newcomer.qs("pool", "start", status=None)
    assert refused.returncode and "is not UTF-8" in refused.err and "QYARD_HOME" in refused.err


def test_daemons_whose_directory_is_deleted_stop(newcomer):
    newcomer.sh("touch began; sleep 300")
    until((newcomer.cwd / "began").exists)
    pids = newcomer.pids().values()
    shutil.rmtree(newcomer.home)
    until(lambda: not any(map(is_alive, pids)) and not newcomer.leftovers())


def test_what_a_job_wrote_survives_the_death_of_qe(newcomer):
    cluster = newcomer.sh("echo precious; touch began; sleep 300", "--no-rerun")
    until((newcomer.cwd / "began").exists)
    pids = newcomer.pids()
    kill_and_wait(pids["qe"])
    until(lambda: not is_alive(pids["qd"]))
    newcomer.qs("wait", cluster, status=1)
    assert newcomer.qs("logs", cluster).out == "precious\n"


def test_settings_copied_from_a_web_page_are_read(newcomer):
    newcomer.home.mkdir()
    (newcomer.home / "qd.toml").write_text('\ufeffcpus\xa0=\xa0"3"\r\n')
    assert [node["Cpus"] for node in newcomer.nodes().values()] == [3]
