"""qs run --pty."""

import signal
from pathlib import Path

import psutil
import pytest

from tests.live.rig import is_alive, kill_and_wait, lines, until

RUN = ("qs", "run", "--pty")


def test_it_has_a_controlling_terminal_that_follows_the_window(user, at_terminal):
    script = (
        "trap 'stty size' WINCH; echo $TERM > /dev/tty; stty size; while :; do sleep 0.05; done"
    )
    keys = at_terminal(user, *RUN, "sh", "-c", script)
    keys.expect("vt220\r\n30 100\r\n")
    assert keys.is_raw()
    keys.resize(50, 132)
    keys.expect("50 132")
    keys.type("\x03")
    keys.finish()
    assert user.job("last")["ExitSignal"] == signal.SIGINT


def test_a_shell_has_job_control(user, at_terminal):
    keys = at_terminal(user, *RUN, "--env", "PS1=ready>", "bash", "--norc")
    keys.expect("ready>")
    keys.type("sh -c 'echo pid=$$; exec sleep 300'\r")
    sleeper = psutil.Process(int(keys.expect(r"pid=(\d+)\s")[1]))
    keys.type("\x1a")
    keys.expect("Stopped")
    keys.type("fg\r")
    until(lambda: sleeper.status() != psutil.STATUS_STOPPED)
    keys.type("\x03")
    until(lambda: not is_alive(sleeper.pid))
    keys.type("exit 7\r")
    assert keys.finish() == 7


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_to_qs_restores_the_terminal_and_ends_the_job(user, at_terminal, number):
    keys = at_terminal(user, *RUN, "sh", "-c", "echo pid=$$; exec sleep 300")
    pid = int(keys.expect(r"pid=(\d+)\s")[1])
    keys.process.send_signal(number)
    assert keys.finish() in (128 + number, -number)
    until(lambda: not is_alive(pid))


def test_a_stopped_qs_gives_the_terminal_back_meanwhile(user, at_terminal):
    script = "qs run --pty sh -c 'echo ready; head -n 1'; echo stopped; read go; fg"
    keys = at_terminal(user, "sh", "-mc", script)
    keys.expect("ready")
    psutil.Process(keys.process.pid).children()[0].send_signal(signal.SIGTSTP)
    keys.expect("stopped")
    assert keys.modes() == keys.first_modes
    keys.type("\r")
    until(keys.is_raw)
    keys.type("done\r")
    assert keys.finish() == 0


def test_a_failure_is_told_on_the_restored_terminal(user, at_terminal):
    keys = at_terminal(user, *RUN, "--no-check", "./absent")
    keys.expect("no such file\r\n")
    assert keys.finish() == 127


def test_ctrl_c_cancels_while_it_waits(user, at_terminal):
    keys = at_terminal(user, *RUN, "--require", "false", "true")
    keys.expect("Ctrl-C cancels")
    keys.type("\x03")
    keys.finish()
    assert user.states("last") == ["cancelled"]


def test_it_works_from_pipes_and_loses_no_output(user):
    done = user.run(*RUN, "sh", "-c", "test -t 0 && wc -c && seq 50000", stdin=b"half a line")
    assert done.out.split("\r\n")[:-1] == ["half a line11", *map(str, range(1, 50001))]
    assert "one run" in user.run(*RUN, "--array", "1-2", "true", status=2).err


@pytest.mark.parametrize("fence", [(), ("--memory", "100M")], ids=["signals", "freezer"])
def test_a_shell_does_not_take_a_suspension_for_ctrl_z(user, at_terminal, fence):
    keys = at_terminal(user, *RUN, *fence, "--env", "PS1=ready>", "bash", "--norc")
    keys.expect("ready>")
    keys.type("sh -c 'echo pid=$$; exec head -n 1'; exit $?\r")
    reader = psutil.Process(int(keys.expect(r"pid=(\d+)\s")[1]))
    until(lambda: user.states("last") == ["running"] and reader.name() == "head")
    until(lambda: reader.status() == psutil.STATUS_SLEEPING)
    user.qs("suspend", "last")
    until(lambda: reader.status() != psutil.STATUS_SLEEPING or is_frozen_on_v2(reader))
    user.qs("resume", "last")
    keys.type("on\r")
    assert keys.finish() == 0


def is_frozen_on_v2(process):
    group = Path(f"/proc/{process.pid}/cgroup").read_text().partition("0::")[2].strip()
    return "frozen 1" in lines(Path(f"/sys/fs/cgroup{group}/cgroup.events"))


def test_ctrl_c_works_again_when_the_node_is_gone(lab, at_terminal):
    lab.join("node")
    keys = at_terminal(lab, *RUN, "sh", "-c", "echo ready; sleep 300")
    keys.expect("ready")
    kill_and_wait(lab.qds["node"].pid, lab.qe("node"))
    until(lambda: not keys.is_raw())
    keys.type("\x03")
    assert keys.finish() == -signal.SIGINT
