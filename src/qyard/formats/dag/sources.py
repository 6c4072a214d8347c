"""A DAG file with all that it includes and splices. Each is read once, and sized before use."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from itertools import islice

from qyard.formats.dag.statements import ROLES, Statement, read_statements
from qyard.formats.decoding import decode, display_name, read_bytes
from qyard.model.errors import InputError
from qyard.model.limits import MAX_WORKFLOW_NODES

MAX_DEPTH = 100  # Of files within files.
MAX_FILES = 100_000
MAX_LINES = 5_000_000
MAX_CHARS = 128 << 20
_LINES_AT_ONCE = 10_000


@dataclasses.dataclass
class Size:
    """What a file comes to, with each INCLUDE, SPLICE and ALL_NODES written out."""

    nodes: int = 0
    lines: int = 0
    chars: int = 0

    def add(self, statement: Statement, nodes: int = 0, lines: int = 0, chars: int = 0) -> None:
        self.nodes += nodes
        self.lines += lines
        self.chars += chars
        for amount, limit, what in (
            (self.nodes, MAX_WORKFLOW_NODES, "nodes"),
            (self.lines, MAX_LINES, "lines, when it is written out in full"),
            (self.chars, MAX_CHARS, "characters, when it is written out in full"),
        ):
            if amount > limit:
                fix = "make parts of it SUBDAGs, which are read when their turn comes"
                raise statement.error(f"the DAG has more than {limit:,} {what}", fix)


@dataclasses.dataclass
class Source:
    statements: list[Statement]
    size: Size
    depth: int = 1
    # By the line of an INCLUDE or a SPLICE.
    inner: dict[int, "Source"] = dataclasses.field(default_factory=dict)

    def with_included(self) -> Iterator[Statement]:
        for statement in self.statements:
            if statement.keyword == "INCLUDE":
                yield from self.inner[statement.line].with_included()
            else:
                yield statement


def splice_of(statement: Statement) -> tuple[str, str, str]:
    """Its name, file and directory."""
    name, path, *rest = statement.words(2, 4)
    if rest and rest[0].upper() != "DIR":
        raise statement.unexpected(rest[0])
    return name, path, statement.words(4)[3] if rest else ""


class Sources:
    def __init__(self, root: str) -> None:
        self._root = root
        # By the real paths of a file, and of the directory that the names in it are relative to.
        self._known: dict[tuple[str, str], Source] = {}
        self._open: dict[tuple[str, str], str] = {}
        self._read = Size()
        self._real = functools.cache(lambda path: os.path.realpath(os.path.join(root, path)))

    def top(self, path: str, directory: str = "", data: bytes | None = None) -> Source:
        data = read_bytes(path, cwd=self._root) if data is None else data
        return self._parse(self._key(path, directory), display_name(path), directory, data)

    def _key(self, path: str, directory: str) -> tuple[str, str]:
        return self._real(path), self._real(directory)

    def _parse(self, key: tuple[str, str], name: str, directory: str, data: bytes) -> Source:
        source, chars = Source([], Size()), len(data)
        unread = read_statements(decode(data, name), name)
        while some := list(islice(unread, _LINES_AT_ONCE)):
            source.statements += some
            nodes = sum(statement.keyword in ROLES for statement in some)
            for size in (source.size, self._read):
                size.add(some[-1], nodes, len(some), chars)
            chars = 0
        self._open[key] = name
        for statement in source.statements:
            if statement.keyword in ("INCLUDE", "SPLICE"):
                inner = source.inner[statement.line] = self._inner(statement, directory)
                source.size.add(statement, inner.size.nodes, inner.size.lines, inner.size.chars)
                source.depth = max(source.depth, inner.depth + 1)
        del self._open[key]
        self._known[key] = source
        return source

    def _inner(self, statement: Statement, directory: str) -> Source:
        if statement.keyword == "SPLICE":
            _, path, below = splice_of(statement)
            directory = os.path.join(directory, below) if below else directory
        else:
            (path,) = statement.words(1, 1)
        path = os.path.join(directory, path)
        key = self._key(path, directory)
        if key in self._open:
            names = [*self._open.values(), path][list(self._open).index(key) :]
            raise statement.error(f"the file is part of itself: {' -> '.join(names)}", "remove it")
        known = self._known.get(key)
        if len(self._open) + (known.depth if known else 1) > MAX_DEPTH:
            raise statement.error(f"files lie more than {MAX_DEPTH} deep within one another")
        if known:
            return known
        if len(self._known) >= MAX_FILES:
            raise statement.error(f"the DAG reads more than {MAX_FILES:,} other files")
        return self._parse(key, path, directory, read_named(statement, path, self._root))


def read_named(statement: Statement, path: str, root: str) -> bytes:
    """A file that a statement names. Unlike on a command line, - is only a name there."""
    try:
        return read_bytes("./-" if path == "-" else path, cwd=root)
    except InputError as error:
        fix = "a path starts where the DAG is submitted, or at the DIR of its splice"
        raise error if error.where else statement.error(error.cause, fix) from None
