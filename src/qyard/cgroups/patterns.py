"""Names of hosts and vntypes, with wildcards, and whether they mean a given machine."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from qyard.cgroups.entries import Entry, quoted

Subject = Literal["host", "vntype"]

MAX_NAME_LENGTH = 255
MAX_NAMES = 20_000
_NO_VNTYPE = "__UNKNOWN__"  # The hook's word, which a site's patterns may rely on.

_NAME = re.compile(r"(?>(?:\[[^][]*+\]|[^\s,;])+)")
_WILDCARD = re.compile(r"[*?[]")
_PATTERN = re.compile(r"(?>(?:\[[^][]+\]|[^][])*)")
_FOREIGN = re.compile(r"""[{}()|^$\\"': \u2010-\u2015\u2018-\u201e]""")
_NUMBERS = re.compile(r"\[([0-9]+(?:-[0-9]+)?(?:, *[0-9]+(?:-[0-9]+)?)*)\]")
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


@dataclass(frozen=True)
class Machine:
    host: str  # With or without its domain.
    vntype: str | None = None


@dataclass(frozen=True)
class Patterns:
    subject: Subject
    names: tuple[str, ...]
    line: int

    def find(self, machine: Machine, *, in_any_case: bool = False) -> str | None:
        """The first pattern that means this machine."""
        is_host = self.subject == "host"
        name = machine.host if is_host else machine.vntype or _NO_VNTYPE
        matches = _matches_host if is_host else _matches
        fold = str.lower if in_any_case else str
        return next((pattern for pattern in self.names if matches(fold(name), fold(pattern))), None)

    def count_wildcards(self) -> int:
        return sum(len(_WILDCARD.findall(name)) for name in self.names)


def _matches(name: str, pattern: str) -> bool:
    # fnmatch would compile even a plain name, and sites list thousands.
    return fnmatchcase(name, pattern) if _WILDCARD.search(pattern) else name == pattern


def _matches_host(host: str, pattern: str) -> bool:
    if "." not in pattern:
        return _matches(host.partition(".")[0], pattern)
    if "." in host:
        return _matches(host, pattern)
    # The host does not know its domain, and *.gpu.example.org must not then mean every host.
    first_label = pattern.partition(".")[0]
    return bool(first_label.strip("*?")) and _matches(host, first_label)


def read_list(entry: Entry, subject: Subject) -> Patterns:
    """A list such as `exclude_hosts`."""
    if isinstance(entry.value, list):
        items = entry.value
    elif isinstance(entry.value, str):
        items = [entry]
        if entry.value:
            entry.warn(f"{entry} is read as a list; OpenPBS's hook takes each letter for a name")
    elif entry.value is None:
        items = []
    else:
        raise entry.is_not("a list of names", 'write, for example, ["n1", "gpu*"]')
    names: list[str] = []
    for item in items:
        if not isinstance(item.value, str):
            raise item.is_not("a name", "put each name in double quotes")
        found = split_names(item.value, item, subject)
        if item is not entry and found != [item.value]:
            item.warn(f"{item} is read as {_listed(found)}; OpenPBS's hook takes it for one name")
        names += found
        _check_count(len(names), entry)
    return Patterns(subject, tuple(names), entry.line)


def split_names(text: str, entry: Entry, subject: Subject) -> list[str]:
    """The names in a text, whatever separates or quotes them."""
    words = _NAME.findall(text)
    _check_count(len(words), entry)
    names = [name for word in words if (name := word.strip(_QUOTES))]
    for name in names:
        _check(name, entry)
    if subject == "host" and any("." in name for name in names):
        entry.warn("a name with a domain can match here; OpenPBS's hook compares short names only")
    return names


def _listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names[:5])) + ", ..." * (len(names) > 5) or "nothing"


def _check_count(count: int, entry: Entry) -> None:
    if count > MAX_NAMES:
        raise entry.error(f"the list is past the limit of {MAX_NAMES:,} names", "use wildcards")


def _check(name: str, entry: Entry) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise entry.error(f"{quoted(name)} is past the limit of {MAX_NAME_LENGTH} characters")
    if _FOREIGN.search(name) or not (name.isprintable() and _PATTERN.fullmatch(name)):
        fix = "give plain names, with the wildcards *, ?, [abc] and [!abc]"
        raise entry.error(f"{quoted(name)} is not a name or a pattern", fix)
    if ".*" in name:
        entry.warn(f"{quoted(name)} is not a regular expression, so it needs a dot to match")
    if re.fullmatch(r"\[[^][]*\]", name):
        entry.warn(f"{quoted(name)} is not a list, and matches only names of one character")
    for numbers in _NUMBERS.findall(name):
        # Refused and not guessed at, since [1-35] is also a fair way to write 1, 2, 3 or 5.
        if re.search("[0-9]{2}", numbers) and re.search("[-,]", numbers):
            cause = f"in {quoted(name)} the brackets match one character, not a range of numbers"
            raise entry.error(cause, "for n01 to n10, write n0[1-9] and n10")
