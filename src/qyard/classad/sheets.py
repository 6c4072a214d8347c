"""Many ads as text. The values of a whole batch are encoded at once, and put into templates."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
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

MAX_CACHED_VALUE_BYTES = 2_000
_encode, _encode_lines = msgspec.json.encode, msgspec.json.Encoder().encode_lines
# In printable ASCII without a backslash, other values are spelt alike in JSON and the long form.
_UNLIKE = re.compile(rb'(\n(?:[\[{n]|"/Expr\()[^\n]*)')
_STRINGS = re.compile(rb'\["[^"]*"(?:,"[^"]*")*\]')
_CONTROL = re.compile("[\0\x80-\x9f]")  # The printer escapes the others.


class _Plan(NamedTuple):
    """For ads that differ only in the values that `pick` takes."""

    pick: Callable[[tuple[Any, ...]], tuple[Any, ...]]
    template: bytes
    model: Ad  # Kept, so that the id of its shared values stays theirs.


class Sheet:
    """Writes lines of JSON, or the long form, which holds no control characters of the ads."""

    def __init__(self, further: Sequence[str], columns: Sequence[str], *, is_long: bool) -> None:
        """`further` names what each item adds to its ad. With `columns`, only those are written."""
        self._further, self._columns, self._is_long = further, [*dict.fromkeys(columns)], is_long
        self._forms: dict[Layout, tuple[list[str], Sequence[int], list[bytes]]] = {}
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self._known: dict[tuple[object, ...], list[bytes]] = {}

    def write(self, items: Sequence[Item]) -> bytes:
        values, templates, plans = list[object](), list[bytes](), self._plans
        for ad, odd, further in items:
            places = ad._places
            key = ad._layout, places, places and id(ad._shared), further
            pick, template, _ = plans.get(key) or plans.setdefault(key, self._plan(ad, further))
            picked = pick(ad._own or ad._shared)
            values += map(as_json, picked) if odd else picked
            templates.append(template)
        text = _encode_lines(values)
        if self._is_long:
            if not (_is_simple(text) and all(templates)):
                if len(items) == 1:
                    return b"".join(self._lines(items[0][0], items[0][2])) + b"\n"
                return b"".join([self.write([item]) for item in items])
            pieces = _UNLIKE.split(b"\n" + text)
            pieces[1::2] = map(_respelt, pieces[1::2])
            text = b"".join(pieces)[1:]
        return b"".join(templates) % tuple(text.split(b"\n")[:-1])

    def _plan(self, ad: Ad, further: tuple[object, ...]) -> _Plan:
        """What the ad shares with others goes into the template."""
        _, sources, gaps = self._form(ad._layout)
        key = ad._layout, ad._places and id(ad._shared), further
        if key not in self._known:
            self._known[key] = self._lines(ad, further, shared_only=True)
        numbers: Sequence[int] = ad._places or range(1, len(ad._shared) + 1)
        size, known = len(numbers), self._known[key]
        is_own = [at < size and numbers[at] for at in sources]
        taken = [number - 1 for number in is_own if number]
        pieces = [gap if own else line for own, gap, line in zip(is_own, gaps, known, strict=True)]
        only = slice(taken[0], taken[0] + 1) if taken else slice(0)
        pick = itemgetter(*taken) if len(taken) > 1 else itemgetter(only)
        if self._is_long:
            return _Plan(pick, b"".join([*pieces, b"\n"]) * all(gaps), ad)
        return _Plan(pick, b"{%b}\n" % b",".join(pieces), ad)

    def _lines(self, ad: Ad, further: tuple[object, ...], shared_only: bool = False) -> list[bytes]:
        """Each attribute as text; or the shared ones, as pieces of a template."""
        names, sources, gaps = self._form(ad._layout)
        held: list[object] = [value for _, value in entries(ad)]
        if shared_only:
            held = [*ad._shared] if ad._places else []
            held += [0] * (len(ad) - len(held))
        held += (*further, None)
        texts = _encode_lines([as_json(held[at]) for at in sources]).split(b"\n")
        lines = [
            gap % text if gap and (not self._is_long or _is_alike(text)) else _long(name, text)
            for name, gap, text in zip(names, gaps, texts, strict=False)
        ]
        return [line.replace(b"%", b"%%") for line in lines] if shared_only else lines

    def _form(self, layout: Layout) -> tuple[list[str], Sequence[int], list[bytes]]:
        """The names to write, where their values are, and a template for each if it has one."""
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
        return self._forms.setdefault(layout, (names, sources, gaps))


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
    text = to_long(ad := from_json({name: msgspec.json.decode(value)}))
    if _CONTROL.search(text):  # A quoted name turns escapes on.
        quoted = CANONICAL.quote(name, "'")
        text = _CONTROL.sub(_in_octal, f"{quoted} = {unparse(next(entries(ad))[1])}\n")
    return text.encode()


def _in_octal(found: re.Match[str]) -> str:
    return "".join(f"\\{byte:03o}" for byte in found[0].encode())


_known_value, _known_line = lru_cache(1_024)(_value), lru_cache(1_024)(_line)
