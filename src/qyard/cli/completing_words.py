"""What can come next on a command line. It is read off the commands' own parsers."""

import os
import re
import signal
from argparse import SUPPRESS, Action
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import NoReturn

from qyard.cli import program
from qyard.cli.program import Parser
from qyard.cli.tables import visible
from qyard.client import known_pools
from qyard.client.connection import Connection
from qyard.client.endpoints import LocalEndpoint, find_endpoint
from qyard.model.errors import QyardError

PROGRAMS = ("qs", "qm", "qd", "qe")
FILES, COMMANDS = "files", "programs"
ANSWER_WITHIN_S = 5
MAX_WORDS = 500

_PATHS = ("FILE", "DIR", "PATH", "CSV", "BACKUP", "SOURCE")
_SAFE = r"[A-Za-z0-9_./:@+=-]+"  # A node chooses its name, and the shell inserts it unquoted.

Words = dict[str, str]  # With what each means.
Grammar = Parser | Mapping[str, str]


class _Found(BaseException):
    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar


def grammar_of(command: Sequence[str]) -> Grammar:
    """The parser of a command such as qs pool start, or the commands beneath one. Nothing runs."""

    def stop(grammar: Grammar) -> NoReturn:
        raise _Found(grammar)

    program.onlookers.append(stop)
    try:
        import_module(f"qyard.cli.{command[0]}").dispatch([*command[1:], "--help"])
    except _Found as found:
        return found.grammar
    finally:
        program.onlookers.remove(stop)
    raise AssertionError(f"{command} has no parser")


def complete(before: list[str], begun: str) -> Words | str:
    """The words that go on from what is begun, or else the kind that the shell is to find."""
    if not before or (name := os.path.basename(before[0])) not in PROGRAMS:
        return {}
    command, rest, pool = [name], before[1:], _pool_in(before)
    while not isinstance(grammar := grammar_of(command), Parser):
        if rest == ["--pool"]:
            return _fitting(_pools(begun), begun)
        if rest and rest[0].startswith("--pool"):
            rest = rest[1 + (rest[0] == "--pool") :]
        elif not rest:
            return _fitting({**grammar, **({"--help": ""} if begun[:1] == "-" else {})}, begun)
        elif (word := rest.pop(0)) in grammar:
            command.append(word)
        elif word != "help":
            return {}
    try:
        return _in_command(grammar, rest, begun, pool)
    except QyardError:
        return {}


def _in_command(parser: Parser, rest: list[str], begun: str, pool: str | None) -> Words | str:
    if "--" in rest:
        return COMMANDS if rest[-1] == "--" and "/" not in begun else FILES
    options, plain, words = parser._option_string_actions, 0, iter(rest)
    for word in words:
        if word == "-" or not word.startswith("-"):
            plain += 1
        elif parser.takes_value(word) and next(words, None) is None:
            return _fitting(_values(options[word], begun, pool), begun)
    if parser.prog == "qs run" and (plain or not begun.startswith("-")):
        return FILES if plain or "/" in begun else COMMANDS
    name, equals, value = begun.partition("=")
    if equals and name in options:
        values = _values(options[name], value, pool)
        if not isinstance(values, str):
            values = {f"{name}={word}": about for word, about in values.items()}
        return _fitting(values, begun)
    places = [action for action in parser._actions if not action.option_strings]
    if places and places[-1].nargs in ("*", "+") and not _verbs(places[-1]):
        plain = min(plain, len(places) - 1)
    if parser.prog == "qs exec" and not (plain or begun.startswith("-")):
        return _fitting(_asking(pool, _jobs), begun)
    if begun.startswith("-") or plain >= len(places):
        shown = {word: one.help or "" for word, one in options.items() if one.help != SUPPRESS}
        return _fitting(shown, begun)
    if parser.prog.startswith("qm ") and plain:
        pool = next(word for word in rest if not word.startswith("-"))
    return _fitting(_values(places[plain], begun, pool), begun)


def _values(action: Action, begun: str, pool: str | None) -> Words | str:
    kind = str(action.metavar or action.dest).upper()
    if action.choices:
        return dict.fromkeys(map(str, action.choices), "")
    if kind == "POOL":
        return _pools(begun)
    if kind.split()[0] == "ID" and action.dest != "pilot":
        return _asking(pool, _jobs)
    if kind == "NODE":
        return _asking(pool, _nodes)
    if kind == "SYSTEM" and "/" not in begun:
        return dict.fromkeys(("slurm", "htcondor", "pbs", "kubernetes"), "")
    return FILES if kind.endswith(_PATHS) or kind in ("IMAGE", "SYSTEM") else _verbs(action)


def _verbs(action: Action) -> Words:
    """Of an argument that is shown as name | forget."""
    return dict.fromkeys(re.findall(r"\b[a-z]+\b", str(action.metavar or "")), "")


def _fitting(words: Words | str, begun: str) -> Words | str:
    if isinstance(words, str):
        return words
    fitting = [word for word in words if word.startswith(begun) and re.fullmatch(_SAFE, word)]
    return {word: visible(words[word][:100]) for word in fitting[:MAX_WORDS]}


def _pool_in(words: Sequence[str]) -> str | None:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.partition("=")[0] == "--pool":
            return word.partition("=")[2] or following
    return None


def _pools(begun: str) -> Words | str:
    names = {
        **dict.fromkeys(["personal", *known_pools.login_names()], ""),
        **known_pools.all_names(),
    }
    return names if _fitting(names, begun) else FILES


def _jobs(connection: Connection) -> Words:
    queries = ({"live": live, "limit": 100} for live in (True, False))
    found = (one for query in queries for one in connection.call("summaries", query)["submissions"])
    jobs = {str(one["cluster"]): str(one["name"] or one["command"]) for one in found}
    return jobs and jobs | {"last": "your latest submission"}


def _nodes(connection: Connection) -> Words:
    return {ad["Name"]: ad["State"] for ad in connection.call("nodes", {})["nodes"]}


def _asking(pool: str | None, ask: Callable[[Connection], Words]) -> Words:
    """A tab must neither start a pool nor wait long for one."""
    endpoint = find_endpoint(pool and os.path.expanduser(pool))
    if isinstance(endpoint, LocalEndpoint):
        endpoint = LocalEndpoint(endpoint.name)
    signal.alarm(ANSWER_WITHIN_S)  # It ends us, and the shell offers nothing.
    try:
        return ask(Connection(endpoint, first_patience_s=0))
    finally:
        signal.alarm(0)
