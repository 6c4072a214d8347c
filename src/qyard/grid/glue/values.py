"""An entry's attributes, with legal names and with the types that the schemas mean."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from qyard.grid.glue import vocabulary
from qyard.model.ldap_entries import LdapEntry

Row = dict[str, Any]
AS_WRITTEN = "_AsWritten"
# What an ad gets from us, and the words of the language.
TAKEN = frozenset(
    """kind name site cluster schema dn age silent accepting cpus freecpus memory runningjobs
    waitingjobs maxwalltime maxnodecpus maxnodememory freedisk arch software
    true false undefined error is isnt my target parent self root toplevel currenttime""".split()  # noqa: SIM905
)
_FAMILIES = ("glue", "nordugrid-", "mds-")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "undefined": None}


class _Field(NamedTuple):
    name: str
    key: str  # The name in lower case.
    is_list: bool
    convert: Callable[[str], object] | None = None
    meant: str = ""


def typed(entry: LdapEntry, complain: Callable[[str, str], None]) -> tuple[Row, Row]:
    """By their names, and by those in lower case. `complain` gets a name and what is wrong."""
    merged: dict[str, tuple[_Field, list[str]]] = {}
    for name, values in entry.attributes.items():
        field = _field(name)
        known = merged.get(field.key)
        merged[field.key] = (known[0], known[1] + values) if known else (field, values)
    row: Row = {}
    by_key: Row = {}
    for (name, key, is_list, convert, meant), values in merged.values():
        if not values:
            continue
        value: object = values if is_list else values[0]
        if len(values) > 1 and not is_list and len(set(values)) > 1:
            complain(name, f"has several values, of which the first counts; see {name}{AS_WRITTEN}")
            row[name + AS_WRITTEN] = values
        try:
            value = convert(values[0].strip()) if convert else value
        except (ValueError, KeyError, OverflowError):
            complain(name, f"is {values[0][:60]!r}, which is not {meant}; see {name}{AS_WRITTEN}")
            row[name + AS_WRITTEN], value = values, None
        if value is not None:
            row[name] = by_key[key] = value
    return row, by_key


@lru_cache(4_096)
def _field(written: str) -> _Field:
    lower, name = written.lower(), re.sub("[^A-Za-z0-9]", "_", written)
    if name.lower() in TAKEN or not name[:1].isalpha():
        name = f"Ldap_{name}"
    for names, convert, meant in _TYPES:
        if lower in names:
            return _Field(name, name.lower(), False, convert, meant)
    # In LDAP an attribute has many values unless its schema says otherwise.
    return _Field(name, name.lower(), lower in vocabulary.LISTS or not lower.startswith(_FAMILIES))


def _integer(text: str) -> int:
    if not (text.isascii() and text.lstrip("+-").isdigit() and abs(int(text)) < 1 << 63):
        raise ValueError
    return int(text)


def _real(text: str) -> float:
    if not re.fullmatch(
        r"[+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d\d?)?", text, re.ASCII
    ):
        raise ValueError
    return float(text)


@lru_cache(1_024)
def _time(text: str) -> int:
    """Seconds since 1970, from ISO 8601 or LDAP's own form. Without a zone it is UTC."""
    moment = datetime.fromisoformat(re.sub(r"^(\d{8})(?=\d\d)", r"\1T", text.upper()))
    return int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


_TYPES: tuple[tuple[frozenset[str], Callable[[str], object], str], ...] = (
    (vocabulary.INTEGERS, _integer, "a whole number"),
    (vocabulary.REALS, _real, "a number"),
    (vocabulary.BOOLEANS, lambda text: _BOOLEANS[text.lower()], "TRUE or FALSE"),
    (vocabulary.TIMES, _time, "a time"),
)
