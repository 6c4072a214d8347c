"""qs top, in a pipe and at a real terminal."""

import json
import signal

from qyard.cli.top_view import BAR_CELLS, _bar
from tests.live.rig import until


def test_in_a_pipe_it_prints_one_screen_in_which_names_are_text(user, gate):
    job = user.sh(f"[ {{}} = 1 ] || {gate.wait}", "--array", "1-5", "--name", "[red]fit\x1b[2J")

    def screen():
        shown = user.qs("top").out
        return "2 running, 2 waiting" in shown and "2 of 2 in use" in shown and shown

    shown = until(screen)
    row = next(line for line in shown.splitlines() if line.startswith(f"{job} "))
    assert row.split()[2:] == ["████▒▒▒▒▒▒▒▒········", "1/5", "2", "0", "0", "[red]fit\\x1b[2J"]
    assert f"{job}.1 " in shown and "\x1b" not in shown
    assert json.loads(user.qs("top", "--json").out)["submissions"][0]["counts"]["done"] == 1


def test_at_a_terminal_it_follows_keys_sizes_and_a_restart_and_leaves_all_as_it_was(
    lab, at_terminal
):
    keyboard = at_terminal(lab, "qs", "top", "--interval", "0.2s")
    keyboard.expect("Nodes  none")
    lab.sh("true", "--hold", "--name", "w" * 200)
    keyboard.expect("hhhhh.*w{9}")
    keyboard.resize(12, 30)
    keyboard.type("n")
    rows = keyboard.expect(
        r"\x1b\[H((?:(?!\x1b\[H|OWNER)[\s\S])*)q quit  a all  s submissions \x1b"
    )
    assert rows[1].count(b"\n") == 11 and b"NODE" in rows[1]
    keyboard.resize(30, 200)
    lab.qm.kill()
    lab.qm.wait()
    keyboard.expect("does not answer")
    lab.serve()
    keyboard.expect("u users")
    keyboard.type("q")
    keyboard.expect(r"\x1b\[\?1049l")
    assert keyboard.finish() == 0

    keyboard = at_terminal(lab, "qs", "top")
    keyboard.expect("u users")
    keyboard.process.terminate()
    keyboard.expect(r"\x1b\[\?1049l")
    assert keyboard.finish() == -signal.SIGTERM


def test_one_failure_in_a_million_shows_in_the_bar():
    bar = _bar({"done": 999_998, "failed": 1, "idle": 1}).plain
    assert bar == "█" * (BAR_CELLS - 2) + "x·"
