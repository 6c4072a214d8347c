"""Tables that differ from another in a few values, as one user's environments do."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TypeVar

import msgspec

_Value = TypeVar("_Value")


class Variant(Mapping[str, _Value]):
    """It has the names of `base`, in their order, and its own values for some of them."""

    __slots__ = ("_base", "_names", "_values")

    def __init__(
        self, base: dict[str, _Value], names: tuple[str, ...], values: tuple[_Value, ...]
    ) -> None:
        self._base, self._names, self._values = base, names, values

    def whole(self) -> dict[str, _Value]:
        table = self._base.copy()
        table.update(zip(self._names, self._values, strict=True))
        return table

    def __getitem__(self, name: str) -> _Value:
        return self._values[self._names.index(name)] if name in self._names else self._base[name]

    def __contains__(self, name: object) -> bool:
        return name in self._base

    def __iter__(self) -> Iterator[str]:
        return iter(self._base)

    def __len__(self) -> int:
        return len(self._base)

    def __repr__(self) -> str:
        return repr(self.whole())

    def items(self) -> ItemsView[str, _Value]:
        return self.whole().items()

    def values(self) -> ValuesView[_Value]:
        return self.whole().values()


def spelt_out(value: object) -> object:
    """The hook for an encoder of anything that may hold a queued submission's spec."""
    if isinstance(value, Variant):
        return value.whole()
    raise TypeError(f"a {type(value).__name__} cannot be encoded")


encode = msgspec.msgpack.Encoder(enc_hook=spelt_out).encode
