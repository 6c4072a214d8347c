"""Ads and expressions as immutable data. They are one module because each may hold the other."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from qyard.classad import tree
from qyard.classad.limits import MAX_CACHED_CHARS, MAX_NESTING
from qyard.classad.parser import Parser
from qyard.classad.printer import CANONICAL
from qyard.classad.scalars import INT_MAX, INT_MIN, UNDEFINED, Scalar, Special, fold
from qyard.classad.survey import Survey, survey

if TYPE_CHECKING:
    from qyard.classad.scope import Code


class Expr:
    """A parsed expression. Two are equal when their canonical texts are."""

    def __init__(self, source: str | tree.Node) -> None:
        self._tree = Parser(source).whole_expression() if isinstance(source, str) else source

    @property
    def references(self) -> frozenset[str]:
        """The lower-cased names of the attributes that it may read, in either ad."""
        return self._survey.references

    @property
    def reads_whole_ad(self) -> bool:
        """Whether it may read more than `references`, as `TARGET[name]` and `size(MY)` do."""
        return self._survey.reads_whole_ad

    @cached_property
    def reads_clock(self) -> bool:
        return "currenttime" in self.references or "time" in map(fold, self._survey.functions)

    @cached_property
    def unknown_functions(self) -> frozenset[str]:
        """The functions, as spelled, that it calls and that do not exist."""
        from qyard.classad.functions import is_known

        return frozenset(name for name in self._survey.functions if not is_known(name))

    @cached_property
    def _code(self) -> Code:
        # The compiler needs this module, and programs that only parse and print never load it.
        from qyard.classad.compiler import compile_tree

        return compile_tree(self._tree)

    @cached_property
    def _survey(self) -> Survey:
        return survey(self._tree)

    @cached_property
    def _text(self) -> str:
        return CANONICAL.show(self._tree)

    @cached_property
    def _container(self) -> Stored:
        return from_tree(self._tree)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Expr({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Expr) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Callable[[str], Expr], tuple[str]]:
        return parse_expr, (self._text,)


class Ad(Mapping[str, Any]):
    """An immutable mapping whose names ignore case, but keep their spelling and order."""

    __slots__ = ("_depth", "_names", "_values")

    def __init__(self, mapping: Mapping[str, object] | None = None) -> None:
        # Both are keyed by the folded name.
        self._names: dict[str, str] = {}
        self._values: dict[str, Stored] = {}
        self._depth = 1
        for name, value in mapping.items() if mapping else ():
            key = fold(name)
            self._names[key] = name
            self._values[key] = stored = value if type(value) is str else from_python(value)
            if type(stored) is tuple or type(stored) is Ad:
                self._depth = max(self._depth, 1 + _depth(stored))
        if self._depth > MAX_NESTING + 1:
            raise ValueError(f"the ad is nested more than {MAX_NESTING} deep")

    def overlay(self, mapping: Mapping[str, object]) -> Ad:
        """This ad with these attributes added or replaced."""
        changes, ad = Ad(mapping), Ad()
        ad._names = self._names | changes._names
        ad._values = self._values | changes._values
        ad._depth = max(self._depth, changes._depth)
        return ad

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return _to_python(self._values[fold(name)])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and fold(name) in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return _content(self) == _content(other) if isinstance(other, Ad) else NotImplemented

    def __hash__(self) -> int:
        return hash(_content(self))

    def __str__(self) -> str:
        return CANONICAL.show(to_tree(self))

    def __repr__(self) -> str:
        return f"Ad({dict(self)!r})"


# What an ad holds. An Expr here is never a plain literal, list or ad: those are stored as values.
Stored = Scalar | Ad | Expr | tuple["Stored", ...]


def attribute(ad: Ad, key: str) -> Stored | None:
    return ad._values.get(key)


def entries(ad: Ad) -> Iterator[tuple[str, Stored]]:
    return zip(ad._names.values(), ad._values.values(), strict=True)


def from_python(value: object, depth: int = 0) -> Stored:
    if isinstance(value, int):
        if INT_MIN <= value <= INT_MAX:
            return value if type(value) is bool else int(value)
        return float(value) if value.bit_length() < 1024 else math.inf if value > 0 else -math.inf
    if isinstance(value, str):
        return str.__str__(value)  # The text itself, also of an enum member.
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Expr):
        is_data = isinstance(value._tree, tree.Literal | tree.ListOf | tree.Record)
        return value._container if is_data else value
    if value is None:
        return UNDEFINED
    if isinstance(value, Special) or type(value) is Ad:
        return value
    if depth >= MAX_NESTING:
        raise ValueError(f"the value is nested more than {MAX_NESTING} deep")
    if isinstance(value, list | tuple):
        return tuple([from_python(item, depth + 1) for item in value])
    if isinstance(value, Mapping):
        return Ad({name: from_python(item, depth + 1) for name, item in value.items()})
    raise TypeError(f"a ClassAd cannot hold a {type(value).__name__}")


def from_tree(node: tree.Node) -> Stored:
    match node:
        case tree.Literal(value):
            return value
        case tree.ListOf(items):
            return tuple(map(from_tree, items))
        case tree.Record():
            return from_record(node)
    return Expr(node)


def from_record(record: tree.Record) -> Ad:
    return from_pairs([(name, from_tree(node)) for name, node in record.attributes])


def from_pairs(pairs: list[tuple[str, Stored]]) -> Ad:
    # A plain dict would let `A` win in `a = 1; A = 2; a = 3`.
    return Ad(dict({fold(pair[0]): pair for pair in pairs}.values()))


def to_tree(value: Stored) -> tree.Node:
    if isinstance(value, Expr):
        return value._tree
    if isinstance(value, tuple):
        return tree.ListOf(tuple(map(to_tree, value)))
    if isinstance(value, Ad):
        return tree.Record(tuple([(name, to_tree(item)) for name, item in entries(value)]))
    return tree.Literal(value)


def unparse(value: object) -> str:
    """The ClassAd text of any value that an ad can hold."""
    return CANONICAL.show(to_tree(from_python(value)))


def _to_python(value: Stored) -> object:
    if not isinstance(value, tuple):
        return value
    items = list(map(_to_python, value))
    return Expr(to_tree(value)) if any(isinstance(item, Expr) for item in items) else items


def _depth(value: Stored) -> int:
    if isinstance(value, tuple):
        return 1 + max(map(_depth, value), default=0)
    return value._depth if isinstance(value, Ad) else 0


def _content(value: Stored) -> Hashable:
    """Compares as ClassAd text does, where 1, 1.0 and true differ and NaN is itself."""
    if isinstance(value, Ad):
        return frozenset([(key, _content(item)) for key, item in value._values.items()])
    if isinstance(value, tuple):
        return tuple(map(_content, value))
    return value if isinstance(value, Expr) else repr(value)


class _Cache:
    """Bounded by characters, since one entry may be a million times the size of another."""

    ENTRY_CHARS = 64

    def __init__(self) -> None:
        self.exprs: dict[str, Expr] = {}
        self.chars = 0

    def add(self, text: str) -> Expr:
        expr = Expr(text)
        if self.chars + len(text) > MAX_CACHED_CHARS:
            self.exprs, self.chars = {}, 0
        self.exprs[text] = expr
        self.chars += len(text) + self.ENTRY_CHARS
        return expr


_cache = _Cache()


def parse_expr(text: str) -> Expr:
    """Parses one expression, or raises ParseError. The same text shares its compiled form."""
    return _cache.exprs.get(text) or _cache.add(text)
