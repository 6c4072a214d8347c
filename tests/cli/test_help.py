"""Every --help of the four programs."""

import re
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from qyard.cli.candidates import PROGRAMS, grammar_of
from qyard.cli.program import Parser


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
            if word in ("|", ">", "&&", ";"):
                yield from [call] * (bool(call) and call[0] in PROGRAMS)
                call = []
            else:
                call.append(word)


def test_the_walk_reaches_commands_at_each_depth():
    assert {"qd", "qs wait", "qs pilots add", "qm salvage", "qe check-config"} <= {*COMMANDS}


@pytest.mark.parametrize("command", COMMANDS)
def test_it_has_an_example_of_itself_that_parses(command, capsys, monkeypatch):
    with pytest.raises(SystemExit, match="0"):
        dispatch([*command.split(), "--help"])
    (example,) = re.findall(r"^example:\n  (.+)$", capsys.readouterr().out, re.MULTILINE)

    def read_and_stop(self, words):
        read(self, words)
        raise ParsedError(self.prog)

    read, calls = Parser.read, [*calls_in(example)]
    monkeypatch.setattr(Parser, "read", read_and_stop)
    assert calls
    for call in calls:
        with pytest.raises(ParsedError, match=f"^{command.removesuffix(' list')}"):
            dispatch(call)


def test_help_as_a_command_only_helps():
    command = [sys.executable, "-m", "qyard.cli.qs", "help", "run", "--dry-run", "true"]
    assert subprocess.check_output(command, text=True).startswith("usage: qs run ")
