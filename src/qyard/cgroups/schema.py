"""The keys that each section has, and what a key that it lacks may have meant."""

from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from msgspec import Struct, structs

from qyard.cgroups import kinds, settings
from qyard.cgroups.devices import DEVICE_RULES
from qyard.cgroups.kinds import Kind, respelt
from qyard.cgroups.patterns import Subject
from qyard.cgroups.settings import Controllers, Settings
from qyard.model.errors import suggestion

# In the order in which they apply.
LISTS: dict[str, Subject] = {
    "exclude_vntypes": "vntype",
    "exclude_hosts": "host",
    "include_hosts": "host",
    "run_only_on_hosts": "host",
}
# The first four are the specification's spellings. The last is in the hook's own defaults.
_OTHER_SPELLINGS = {
    "controller_mount": "mount_path",
    "exclude_vntype": "exclude_vntypes",
    "orphan_cleanup_race_delay": "job_setup_timeout",
    "reserve_memory": "reserve_amount",
    "enforce_defaults": "enforce_default",
}
_KINDS: dict[object, Kind] = {
    bool: kinds.FLAG,
    settings.Seconds: kinds.SECONDS,
    settings.Size: kinds.SIZE,
    settings.Percent: kinds.PERCENT,
    settings.Cpus: kinds.CPUS,
    settings.DeviceRules: DEVICE_RULES,
}


class Key(NamedTuple):
    attribute: str
    holds: Kind | type[Struct]


@cache
def keys_of(section: type[Struct]) -> dict[str, Key]:
    """By their names in the file. The lists are not among them: they end up in `enabled`."""
    return {one.encode_name: Key(one.name, _held_by(one.type)) for one in structs.fields(section)}


def _held_by(annotation: Any) -> Kind | type[Struct]:
    if annotation in _KINDS:
        return _KINDS[annotation]
    if isinstance(annotation, type):
        return annotation
    if get_origin(annotation) is Literal:
        return kinds.one_of(get_args(annotation))
    base, meta = get_args(annotation)
    if base is str:
        return kinds.text(meta.pattern, meta.description, *meta.examples)
    return kinds.number(meta.ge, meta.le, is_whole=base is int)


def _names_in(section: type[Struct]) -> list[str]:
    keys = keys_of(section)
    return [*keys, *LISTS] if "enabled" in keys else [*keys]


def meant_key(written: str, section: type[Struct]) -> str | None:
    """The key for which this is certainly another spelling."""
    spelling = respelt(written)
    spelling = _OTHER_SPELLINGS.get(spelling, spelling)
    return next((name for name in _names_in(section) if respelt(name) == spelling), None)


def advice(unknown: str, section: type[Struct]) -> str:
    if section is Controllers and meant_key(unknown, Settings) == "enabled":
        return 'the "enabled" at the top of the file turns every controller off'
    # The nearest spelling of these is exclude_vntypes, which does the opposite.
    if respelt(unknown).startswith(("include_vntype", "run_only_on_vntype")):
        return 'write "enabled": "vntype in: A, B"'
    homes: dict[str, type[Struct]] = {"at the top of the file": Settings, "in cgroup": Controllers}
    for name, key in keys_of(Controllers).items():
        if not isinstance(key.holds, Kind):
            homes[f"in cgroup.{name}"] = key.holds
    if places := [place for place, home in homes.items() if meant_key(unknown, home)]:
        return f"it belongs {' or '.join(places[:3])}" + ", or in another" * (len(places) > 3)
    return suggestion(unknown, _names_in(section))
