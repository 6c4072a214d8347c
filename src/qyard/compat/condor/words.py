"""HTCondor's command lines: an option has one dash or two, and may be cut short."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qyard import __version__
from qyard.cli.program import say
from qyard.model.errors import InputError

UP_TO_AN_OPTION = -1


class Option(NamedTuple):
    shortest: int  # How many of its letters are enough.
    takes: int = 0  # How many words follow it.


class Given(NamedTuple):
    name: str
    values: list[str]
    flags: str  # What follows a colon, as in -af:jr.


class Words:
    def __init__(self, command: str, words: Sequence[str], options: Mapping[str, Option]) -> None:
        self.plain: list[str] = []
        self.given: list[Given] = []
        self._command, self._options = command, options
        rest = list(reversed(words))
        while rest:
            if not _is_option(word := rest.pop()):
                self.plain.append(word)
                continue
            typed, _, flags = word.removeprefix("-").removeprefix("-").partition(":")
            takes, values = options[name := self._resolve(typed, word)].takes, list[str]()
            while rest and (len(values) < takes or (takes < 0 and not _is_option(rest[-1]))):
                values.append(rest.pop())
            if len(values) < abs(takes):
                raise InputError(f"{word} needs {'two values' if takes == 2 else 'a value'}")
            self.given.append(Given(name, values, flags))

    def has(self, *names: str) -> bool:
        return any(one.name in names for one in self.given)

    def values(self, name: str) -> list[str]:
        return [value for one in self.given if one.name == name for value in one.values]

    def last(self, name: str) -> str:
        return "".join(self.values(name)[-1:])

    def number(self, *names: str) -> int | None:
        for name in names:
            for text in self.values(name)[-1:]:
                if not re.fullmatch("[0-9]{1,15}", text):
                    raise InputError(f"-{name} needs a whole number, not {text!r}")
                return int(text)
        return None

    def _resolve(self, typed: str, word: str) -> str:
        for name, option in self._options.items():
            if name.startswith(typed.lower()) and len(typed) >= option.shortest:
                return name
        known = ", ".join(f"-{name}" for name in self._options)
        if typed and "help".startswith(typed):
            print(f"qyard's {self._command} takes: {known}")
            sys.exit(0)
        if typed == "version":
            print(f"qyard {__version__}")
            sys.exit(0)
        raise InputError(f"the option {word} is not supported", fix=f"these are: {known}")


def warn(text: str) -> None:
    say(f"WARNING: {text}")


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"
