"""The names of an ad, stored once for all the ads that have the same ones.

The tables hold their entries weakly, so they shrink as ads go.
"""

from __future__ import annotations

from collections import deque
from itertools import chain, count
from typing import Any
from weakref import WeakValueDictionary

from qyard.classad.scalars import fold

# Python shares integers only up to 256, and real ads have more attributes than that.
_POSITIONS = tuple(range(1024))


class _Name:
    __slots__ = ("__weakref__", "key", "spelling")

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling
        self.key = fold(spelling)


class Layout:
    """Where each attribute's value is. A negative position is among the values of the base."""

    __slots__ = ("__weakref__", "_interned", "base", "given", "index", "names", "sample")

    def __init__(self, names: tuple[str, ...], base: Layout | None) -> None:
        self.base = base
        self._interned = [_names.get(n) or _names.setdefault(n, _Name(n)) for n in names]
        self.given: tuple[str, ...] = tuple([name.spelling for name in self._interned])
        self.names: tuple[str, ...] = self.given
        self.sample: tuple[Any, ...] = ()  # The values of the ad that was read last.
        keys = [name.key for name in self._interned]
        positions = chain(_POSITIONS, count(len(_POSITIONS)))
        self.index: dict[str, int] = dict(zip(keys, positions, strict=False))
        if base is not None:
            size = len(base.given)
            self.index = {key: at - size for key, at in base.index.items()} | self.index
        if base is not None or len(self.index) < len(keys):
            # Of a repeated name the first spelling stays, and the last value.
            spellings = dict(zip(base.index, base.names, strict=True)) if base else {}
            for name in self._interned:
                spellings.setdefault(name.key, name.spelling)
            self.names = tuple(spellings.values())


_names: WeakValueDictionary[str, _Name] = WeakValueDictionary()
_layouts: WeakValueDictionary[tuple[tuple[str, ...], Layout | None], Layout] = WeakValueDictionary()
# Without these, ads that are made and dropped one at a time would each build their layout anew.
_recent: deque[Layout] = deque(maxlen=16)


def layout_of(names: tuple[str, ...], base: Layout | None = None) -> Layout:
    layout = _layouts.get((names, base))
    if layout is None:
        layout = Layout(names, base)
        _layouts[layout.given, base] = layout
        _recent.append(layout)
    return layout
