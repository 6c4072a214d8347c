"""The tab key, in real shells."""

import shutil

import pytest

from tests.data import need

SHELLS = {"bash": ("bash", "--norc", "--noprofile"), "zsh": ("zsh", "-f")}
SET_UP = {
    "bash": "unset HISTFILE",
    "zsh": "bindkey -e; autoload -Uz compinit; compinit -D -u",
}
# What is typed before the tab, and the words that the line then has.
CASES = {
    "qs subm": "qs submit",
    "qs --pool personal pool sta\tr": "qs --pool personal pool start",
    "qs submit --each-l": "qs submit --each-line",
    "qs submit --name 'a b' --each-line some": "qs submit --name a b --each-line some items",
    "qs usage --by=we": "qs usage --by=week",
    "qs submit --on no": "qs submit --on node",
    "qs run -- sha512s": "qs run -- sha512sum",
    "qs why la": "qs why last",
    "qs submit --cpus so": "qs submit --cpus so",
    "qd --vnt": "qd --vntype",
}


@pytest.fixture
def lab(shared_lab):
    (shared_lab.cwd / "some items").touch()
    shared_lab.sh("true")
    return shared_lab


@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_completes_commands_options_files_and_names(lab, at_terminal, shell):
    need(shutil.which(shell), shell)
    keyboard = at_terminal(lab, *SHELLS[shell])
    keyboard.type(f'{SET_UP[shell]}; eval "$(qs completion {shell})"; echo "rea"dy\n')
    keyboard.expect("ready")
    for typed, words in CASES.items():
        keyboard.type(f"{typed}\t\x01echo 'go't \x05 end\n")  # Ctrl-A and Ctrl-E go to the ends.
        assert keyboard.expect("got (.*) end")[1].decode() == words
    keyboard.type("exit\n")
    assert keyboard.process.wait(60) == 0


def test_fish_is_offered_the_same_with_their_meanings(lab):
    need(shutil.which("fish"), "fish")
    lines = ("qs subm", "qs submit --each-line some", "qs submit --on n", "qs run -- sha512s")
    script = "qs completion fish | source; for line in $argv; complete -C $line; end"
    own = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(lab.cwd))
    offered = lab.run("fish", "--no-config", "-c", script, *lines, env=own).out.splitlines()
    assert [line.split("\t")[0] for line in offered] == [
        "submit",
        "some items",
        "node",
        "sha512sum",
    ]
    assert "queue a command" in offered[0]


def test_jobs_come_from_the_pool_that_is_named_and_no_pool_is_started(lab, newcomer):
    def offered(line):
        return newcomer.qs("completion", "bash", "--line", line).out.splitlines()[1:]

    job = lab.sh("true", "--hold", "--name", "a\n$(b)")
    assert offered("qs cancel ") == [] and not newcomer.home.exists()
    assert f"{job}\ta\\n$(b)" in offered(f"qs cancel --pool {lab.pool} ")
    assert "node" in [line.split()[0] for line in offered(f"qm drain {lab.pool} ")]
