"""A value that knows where it was written, so that whoever reads it can warn or refuse in place."""

import json
from dataclasses import dataclass, field

from qyard.model.errors import InputError

MAX_WARNINGS = 100


@dataclass
class Source:
    """A file's name, and the warnings about it."""

    name: str
    _lines_by_warning: dict[str, int] = field(default_factory=dict)

    def warn(self, line: int, text: str) -> None:
        """A warning that repeats is given once, with its first line."""
        self._lines_by_warning.setdefault(text, line)

    def error(self, line: int, cause: str, fix: str = "") -> InputError:
        return InputError(cause, fix=fix, where=f"{self.name}:{line}")

    def warnings(self) -> tuple[str, ...]:
        in_order = sorted(self._lines_by_warning.items(), key=lambda pair: pair[1])
        texts = [f"{self.name}:{line}: {text}" for text, line in in_order[:MAX_WARNINGS]]
        if len(in_order) > MAX_WARNINGS:
            texts.append(f"{self.name}: {len(in_order) - MAX_WARNINGS:,} more are not shown")
        return tuple(texts)


@dataclass(frozen=True)
class Entry:
    """An object is a tuple of its members, repeated keys included. A list is a list."""

    value: "bool | int | float | str | list[Entry] | tuple[Entry, ...] | None"
    keys: tuple[str, ...]  # From the top of the file. A list's items share the list's.
    line: int
    source: Source

    def warn(self, text: str) -> None:
        self.source.warn(self.line, f"{dotted(self.keys)}: {text}")

    def error(self, cause: str, fix: str = "") -> InputError:
        return self.source.error(self.line, f"{dotted(self.keys)}: {cause}", fix)

    def is_not(self, wanted: str, fix: str) -> InputError:
        return self.error(f"{self} is not {wanted}", fix)

    def __str__(self) -> str:
        if isinstance(self.value, list | tuple):
            return "a list" if isinstance(self.value, list) else "an object"
        return quoted(self.value) if isinstance(self.value, str) else json.dumps(self.value)


def quoted(text: str) -> str:
    """Short enough for a message, and safe on a terminal."""
    short = text if len(text) <= 60 else text[:57] + "..."
    return json.dumps(short, ensure_ascii=not short.isprintable())


def dotted(keys: tuple[str, ...]) -> str:
    return ".".join(quoted(key)[1:-1] or '""' for key in keys) or "the file"
