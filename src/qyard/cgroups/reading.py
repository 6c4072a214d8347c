"""From a file's text to a configuration that is known to be good on every host."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from msgspec import Struct

from qyard.cgroups import schema, syntax
from qyard.cgroups.entries import Entry, Source
from qyard.cgroups.kinds import Choice, Kind
from qyard.cgroups.patterns import Patterns, read_list
from qyard.cgroups.settings import Controller, Settings
from qyard.model.errors import InputError

MAX_WILDCARDS = 5_000

_STEPS = {
    "enabled": 1,
    "exclude_vntypes": 2,
    "exclude_hosts": 2,
    "include_hosts": 3,
    "run_only_on_hosts": 4,
}


@dataclass(frozen=True)
class Section:
    values: Mapping[str, object]  # By key: a final value, a Choice or a Section.
    lists: Mapping[str, Patterns]  # Only those that name something.

    def all_patterns(self) -> Iterator[Patterns]:
        yield from self.lists.values()
        for value in self.values.values():
            if isinstance(value, Choice):
                yield value.condition.patterns
            elif isinstance(value, Section):
                yield from value.all_patterns()


@dataclass(frozen=True)
class Config:
    name: str
    top: Section
    warnings: tuple[str, ...]


def read_config(text: str, name: str) -> Config:
    """Raises InputError. Lines end in LF, as `formats.decoding` leaves them."""
    source = Source(name)
    top = _read_section(syntax.parse(text, source), Settings)
    if sum(patterns.count_wildcards() for patterns in top.all_patterns()) > MAX_WILDCARDS:
        raise InputError(f"the file is past the limit of {MAX_WILDCARDS:,} wildcards", where=name)
    return Config(name, top, source.warnings())


def _read_section(entry: Entry, section: type[Struct]) -> Section:
    members = _known_members(entry, section)
    values: dict[str, object] = {}
    lists: dict[str, Patterns] = {}
    for key, member in members.items():
        if key in schema.LISTS:
            if (patterns := read_list(member, schema.LISTS[key])).names:
                lists[key] = patterns
        elif isinstance(holds := schema.keys_of(section)[key].holds, Kind):
            values[key] = holds.read(member)
        else:
            values[key] = _read_section(member, holds)
    if issubclass(section, Controller) and "enabled" not in values:
        values["enabled"] = True
        entry.warn('a section without "enabled" is on; OpenPBS\'s hook leaves it off')
    for earlier, later in pairwise(key for key in members if key in lists or key == "enabled"):
        if _STEPS[later] < _STEPS[earlier]:
            members[later].warn(f"it applies before {earlier}, although it is written after")
    return Section(values, lists)


def _known_members(entry: Entry, section: type[Struct]) -> dict[str, Entry]:
    if not isinstance(entry.value, tuple):
        raise entry.is_not("a section", 'write an object, such as {"enabled": true}')
    members: dict[str, Entry] = {}
    for member in entry.value:
        written = member.keys[-1]
        if (key := schema.meant_key(written, section)) is None:
            # A later version may know it, and one file serves them all.
            advice = schema.advice(written, section)
            member.warn("it is not known here, and is ignored" + f"; {advice}" * bool(advice))
            continue
        if earlier := members.get(key):
            # As in the hook: the last counts, and another spelling never beats the real one.
            keeps_earlier = earlier.keys[-1] == key != written
            kept, dropped = (earlier, member) if keeps_earlier else (member, earlier)
            dropped.warn(f"it is ignored, because line {kept.line} sets {key} too")
            if keeps_earlier:
                continue
        if written != key:
            member.warn(f"it is read as {key}; OpenPBS's hook ignores it")
        members[key] = member
    return members
