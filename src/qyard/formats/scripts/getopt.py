"""Options as getopt_long reads them, each with the place where it was written."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qyard.formats.decoding import shown
from qyard.model.errors import InputError, suggestion

_TYPESET_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"


class Word(NamedTuple):
    text: str
    where: str = ""


class Given(NamedTuple):
    name: str  # The long one, if it has one.
    value: str
    where: str = ""


class Grammar:
    def __init__(self, program: str, forms: Iterable[str]) -> None:
        """A form is `name`, `name=` if it takes a value or `name?` if it may; `n,name` adds -n."""
        self._program = program
        self._takes: dict[str, str] = {}
        self._short: dict[str, str] = {}
        for form in forms:
            letter, _, name = form.rstrip("=?").rpartition(",")
            self._takes[name] = form[-1] if form[-1] in "=?" else ""
            if letter or len(name) == 1:
                self._short[letter or name] = name

    @property
    def spellings(self) -> list[str]:
        letters = {name: f"-{letter}|" for letter, name in self._short.items()}
        return [f"{letters.get(name, '')}--{name}" for name in sorted(self._takes)]

    def read(self, words: Sequence[Word], *, mixed: bool = False) -> tuple[list[Given], list[Word]]:
        """The options, and the other words. Unless they are `mixed`, the first of those ends it."""
        found: list[Given] = []
        plain: list[Word] = []
        place = 0
        while place < len(words):
            text, where = word = words[place]
            place += 1
            if text == "--":
                break
            if text and text[0] in _TYPESET_DASHES:
                cause = f"{shown(text)} begins with a typeset dash"
                raise InputError(cause, fix="type it again with plain hyphens", where=where)
            if text == "-" or not text.startswith("-"):
                plain.append(word)
                if mixed:
                    continue
                break
            for name, attached in self._split(word):
                value = attached
                if value is None and self._takes[name] == "=":
                    # On the next line it would be another directive that was swallowed.
                    if place == len(words) or words[place].where != where:
                        raise InputError(f"{shown(text)} needs a value", where=where)
                    value, place = words[place].text, place + 1
                found.append(Given(name, value or "", where))
        return found, [*plain, *words[place:]]

    def _split(self, word: Word) -> list[tuple[str, str | None]]:
        text, where = word
        if text.startswith("--"):
            written, equals, value = text[2:].partition("=")
            name = self._long(written, where)
            if equals and not self._takes[name]:
                raise InputError(f"--{name} takes no value", where=where)
            return [(name, value if equals else None)]
        found: list[tuple[str, str | None]] = []
        for place, letter in enumerate(text[1:], 2):
            if (short := self._short.get(letter)) is None:
                fix = self._suggestion(text[1:].partition("=")[0])
                raise InputError(f"{self._program} has no option -{letter}", fix=fix, where=where)
            if self._takes[short]:
                if "=" in text and text[1:].partition("=")[0] in self._long_names():
                    cause = f"{shown(text)} has one hyphen, and so would mean -{letter}"
                    raise InputError(cause, fix=f"write -{text[:60]}", where=where)
                return [*found, (short, text[place:] or None)]
            found.append((short, None))
        return found

    def _long(self, written: str, where: str) -> str:
        names, wanted = self._long_names(), written.lower()
        if written in names:  # squeue has both --format and --Format.
            return written
        if wanted in names:
            return wanted
        longer = [name for name in names if wanted and name.startswith(wanted)]
        if len(longer) == 1:
            return longer[0]
        if longer:
            fix = f"write one of {', '.join(f'--{name}' for name in sorted(longer))}"
            raise InputError(f"--{written} is ambiguous", fix=fix, where=where)
        cause = f"{self._program} has no option {shown(f'--{written}')[1:-1]}"
        raise InputError(cause, fix=self._suggestion(written), where=where)

    def _long_names(self) -> list[str]:
        return [name for name in self._takes if len(name) > 1]

    def _suggestion(self, written: str) -> str:
        return suggestion(f"--{written}", [f"--{name}" for name in self._long_names()])
