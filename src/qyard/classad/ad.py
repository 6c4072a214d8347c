"""Ads and expressions as immutable data. They are one module because each may hold the other."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, count
from operator import is_not
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from qyard.classad import times, tree
from qyard.classad.layout import Layout, layout_of
from qyard.classad.limits import MAX_CACHED_CHARS, MAX_CLAUSES, MAX_NESTING
from qyard.classad.parser import Parser
from qyard.classad.printer import CANONICAL
from qyard.classad.scalars import (
    INT_MAX,
    INT_MIN,
    UNDEFINED,
    AbsTime,
    RelTime,
    Scalar,
    Special,
    fold,
)
from qyard.classad.survey import Survey, conjuncts, own_reference, survey

if TYPE_CHECKING:
    from qyard.classad.scope import Code

_MOST_OWN = 255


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

    @property
    def reads_clock(self) -> bool:
        """Whether it may change while the ads do not, through the clock or `random`."""
        return self._survey.reads_clock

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

    @cached_property
    def _conjuncts(self) -> tuple[Expr, ...]:
        """Empty for what is its own only clause."""
        nodes = conjuncts(self._tree)
        if nodes[0] is self._tree or len(nodes) > MAX_CLAUSES:
            return ()
        return tuple([interned(Expr(node)) for node in nodes])

    @cached_property
    def _own_reference(self) -> str | None:
        return own_reference(self._tree)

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
    """An immutable mapping whose names ignore case, but keep their spelling and order.

    It is a shared layout and a tuple of values. An ad that is much like another shares that one's
    tuple too, and has a byte for each attribute: 0, or else the number of a value of its own.
    """

    __slots__ = ("_depth", "_layout", "_own", "_places", "_shared")
    _layout: Layout
    _shared: tuple[Stored, ...]
    _places: bytes
    _own: tuple[Stored, ...]
    _depth: int  # 0 until it is needed.

    def __init__(self, mapping: Mapping[str, object] | None = None) -> None:
        mapping = mapping or {}
        values = [value if type(value) is str else _admit(value) for value in mapping.values()]
        self._layout, values = _arrange(tuple(mapping), values)
        self._shared, self._places, self._own, self._depth = tuple(values), b"", (), 0

    def overlay(self, mapping: Mapping[str, object]) -> Ad:
        """This ad with these attributes added or replaced. It stores only what differs."""
        layout, shared = self._layout, self._shared
        own = dict(zip(compress(count(), self._places), self._own, strict=True))
        added: dict[str, tuple[str, int]] = {}
        for name, value in mapping.items():
            key, stored = fold(name), value if type(value) is str else _admit(value)
            if (at := layout.index.get(key)) is None:
                at = added.setdefault(key, (name, len(layout.names) + len(added)))[1]
            if at < len(shared) and _is_same(shared[at], stored):
                own.pop(at, None)
            else:
                own[at] = stored
        if added:
            layout = layout_of(layout.names + tuple([name for name, _ in added.values()]))
        if len(own) > _MOST_OWN:
            values = [own[at] if at in own else shared[at] for at in range(len(layout.names))]
            return _assemble(layout, tuple(values))
        return _assemble(layout, shared, sorted(own), own)

    def __getitem__(self, name: str) -> Any:
        stored = attribute(self, fold(name)) if isinstance(name, str) else None
        if stored is None:
            raise KeyError(name)
        return _to_python(stored)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and fold(name) in self._layout.index

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.names)

    def __len__(self) -> int:
        return len(self._layout.names)

    def __reduce__(self) -> tuple[object, ...]:
        return from_pairs, (list(entries(self)),)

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


def _arrange(names: tuple[str, ...], values: list[Stored]) -> tuple[Layout, list[Stored]]:
    """Of a repeated name the first spelling stays, and the last value."""
    layout = layout_of(names)
    if not layout.repeats_a_name:
        return layout, values
    spellings = {fold(name): name for name in reversed(names)}
    kept = [values[at] for at in layout.index.values()]
    return layout_of(tuple([spellings[key] for key in layout.index])), kept


def _assemble(
    layout: Layout,
    shared: tuple[Stored, ...],
    differing: Sequence[int] = (),
    values: Mapping[int, Stored] | Sequence[Stored] = (),
) -> Ad:
    ad = object.__new__(Ad)
    ad._layout, ad._shared, ad._places, ad._own, ad._depth = layout, shared, b"", (), 0
    if differing:
        places = bytearray(len(layout.names))
        for number, at in enumerate(differing, start=1):
            places[at] = number
        ad._places, ad._own = bytes(places), tuple([values[at] for at in differing])
    return ad


def pack(names: tuple[str, ...], values: list[Stored], most: float = 0.5) -> Ad:
    """An ad that was read, stored as its differences from an earlier one if they are few."""
    layout, values = _arrange(names, values)
    if base := layout.base:
        differing = [
            at
            for at in compress(count(), map(is_not, base, values))
            if (old := base[at]) != (new := values[at])
            # Equal strings are the same, but 1 and True are not.
            or (type(old) is not str and not _is_same(old, new))
        ]
        if len(differing) <= min(_MOST_OWN, len(base) * most):
            return _assemble(layout, base, differing, values)
    layout.base = base = tuple(values)
    return _assemble(layout, base)


def checked_ad(given: object) -> Ad:
    """For the public functions: a dict looks so much like one."""
    if not isinstance(given, Ad):
        raise TypeError(f"an Ad is needed, not a {type(given).__name__}; Ad(mapping) makes one")
    return given


def attribute(ad: Ad, key: str) -> Stored | None:
    at = ad._layout.index.get(key)
    if at is None:
        return None
    return ad._own[number - 1] if ad._places and (number := ad._places[at]) else ad._shared[at]


def entries(ad: Ad) -> Iterator[tuple[str, Stored]]:
    values: Sequence[Stored] = ad._shared
    if ad._places:
        values = [ad._own[n - 1] if n else ad._shared[at] for at, n in enumerate(ad._places)]
    return zip(ad._layout.names, values, strict=True)


def _admit(value: object) -> Stored:
    stored = from_python(value)
    if (type(stored) is tuple or type(stored) is Ad) and _depth(stored) > MAX_NESTING:
        raise ValueError(f"the ad is nested more than {MAX_NESTING} deep")
    return stored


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
    if isinstance(value, Special | AbsTime | RelTime) or type(value) is Ad:
        return value
    if depth >= MAX_NESTING:
        raise ValueError(f"the value is nested more than {MAX_NESTING} deep")
    if isinstance(value, list | tuple):
        return tuple([from_python(item, depth + 1) for item in value])
    if isinstance(value, Mapping):
        return Ad({name: from_python(item, depth + 1) for name, item in value.items()})
    if (time := times.from_python(value)) is not None:
        return time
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
    """As `pack`, for values that are all new objects. Those that the last ad had too are shared."""
    layout, values = _arrange(tuple([name for name, _ in pairs]), [value for _, value in pairs])
    for at, known in enumerate(layout.sample):
        if _is_same(known, values[at]):
            values[at] = known
    layout.sample = tuple(values)
    return pack(layout.names, values)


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


def time_to_python(value: AbsTime | RelTime) -> object:
    converted = times.to_python(value)
    return Expr(tree.Literal(value)) if converted is None else converted


def _to_python(value: Stored) -> object:
    if not isinstance(value, tuple):
        return time_to_python(value) if isinstance(value, (AbsTime, RelTime)) else value
    items = list(map(_to_python, value))
    return Expr(to_tree(value)) if any(isinstance(item, Expr) for item in items) else items


def _depth(value: Stored) -> int:
    if isinstance(value, tuple):
        return 1 + max([_depth(item) for item in value if type(item) is not str], default=0)
    if not isinstance(value, Ad):
        return 0
    value._depth = value._depth or _depth(tuple([item for _, item in entries(value)]))
    return value._depth


def _is_same(left: Stored, right: Stored) -> bool:
    """Whether one can stand for the other, even in print."""
    if left is right or type(left) is not type(right):
        return left is right
    if type(left) is int or type(left) is str:
        return left == right
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(_is_same, left, right))
    if type(left) is float:
        return repr(left) == repr(right)
    return type(left) is not Ad and left == right


def _content(value: Stored) -> Hashable:
    """Compares as ClassAd text does, where 1, 1.0 and true differ and NaN is itself."""
    if isinstance(value, Ad):
        return frozenset([(fold(name), _content(item)) for name, item in entries(value)])
    if isinstance(value, tuple):
        return tuple(map(_content, value))
    return value if isinstance(value, Expr) else repr(value)


class _Recent:
    """Keeps expressions that no ad holds. Bounded by characters, since their sizes vary so."""

    ENTRY_CHARS = 64

    def __init__(self) -> None:
        self.exprs: dict[str, Expr] = {}
        self.chars = 0

    def add(self, text: str) -> Expr:
        expr = held_expr(text)
        if self.chars + len(text) > MAX_CACHED_CHARS:
            self.exprs, self.chars = {}, 0
        self.exprs[text] = expr
        self.chars += len(text) + self.ENTRY_CHARS
        return expr


_exprs: WeakValueDictionary[str, Expr] = WeakValueDictionary()
_recent = _Recent()


def parse_expr(text: str) -> Expr:
    """Parses one expression, or raises ParseError. The same text shares its compiled form."""
    return _recent.exprs.get(text) or _recent.add(text)


def held_expr(text: str) -> Expr:
    """As `parse_expr`, for an expression that should go when the ads that hold it do."""
    return _exprs.get(text) or _exprs.setdefault(text, Expr(text))


def interned(expr: Expr) -> Expr:
    return _exprs.setdefault(expr._text, expr)
