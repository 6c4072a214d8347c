"""The host's users and their groups. A directory service may be slow, so a thread asks it."""

import asyncio
import grp
import logging
import os
import pwd
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

REMEMBER_S = 30
MAX_REMEMBERED = 10_000

log = logging.getLogger(__name__)


class Person(NamedTuple):
    name: str
    groups: frozenset[str] = frozenset()

    def is_among(self, entries: Iterable[str]) -> bool:
        """An entry is a name, or @ and a group's."""
        return any(e[1:] in self.groups if e[:1] == "@" else e == self.name for e in entries)


class People:
    def __init__(self) -> None:
        self._known: dict[int | str, tuple[Person, float]] = {}

    def forget(self) -> None:
        self._known.clear()

    async def find(self, who: int | str) -> Person:
        """By uid or name. A uid without an account has no name, and such a name has no groups."""
        found, until_s = self._known.get(who, (None, 0))
        if found is None or time.monotonic() >= until_s:
            found = await asyncio.to_thread(_look_up, who)
            if len(self._known) >= MAX_REMEMBERED:
                self.forget()
            self._known[who] = found, time.monotonic() + REMEMBER_S
        return found


def warn_of_missing_groups(entries: Iterable[str]) -> None:
    """A misspelt one would ban nobody. A name needs no account, since a token can carry any."""
    for name in (entry[1:] for entry in entries if entry[:1] == "@"):
        try:
            grp.getgrnam(name)
        except (KeyError, ValueError):
            log.warning("[access] names @%s, and this host has no such group", name)


def _look_up(who: int | str) -> Person:
    try:
        entry = pwd.getpwuid(who) if isinstance(who, int) else pwd.getpwnam(who)
    except KeyError:
        return Person("" if isinstance(who, int) else who)
    groups = set()
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
        with suppress(KeyError):
            groups.add(grp.getgrgid(gid).gr_name)
    return Person(entry.pw_name if isinstance(who, int) else who, frozenset(groups))
