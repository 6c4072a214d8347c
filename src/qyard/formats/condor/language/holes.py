"""Places in expanded text for what is not known yet.

A hole is a variable's name between two NULs, which no input can contain, so splitting the text at
NULs gives a `model.text.Text`. The hole for an item's value has a name that begins with "=".
"""

import re

from qyard.model.text import source_of

HOLE = "\0"
NUMBER_HOLE = re.compile("\0([a-z][^\0]*)\0")
_SPELLINGS = {"cluster": "$(Cluster)", "proc": "$(Process)", "step": "$(Step)", "member": "$(Node)"}


class NeedsValuesError(Exception):
    """A hole is in a place where the value itself decides what comes next."""

    def __init__(self, text: str) -> None:
        self.variables = variables_in(text)


def hole(variable: str) -> str:
    return f"{HOLE}{variable}{HOLE}"


def variables_in(text: str) -> frozenset[str]:
    return frozenset(map(source_of, text.split(HOLE)[1::2]))


def without_holes(text: str) -> str:
    if HOLE in text:
        raise NeedsValuesError(text)
    return text


def has_item(text: str) -> bool:
    return any(name.startswith("=") for name in text.split(HOLE)[1::2])


def readable(text: str) -> str:
    """For a message."""
    return NUMBER_HOLE.sub(lambda match: _SPELLINGS.get(source_of(match[1]), ""), text)
