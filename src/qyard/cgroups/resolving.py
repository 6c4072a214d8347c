"""From a configuration to one machine's settings. Nothing here can fail."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from msgspec import Struct, structs

from qyard.cgroups import schema
from qyard.cgroups.entries import Source, quoted
from qyard.cgroups.kinds import Choice, Kind
from qyard.cgroups.patterns import Machine, Patterns
from qyard.cgroups.reading import Config, Section
from qyard.cgroups.settings import Settings

_Struct = TypeVar("_Struct", bound=Struct)
Reasons = Mapping[tuple[str, ...], str]


@dataclass(frozen=True)
class Resolution:
    settings: Settings
    reasons: Reasons  # By the keys that lead to it, why a value is what it is on this machine.
    warnings: tuple[str, ...]  # The file's, and then those about this machine.


def resolve(config: Config, machine: Machine) -> Resolution:
    resolver = _Resolver(machine)
    settings = resolver.build(Settings, config.top, (), is_allowed=True)
    if settings.discover_gpus and not settings.cgroup.devices.enabled:
        settings = structs.replace(settings, discover_gpus=False)
        resolver.reasons["discover_gpus",] = "devices is off"
    warnings = (*config.warnings, *_near_misses(config, machine))
    memory = settings.cgroup.memory
    if memory.enabled and memory.enforce_default and not memory.default_bytes:
        warning = "cgroup.memory.default is 0, which leaves no memory for a job that asks for none"
        warnings += (f'{config.name}: {warning}; give a size, or "enforce_default": false',)
    return Resolution(settings, resolver.reasons, warnings)


class _Resolver:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.reasons: dict[tuple[str, ...], str] = {}

    def build(
        self, struct: type[_Struct], section: Section, above: tuple[str, ...], *, is_allowed: bool
    ) -> _Struct:
        keys = schema.keys_of(struct)
        values = {key: self._choose(value, (*above, key)) for key, value in section.values.items()}
        if "enabled" in keys:
            is_on = bool(values.get("enabled", True))
            is_on, reason = _apply_lists(is_on, section.lists, self._machine)
            if is_on and not is_allowed:
                is_on, reason = False, "the whole file is off"
            if reason:
                self.reasons[*above, "enabled"] = reason
            values["enabled"] = is_allowed = is_on
        for key, value in values.items():
            if isinstance(value, Section) and not isinstance(holds := keys[key].holds, Kind):
                values[key] = self.build(holds, value, (*above, key), is_allowed=is_allowed)
        return struct(**{keys[key].attribute: value for key, value in values.items()})

    def _choose(self, value: object, keys: tuple[str, ...]) -> object:
        if not isinstance(value, Choice):
            return value
        self.reasons[keys] = quoted(str(value.condition))
        return value.if_true if value.condition.holds(self._machine) else value.if_false


def _apply_lists(is_on: bool, lists: Mapping[str, Patterns], machine: Machine) -> tuple[bool, str]:
    """Whether the section ends up on, and which list last changed that."""
    reason = ""
    for key in filter(lists.__contains__, schema.LISTS):
        found = lists[key].find(machine)
        if key == "run_only_on_hosts":
            if is_on and found is None:
                is_on, reason = False, f"{key} lacks this host"
        elif found is not None and is_on != (key == "include_hosts"):
            is_on, reason = not is_on, f"{key} has {quoted(found)}"
    return is_on, reason


def _near_misses(config: Config, machine: Machine) -> tuple[str, ...]:
    source = Source(config.name)
    for patterns in config.top.all_patterns():
        if not patterns.find(machine) and (near := patterns.find(machine, in_any_case=True)):
            text = f"{quoted(near)} does not match this {patterns.subject}, because case matters"
            source.warn(patterns.line, text)
    return source.warnings()
