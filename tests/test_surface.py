"""What is public may only grow. To add to it: python -m tests.test_surface > tests/surface.txt"""

import inspect
import re
from argparse import SUPPRESS
from pathlib import Path
from types import FunctionType

import pytest

import qyard
from qyard import classad
from qyard.cli.completing_words import PROGRAMS, grammar_of
from qyard.cli.program import Parser
from qyard.client.api.broker import BrokeredBatch
from qyard.client.api.workflow import NodeOptions
from qyard.client.submission import CommandOptions, Needs, Options

ROOT = Path(__file__).parent.parent
# The rest of qyard needs these, so they have no underscore.
INTERNAL = {"at", "exit_status", "overlay", "reads_clock", "unknown_functions"}
MADE_BY_USERS = {"Ad", "Broker", "Executor", "Workflow"}
PROTOCOLS = {"__enter__", "__getitem__", "__iter__", "__len__"}


def signature(function):
    whole = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in whole.parameters.values()]
    return str(inspect.Signature([one for one in bare if one.name != "self"]))


def members(name, kind):
    bases = ", ".join(base.__name__ for base in kind.__bases__)
    yield f"{name}{signature(kind) if kind.__name__ in MADE_BY_USERS else ''}: {bases}"
    made = inspect.getsource(kind.__init__) if "__init__" in vars(kind) else ""
    for member in sorted({*vars(kind), *re.findall(r"self\.(\w+)", made)} - INTERNAL):
        if member in PROTOCOLS or not member.startswith("_"):
            value = vars(kind).get(member)
            yield f"{name}.{member}{signature(value) if isinstance(value, FunctionType) else ''}"


def python_lines():
    for module in (qyard, classad):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"  # noqa: PLW2901
            if isinstance(value, type):
                yield from members(name, value)
            else:
                yield name + (signature(value) if callable(value) else "")
    yield from members("(a Broker's batch)", BrokeredBatch)
    for name, keys in (
        ("needs", Needs.__optional_keys__),
        ("options", Options.__optional_keys__ - Needs.__optional_keys__),
        ("items", CommandOptions.__optional_keys__ - Options.__optional_keys__),
        ("a node's options", NodeOptions.__optional_keys__),
    ):
        yield from (f"({name}).{key}" for key in sorted(keys))


def command_lines(*command):
    if not isinstance(grammar := grammar_of(command), Parser):
        for word in sorted(grammar):
            yield from command_lines(*command, word)
        return
    actions = (one for one in grammar._actions if one.help != SUPPRESS and one.dest != "help")
    options = (word + "=" * (one.nargs != 0) for one in actions for word in one.option_strings)
    yield " ".join([*command, *sorted(options)])


def surface():
    return [*python_lines(), *(line for name in PROGRAMS for line in command_lines(name))]


def test_the_surface_changes_only_on_purpose():
    assert surface() == (ROOT / "tests/surface.txt").read_text().splitlines()


def test_the_manual_names_all_of_it():
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("api.md", "classads.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    names = {name for line in python_lines() for name in re.findall(r"\.(\w+)", line)[-1:]}
    assert names - PROTOCOLS - words == set()


def test_the_lazy_names_are_listed_and_no_others_are_made_up():
    assert set(qyard.__all__) <= set(dir(qyard))
    with pytest.raises(AttributeError, match="Queue"):
        _ = qyard.Queue


if __name__ == "__main__":
    print(*surface(), sep="\n")
