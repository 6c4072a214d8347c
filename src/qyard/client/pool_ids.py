"""Job ids that name their pool, as in campus@12.3, and the `last` that a broker leaves."""

import contextlib
import os
import re
from collections.abc import Iterable

from qyard.client.personal import home_directory
from qyard.host.files import read_if_present, write_durably
from qyard.model.errors import InputError

_LAST = "last-brokered"


def split(text: str) -> tuple[str | None, str]:
    """The pool, if the id names one, and the id within it. A node's name may hold an @."""
    if "@" not in text or re.match(r"\s*(?:last|[0-9]+)/", text):
        return None, text
    found = re.fullmatch(r"(.+?)@((?:last|[0-9]+)(?:[./:].*)?)", text.strip(), re.DOTALL)
    return (found[1], found[2]) if found else (None, text)


def resolve(text: str, given_pool: str | None = None) -> tuple[str | None, str]:
    """As `split`. Unless a pool is given, `last` follows the broker to where it last went."""
    pool, own = split(text)
    if pool is None and not given_pool and re.match(r"last\b", own):
        raw = read_if_present(os.path.join(home_directory(), _LAST), limit=1 << 16)
        pool, cluster = split(os.fsdecode(raw or b""))
        own = cluster + own.removeprefix("last") if pool else own
    return pool, own


def by_pool(ids: Iterable[str], given_pool: str | None = None) -> dict[str | None, list[str]]:
    """Under None are those that name no pool."""
    groups: dict[str | None, list[str]] = {}
    for text in ids:
        pool, own = resolve(text, given_pool)
        groups.setdefault(pool, []).append(own)
    return groups


def pool_of_parents(after: Iterable[str], given_pool: str | None) -> tuple[str | None, list[str]]:
    """The pool that the dependencies name, if any, and what they are within it."""
    groups = by_pool((one.strip() for text in after for one in text.split(",")), given_pool)
    if len(named := {pool or given_pool for pool in groups} | ({given_pool} - {None})) > 1:
        shown = " and ".join(sorted(pool or "the usual one" for pool in named))
        cause = f"a job can wait only for jobs of its own pool, and this names {shown}"
        raise InputError(cause, fix="qs wait for the others first", where="--after")
    return next(filter(None, groups), None), [own for ids in groups.values() for own in ids]


def note_brokered(full_id: str) -> None:
    write_durably(os.path.join(home_directory(), _LAST), os.fsencode(full_id))


def forget_brokered() -> None:
    """From now on `last` is the usual pool's again."""
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(home_directory(), _LAST))
