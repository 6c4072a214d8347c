"""if, elif, else and endif."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

from qyard.formats.condor.language.macros import Macros
from qyard.formats.condor.language.references import NAME
from qyard.formats.condor.language.words import BOOLEANS
from qyard.formats.decoding import BLANKS, shown, slip_in
from qyard.model.errors import InputError

VERSION = (25, 7, 2)  # Of HTCondor, whose language this is.

_KEYWORD = re.compile(r":?(if|elif|else|endif)(?:[ \t]+(.*))?", re.IGNORECASE)
_NUMBER = re.compile(r"-?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:e[-+]?[0-9]+)?")
_VERSION = re.compile(r"version\s*+(!?)([<=>]?=?)\s*+v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?")
_WORDS = BOOLEANS | {"": False}
_COMPARISONS: dict[str, Callable[[tuple[int, ...], tuple[int, ...]], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass
class _Block:
    where: str
    is_on: bool
    is_settled: bool  # No later branch can be taken.
    has_else: bool = False


class Conditions:
    """The blocks that are open in one file."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._blocks: list[_Block] = []

    @property
    def is_on(self) -> bool:
        return not self._blocks or self._blocks[-1].is_on

    def follow(self, line: str, where: str) -> bool:
        """Whether the line is one of the four."""
        if not (match := _KEYWORD.fullmatch(line)):
            return False
        word, condition = match[1].lower(), match[2] or ""
        if word == "if":
            self._blocks.append(_Block(where, is_on=False, is_settled=not self.is_on))
        elif not self._blocks:
            raise InputError(f"{word} has no if before it", fix="add the if, or remove this line")
        block = self._blocks[-1]
        if word == "endif":
            self._blocks.pop()
            return True
        if block.has_else:
            raise InputError(f"{word} comes after else", fix="end the block with endif first")
        block.has_else = word == "else"
        if block.has_else and re.match(r"if\b", condition, re.IGNORECASE):
            raise InputError("else takes no condition", fix="write elif in place of else if")
        block.is_on = not block.is_settled and (block.has_else or self._holds(condition, where))
        block.is_settled |= block.is_on
        return True

    def finish(self, warnings: dict[str, str]) -> None:
        if not self._blocks:
            return
        cause, where = "this if is never closed", self._blocks[-1].where
        if not self.is_on:  # Otherwise nothing was lost, and HTCondor lets it pass after a queue.
            raise InputError(cause, fix="add endif", where=where)
        warnings.setdefault(cause, where)

    def _holds(self, written: str, where: str) -> bool:
        text = self._macros.expand_now(written, where, quietly=True).strip(BLANKS).lower()
        value = self._simple(text.removeprefix("!").lstrip(BLANKS)) if written else None
        if value is None:
            fix = (
                "write true, false, a number, defined NAME or version >= 24.0; for an expression, "
            )
            fix += "set test = EXPRESSION and write if $INT(test)"
            raise InputError(f"{shown(text)} is not a condition", fix=slip_in(text) or fix)
        return value != text.startswith("!")

    def _simple(self, text: str) -> bool | None:
        if text in _WORDS:
            return _WORDS[text]
        if _NUMBER.fullmatch(text):
            return float(text) != 0
        if version := _VERSION.fullmatch(text):
            wanted = tuple(int(number) for number in version.groups()[2:] if number)
            compare = _COMPARISONS.get(version[2], operator.eq)
            return bool(compare(VERSION[: len(wanted)], wanted)) != bool(version[1])
        word, *rest = text.split(maxsplit=1) or [""]
        if word != "defined":
            return None
        if not rest:
            return False
        name = rest[0]
        if name in _WORDS or _NUMBER.fullmatch(name):
            return True
        return self._macros.is_defined(name) if NAME.fullmatch(name) else None
