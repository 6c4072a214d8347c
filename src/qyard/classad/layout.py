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
    __slots__ = ("__weakref__", "_interned", "base", "index", "names", "sample")

    def __init__(self, names: tuple[str, ...]) -> None:
        self._interned = [_names.get(n) or _names.setdefault(n, _Name(n)) for n in names]
        self.names = tuple([name.spelling for name in self._interned])
        positions = chain(_POSITIONS, count(len(_POSITIONS)))
        self.index = dict(zip([name.key for name in self._interned], positions, strict=False))
        # The values of two ads that were read: the last one stored in full, and the very last.
        self.base: tuple[Any, ...] = ()
        self.sample: tuple[Any, ...] = ()

    @property
    def repeats_a_name(self) -> bool:
        return len(self.index) < len(self.names)


_names: WeakValueDictionary[str, _Name] = WeakValueDictionary()
_layouts: WeakValueDictionary[tuple[str, ...], Layout] = WeakValueDictionary()
# Without these, ads that are made and dropped one at a time would each build their layout anew.
_recent: deque[Layout] = deque(maxlen=16)


def layout_of(names: tuple[str, ...]) -> Layout:
    layout = _layouts.get(names)
    if layout is None:
        layout = Layout(names)
        _layouts[layout.names] = layout
        _recent.append(layout)
    return layout
