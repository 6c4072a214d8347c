"""Many ads as text. The values of a whole batch are encoded at once, and put into templates."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, groupby
from operator import call, itemgetter
from typing import Any, NamedTuple

import msgspec

from qyard.classad.ad import Ad, entries, unparse
from qyard.classad.json_form import from_json
from qyard.classad.layout import Layout
from qyard.classad.long_form import to_long
from qyard.classad.printer import CANONICAL
from qyard.classad.rows import as_json
from qyard.classad.scalars import fold

Item = tuple[Ad, tuple[str, ...], tuple[object, ...]]  # With its `odd_names` and further values.
_Key = tuple[
    Layout, bytes, object
]  # With the places of the ad's own values, and the id of the rest.
_Pick = Callable[[tuple[Any, ...]], tuple[Any, ...]]

MAX_CACHED_VALUE_BYTES = 2_000
MAX_HELD_BYTES = 2 << 20
_BYTES_PER_NAME = 100
_encode, _encode_lines = msgspec.json.encode, msgspec.json.Encoder().encode_lines
# In printable ASCII without a backslash, other values are spelt alike in JSON and the long form.
_UNLIKE = re.compile(rb'(\n(?:[\[{n]|"/Expr\()[^\n]*)')
_STRINGS = re.compile(rb'\["[^"]*"(?:,"[^"]*")*\]')
_CONTROL = re.compile("[\0\x80-\x9f]")  # The printer escapes the others.


class _Plan(NamedTuple):
    """For ads that differ only in the values that `pick` takes."""

    pick: _Pick
    pieces: list[bytes]  # Of a template, one for each attribute.
    shared: object  # Kept, so that its id stays its own.


class _Form(NamedTuple):
    """The names to write, where their values are, and a template for each if it has one."""

    names: list[str]
    sources: Sequence[int]
    gaps: list[bytes]
    further: list[tuple[int, int]]  # Where in these, and which of the further values.


class Sheet:
    """Writes lines of JSON, or the long form, which holds no control characters of the ads."""

    def __init__(self, further: Sequence[str], columns: Sequence[str], *, is_long: bool) -> None:
        """`further` names what each item adds to its ad. With `columns`, only those are written."""
        self._further, self._columns, self._is_long = further, [*dict.fromkeys(columns)], is_long
        self._forms: dict[Layout, _Form] = {}
        self._plans: dict[_Key, _Plan] = {}
        self._known: dict[tuple[Layout, object], list[bytes]] = {}
        self._added: tuple[object, ...] | None = None
        self._templates: dict[_Key, tuple[_Pick, bytes]] = {}  # With those further values.
        self._held_bytes = 0

    def write(self, items: Iterable[Item]) -> bytes:
        if self._held_bytes > MAX_HELD_BYTES:
            self._forms, self._plans, self._known, self._templates = {}, {}, {}, {}
            self._held_bytes = 0
        return b"".join([self._write_run([*run]) for _, run in groupby(items, itemgetter(2))])

    def _write_run(self, items: list[Item]) -> bytes:
        """One step at a time for them all, since a tight loop overlaps its waits for memory."""
        ads, odds, (further, *_) = zip(*items, strict=True)
        if further != self._added:
            self._added, self._templates = further, {}
        keys = [(ad._layout, ad._places, ad._places and id(ad._shared)) for ad in ads]
        for key, ad in dict(zip(keys, ads, strict=True)).items():
            if key not in self._templates:
                self._templates[key] = self._template(key, ad, further)
        picks, templates = zip(*map(self._templates.__getitem__, keys), strict=True)
        rows = [*map(call, picks, [ad._own or ad._shared for ad in ads])]
        if any(odds):
            rows = [map(as_json, row) if odd else row for row, odd in zip(rows, odds, strict=True)]
        text = _encode_lines([*chain.from_iterable(rows)])
        if self._is_long:
            if not (_is_simple(text) and all(templates)):
                if len(items) == 1:
                    return b"".join(self._lines(ads[0], further)) + b"\n"
                return b"".join([self._write_run([item]) for item in items])
            pieces = _UNLIKE.split(b"\n" + text)
            pieces[1::2] = map(_respelt, pieces[1::2])
            text = b"".join(pieces)[1:]
        return b"".join(templates) % tuple(text.split(b"\n")[:-1])

    def _template(self, key: _Key, ad: Ad, further: tuple[object, ...]) -> tuple[_Pick, bytes]:
        """Empty if a name of the ad needs quotes."""
        pick, planned, _ = self._plans.get(key) or self._plans.setdefault(key, self._plan(ad))
        form, pieces = self._form(ad._layout), [*planned]
        for at, which in form.further:
            line = self._line(form.names[at], form.gaps[at], _encode(as_json(further[which])))
            pieces[at] = line.replace(b"%", b"%%")
        if self._is_long:
            return pick, b"".join([*pieces, b"\n"]) * all(form.gaps)
        return pick, b"{%b}\n" % b",".join(pieces)

    def _plan(self, ad: Ad) -> _Plan:
        """What the ad shares with others goes into the template."""
        _, sources, gaps, _ = self._form(ad._layout)
        key = ad._layout, ad._places and id(ad._shared)
        if key not in self._known:
            self._known[key] = self._lines(ad, (0,) * len(self._further), shared_only=True)
        numbers: Sequence[int] = ad._places or range(1, len(ad._shared) + 1)
        size, known = len(numbers), self._known[key]
        is_own = [at < size and numbers[at] for at in sources]
        taken = [number - 1 for number in is_own if number]
        pieces = [gap if own else line for own, gap, line in zip(is_own, gaps, known, strict=True)]
        only = slice(taken[0], taken[0] + 1) if taken else slice(0)
        self._held_bytes += sum(map(len, known)) + _BYTES_PER_NAME * size
        return _Plan(itemgetter(*taken) if len(taken) > 1 else itemgetter(only), pieces, ad._shared)

    def _lines(self, ad: Ad, further: tuple[object, ...], shared_only: bool = False) -> list[bytes]:
        """Each attribute as text; or the shared ones, as pieces of a template."""
        names, sources, gaps, _ = self._form(ad._layout)
        held: list[object] = [value for _, value in entries(ad)]
        if shared_only:
            held = [*ad._shared] if ad._places else []
            held += [0] * (len(ad) - len(held))
        held += (*further, None)
        texts = _encode_lines([as_json(held[at]) for at in sources]).split(b"\n")
        lines = [*map(self._line, names, gaps, texts)]
        return [line.replace(b"%", b"%%") for line in lines] if shared_only else lines

    def _line(self, name: str, gap: bytes, text: bytes) -> bytes:
        return gap % text if gap and (not self._is_long or _is_alike(text)) else _long(name, text)

    def _form(self, layout: Layout) -> _Form:
        if known := self._forms.get(layout):
            return known
        names = [*layout.names, *self._further]
        sources: Sequence[int] = range(len(names))
        if self._columns:
            index = {fold(name): at for at, name in enumerate(names)}
            sources = [index.get(fold(column), len(names)) for column in self._columns]
            names = self._columns
        if self._is_long:
            gaps = [f"{name} = %b\n".encode() * (CANONICAL.name(name) == name) for name in names]
        else:
            gaps = [_encode(name).replace(b"%", b"%%") + b":%b" for name in names]
        added = range(len(layout.names), len(layout.names) + len(self._further))
        further = [(at, added.index(one)) for at, one in enumerate(sources) if one in added]
        return self._forms.setdefault(layout, _Form(names, sources, gaps, further))


def _is_simple(text: bytes) -> bool:
    return text.isascii() and b"\\" not in text and b"\x7f" not in text


def _is_alike(value: bytes) -> bool:
    return _is_simple(value) and not value.startswith((b"[", b"{", b"n", b'"/Expr('))


def _long(name: str, value: bytes) -> bytes:
    return (_known_line if len(name) + len(value) <= MAX_CACHED_VALUE_BYTES else _line)(name, value)


def _respelt(value: bytes) -> bytes:
    return (_known_value if len(value) <= MAX_CACHED_VALUE_BYTES else _value)(value)


def _value(value: bytes) -> bytes:
    """Both begin with a line break."""
    if _STRINGS.fullmatch(value, 1) and b"/Expr(" not in value:
        return b'\n{"%b"}' % value[3:-2].replace(b'","', b'", "')
    return b"\n" + _line("A", value).partition(b" = ")[2][:-1]


def _line(name: str, value: bytes) -> bytes:
    return harmless_line(name, msgspec.json.decode(value)).encode()


def harmless_line(name: str, value: object) -> str:
    """The long form of one attribute, from its JSON form, without control characters."""
    text = to_long(ad := from_json({name: value}))
    if _CONTROL.search(text):  # A quoted name turns escapes on.
        quoted = CANONICAL.quote(name, "'")
        text = _CONTROL.sub(_in_octal, f"{quoted} = {unparse(next(entries(ad))[1])}\n")
    return text


def _in_octal(found: re.Match[str]) -> str:
    return "".join(f"\\{byte:03o}" for byte in found[0].encode())


_known_value, _known_line = lru_cache(1_024)(_value), lru_cache(1_024)(_line)
