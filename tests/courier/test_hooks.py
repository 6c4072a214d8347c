"""Workflows' scripts and their keepers, on real processes."""

import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from qyard.courier.workflows.hooks import order_for
from qyard.courier.workflows.lanes import BRISK_AT_ONCE, Lanes
from qyard.courier.workflows.slips import Slip, slips_in
from qyard.host.keeper import MAX_STDERR_BYTES
from qyard.model.errors import InputError, RefusedError
from qyard.model.steps import Context, Step
from qyard.model.workflow import Hook, Node, Settings
from tests.live.rig import Gate, is_alive, kill_and_wait, lines, pid_in, until

KEY = (7, "a/b c")
# It says when it is ready, and dies after that many calls and returns of any function.
COURIER = """
import os, sys
from qyard.courier.workflows.slips import Slip
directory, fuse = sys.argv[1], int(sys.argv[2])
order = ([b"./script"], os.fsencode(directory), {b"PATH": os.environb[b"PATH"]}, 0o22, None)
def burn(*_):
    global fuse
    if not (fuse := fuse - 1):
        os.kill(os.getpid(), 9)
def ordered():
    sys.setprofile(burn)
    return order
print(Slip(directory, (7, "a/b c")).see_through(ordered))
"""


@pytest.fixture
def gate(tmp_path):
    made = Gate(tmp_path)
    yield made
    made.open()


def script(directory, text, name="script"):
    (directory / name).write_text(f"#!/bin/sh\n{text}\n")
    (directory / name).chmod(0o755)


def order(directory, *argv, debug=None, facts=None, umask=0o022, **environment):
    step = Step(
        *KEY, "post", Node("A", post=Hook(argv or ("script",), debug=debug)), None, facts or {}
    )
    context = Context(Settings(str(directory)), {"PATH": os.environ["PATH"], **environment}, umask)
    return partial(order_for, step, context)


def run(directory, *argv, **options):
    return Slip(str(directory), KEY).see_through(order(directory, *argv, **options))


def courier(directory, fuse=0):
    return subprocess.Popen([sys.executable, "-c", COURIER, directory, str(fuse)], stdout=-1)


def test_macros_are_whole_arguments_and_no_shell_sees_them(tmp_path):
    script(tmp_path, 'printf "%s\\n" "$@" "$PWD" "$MINE" "${HOME-unset}" $(umask) > seen')
    words = ("$JOB", "$node", "$RETURN", "x$RETURN", "$RETURN.log", "$HOME", "*", ";", "\udce9")
    assert run(tmp_path, "script", *words, facts={"RETURN": "-9"}, umask=0o027, MINE="é") == (0, "")
    seen = os.fsdecode((tmp_path / "seen").read_bytes()).splitlines()
    assert seen == ["A", "A", "-9", *words[3:], str(tmp_path), "é", "unset", "0027"]


def test_a_script_inherits_no_ignored_signal_and_no_open_file(tmp_path):
    script(tmp_path, "grep SigIgn /proc/$$/status >&2; readlink /proc/$$/fd/* >&2; exit 1")
    ignored, *files = run(tmp_path)[1].splitlines()
    assert int(ignored.split()[1], 16) & 0x7FFFFFFF == 0
    assert not [name for name in files if "/7-" in name] and files[0] == os.devnull


def test_a_failed_script_leaves_the_end_of_its_stderr(tmp_path):
    script(tmp_path, "seq 300000; seq 300000 >&2; echo last words >&2; kill -USR1 $$")
    code, complaint = run(tmp_path)
    assert code == -signal.SIGUSR1 and MAX_STDERR_BYTES - 3 < len(complaint) < MAX_STDERR_BYTES
    assert complaint.endswith("300000\nlast words")


@pytest.mark.parametrize(
    ("streams", "kept"), [("all", "o\ne\n"), ("stdout", "o\n"), ("stderr", "e\n")]
)
def test_a_debug_file_gains_a_heading_and_the_output(tmp_path, streams, kept):
    script(tmp_path, "echo e >&2; echo o; exit 3")
    (tmp_path / "debug").write_text("before\n")
    assert run(tmp_path, "script", "$JOB", debug=("debug", streams)) == (3, "e")
    before, heading, rest = (tmp_path / "debug").read_text().split("\n", 2)
    assert heading.startswith("*** Node=A Type=POST ExitCode=3 Completion=")
    assert (before, rest) == ("before", kept) and heading.endswith("script A'")


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (None, 0, "no such file"),
        (b"#!/bin/sh\n", 0o644, "chmod +x"),
        (b"#!/bin/sh\r\ntrue\r\n", 0o755, "CRLF"),
        (b"#!/no/such/sh\n", 0o755, "/no/such/sh does not exist"),
    ],
)
def test_a_script_that_cannot_start_says_why(tmp_path, content, mode, cause):
    if content:
        (tmp_path / "pre.sh").write_bytes(content)
        (tmp_path / "pre.sh").chmod(mode)
    with pytest.raises(InputError) as raised:
        run(tmp_path, "pre.sh")
    assert cause in str(raised.value) and "pre.sh" in str(raised.value)


