"""The statements of a submit file that apply, with those of the files that it includes."""

import os
from collections.abc import Iterator

from qyard.formats.condor.language.conditions import Conditions
from qyard.formats.condor.language.macros import Macros
from qyard.formats.condor.language.sources import Sources
from qyard.formats.condor.language.statements import (
    Assignment,
    Directive,
    QueueStatement,
    logical_lines,
    read_statement,
)
from qyard.formats.decoding import BLANKS, decode, display_name, shown
from qyard.model.errors import InputError

MAX_INCLUDE_DEPTH = 20
_MAX_MESSAGE_CHARS = 1_000
_LINE_COST = 256  # Of an included line, in the characters that `Macros.spend` counts.


class Reader:
    """It is lazy: the caller defines each assignment before it asks for the next statement."""

    def __init__(self, macros: Macros, sources: Sources, warnings: dict[str, str]) -> None:
        self._macros, self._sources, self._warnings = macros, sources, warnings

    def statements(
        self, text: str, name: str, depth: int = 0
    ) -> Iterator[Assignment | QueueStatement]:
        conditions, lines = Conditions(self._macros), logical_lines(text)
        for number, line in lines:
            where = f"{name}:{number}"
            try:
                if conditions.follow(line, where) or not conditions.is_on:
                    continue
                statement = read_statement(line, lines, where, self._macros.expand_now)
                if isinstance(statement, Directive):
                    yield from self._obey(statement, depth)
                else:
                    yield statement
            except InputError as error:
                raise error.at(error.where or where) from None
        conditions.finish(self._warnings)

    def _obey(self, directive: Directive, depth: int) -> Iterator[Assignment | QueueStatement]:
        word, options, written, where = directive
        if word == "use":
            cause = (
                f"use {options} is not supported: templates are part of HTCondor's configuration"
            )
            raise InputError(cause, fix="put the template's lines in a file, and include that")
        text = self._macros.expand_now(written, where).strip(BLANKS)
        message = text[:_MAX_MESSAGE_CHARS].replace("\n", " ")
        if word == "error":
            raise InputError(message or "error", fix="see what leads the file to this error line")
        if word == "warning":
            self._warnings.setdefault(message, where)
        elif included := self._included(options.split(), text, where, depth):
            self._macros.spend(len(included[0]) + _LINE_COST * included[0].count("\n"))
            yield from self.statements(*included, depth + 1)

    def _included(
        self, options: list[str], name: str, where: str, depth: int
    ) -> tuple[str, str] | None:
        """The text and its name."""
        words = [word.lower() for word in options]
        may_lack = words[:1] in (["ifexist"], ["ifexists"])
        match words[may_lack:]:
            case []:
                cache = ""
            case ["command" | "output"] | ["command" | "output", "into", _]:
                name = name if name.endswith("|") else f"{name} |"
                cache = self._macros.expand_now(options[-1], where) if "into" in words else ""
            case _:
                fix = "write include : FILE, include ifexist : FILE or include command : COMMAND"
                raise InputError(f"cannot read include {shown(' '.join(options))}", fix=fix)
        if not name:
            raise InputError("include names no file", fix="write include : FILE")
        if depth >= MAX_INCLUDE_DEPTH:
            cause = f"includes are nested more than {MAX_INCLUDE_DEPTH} deep"
            raise InputError(cause, fix="look for a file that includes itself")
        if cache and self._exists(cache):
            name, cache = cache, ""
        if may_lack and not (name.endswith("|") or self._exists(name)):
            return None
        data = self._sources.read(name, where)
        if cache:
            self._sources.keep(cache, data)
        return decode(data, display_name(name)), display_name(name)

    def _exists(self, path: str) -> bool:
        return os.path.exists(os.path.join(self._sources.cwd, path))
