"""Every --help of the four programs."""

import re
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from qyard.cli.completing_words import PROGRAMS, grammar_of
from qyard.cli.program import Parser
from qyard.model.errors import InputError
from tests.manual import PAGES, examples, exchanges


def beneath(*command):
    yield command
    if not isinstance(grammar := grammar_of(command), Parser):
        for word in grammar:
            yield from beneath(*command, word)


COMMANDS = [" ".join(command) for name in PROGRAMS for command in beneath(name)]


class ParsedError(Exception):
    pass


def dispatch(words):
    return import_module(f"qyard.cli.{words[0]}").dispatch(words[1:])


def calls_in(example):
    """Of our programs, in a line that may have pipes, redirections and substitutions."""
    for line in (example, *re.findall(r"\$\((.*?)\)", example)):
        words, call = shlex.shlex(line, posix=True, punctuation_chars=True), []
        words.whitespace_split = True
        for word in (*words, ";"):
            if word in ("|", ">", "<", "&", "&&", ";"):
                yield from [call] * (bool(call) and call[0] in PROGRAMS)
                call = []
            else:
                call.append(word)


@pytest.fixture
def parsed_by(monkeypatch):
    """Gives the name of the command that has accepted these words, and runs nothing."""

    def read_and_stop(self, words):
        read(self, words)
        raise ParsedError(self.prog)

    def parse(call):
        with monkeypatch.context() as patch, pytest.raises(ParsedError) as stopped:
            patch.setattr(Parser, "read", read_and_stop)
            dispatch(call)
        return str(stopped.value)

    read = Parser.read
    return parse


def test_the_walk_reaches_commands_at_each_depth():
    assert {"qd", "qs wait", "qs pilots add", "qm salvage", "qe check-config"} <= {*COMMANDS}


@pytest.mark.parametrize("command", COMMANDS)
def test_it_has_an_example_of_itself_that_parses(command, capsys, parsed_by):
    with pytest.raises(SystemExit, match="0"):
        dispatch([*command.split(), "--help"])
    (example,) = re.findall(r"^example:\n  (.+)$", capsys.readouterr().out, re.MULTILINE)
    calls = [*calls_in(example)]
    assert calls
    assert all(parsed_by(call).startswith(command.removesuffix(" list")) for call in calls)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_in_the_manual_parses(page, parsed_by):
    typed = [one.text.replace("\\\n", "") for one in examples("sh", pages=[page])]
    typed += (line for one in examples("console", pages=[page]) for line, _ in exchanges(one.text))
    for line in "\n".join(typed).splitlines():
        for call in calls_in(line):
            assert parsed_by(call).split()[0] == call[0]


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("qs rm 1", "mean cancel"),
        ("qs queue", "mean jobs"),
        ("qm ls", "--help"),
        ("qs why", "last"),
    ],
)
def test_a_newcomers_guess_is_answered_with_what_to_type(words, fix):
    with pytest.raises(InputError) as refused:
        dispatch(words.split())
    assert fix in refused.value.fix


def test_help_as_a_command_only_helps():
    command = [sys.executable, "-m", "qyard.cli.qs", "help", "run", "--dry-run", "true"]
    assert subprocess.check_output(command, text=True).startswith("usage: qs run ")


def test_a_token_is_not_listed_and_made_at_once(tmp_path):
    with pytest.raises(InputError, match="neither list nor revoke"):
        dispatch(["qm", "token", str(tmp_path), "list", "--node", "lab"])