def test_what_the_kernel_refuses_to_run_fails_with_its_reason(tmp_path):
    (tmp_path / "script").write_bytes(b"\0\0\0")
    (tmp_path / "script").chmod(0o755)
    assert run(tmp_path) == (1, "cannot run ./script: Exec format error")


def test_the_directory_comes_before_the_path(tmp_path):
    assert run(tmp_path, "false")[0] == 1
    Slip(str(tmp_path), KEY).discard()
    script(tmp_path, "exit 5", "false")
    assert run(tmp_path, "false")[0] == 5


def test_a_finished_script_is_not_run_again_until_its_slip_is_discarded(tmp_path):
    script(tmp_path, "echo ran >> runs; exit 4")
    assert run(tmp_path) == run(tmp_path) == Slip(str(tmp_path), KEY).see_through(None) == (4, "")
    assert lines(tmp_path / "runs") == ["ran"] and slips_in(str(tmp_path)) == [KEY]
    Slip(str(tmp_path), KEY).discard()
    assert not slips_in(str(tmp_path))


def test_a_daemon_holds_nothing_up_and_can_go_on_writing(tmp_path, gate):
    script(tmp_path, f"({gate.wait}; echo one >&2; echo two >&2; echo alive > later) &")
    assert run(tmp_path) == (0, "")
    gate.open()
    assert until(lambda: lines(tmp_path / "later")) == ["alive"]


def test_withdrawal_kills_the_whole_group(tmp_path, gate):
    script(tmp_path, f"trap '' TERM; {gate.wait} & echo $! > child; wait")
    slip = Slip(str(tmp_path), KEY)
    with ThreadPoolExecutor() as threads:
        ending = threads.submit(slip.see_through, order(tmp_path))
        child = pid_in(tmp_path / "child")
        slip.withdraw()
        assert ending.result()[0] == -signal.SIGKILL
    until(lambda: not is_alive(child))


def test_a_script_ends_when_its_slip_is_deleted(tmp_path, gate):
    script(tmp_path, f"echo $$ > pid; {gate.wait}")
    with courier(tmp_path) as first:
        pid = pid_in(tmp_path / "pid")
        first.kill()
    Slip(str(tmp_path), KEY).discard()
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize("seed", range(4))
def test_couriers_that_die_at_any_moment_run_a_script_once(tmp_path, gate, seed):
    script(tmp_path, f"echo ran >> runs; {gate.wait}; echo said >&2; exit 6")
    rng, fuse = random.Random(seed), 0
    while not lines(tmp_path / "runs"):  # Ever later, so that one dies around the fork.
        with courier(tmp_path, fuse := fuse + rng.randrange(1, 60)) as doomed:
            until(lambda: doomed.poll() or lines(tmp_path / "runs"))
            doomed.kill()
    with courier(tmp_path) as one, courier(tmp_path) as other:
        gate.open()
        assert one.stdout.read() == other.stdout.read() == b"(6, 'said')\n"
    assert lines(tmp_path / "runs") == ["ran"]


def test_a_script_without_its_keeper_runs_again_only_when_all_of_it_has_gone(tmp_path, gate):
    script(
        tmp_path,
        "exec 9> twin; flock -n 9 || echo twin >> runs; echo begin >> runs\n"
        f"[ -e pid ] || {{ sleep 600 & echo $$ > pid; }}; {gate.wait}; echo end >> runs",
    )
    with ThreadPoolExecutor() as threads:
        ending = threads.submit(run, tmp_path)
        try:
            kill_and_wait(psutil.Process(pid_in(tmp_path / "pid")).ppid())
            with pytest.raises(TimeoutError):
                ending.result(0.3)
        finally:
            gate.open()
        assert ending.result() == (0, "")
    assert lines(tmp_path / "runs") == ["begin", "end"] * 2


def test_a_script_that_kills_its_keepers_is_given_up(tmp_path):
    script(tmp_path, "kill -9 $PPID")
    with pytest.raises(RefusedError, match="died 3 times"):
        run(tmp_path)


def test_slow_steps_keep_no_others_waiting():
    lanes, release, done = Lanes(), threading.Event(), []
    for _ in range(2 * BRISK_AT_ONCE):
        lanes.add(partial(release.wait))
    for number in range(200):
        lanes.add(partial(done.append, number))
    try:
        until(lambda: len(done) == 200)
    finally:
        release.set()
