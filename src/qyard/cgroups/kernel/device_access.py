"""Which devices a job may open, and how to say that to v1, whose lists cannot make exceptions."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from qyard.cgroups.kernel.gpus import Numbers
from qyard.cgroups.settings import DeviceNumber, DeviceRule, NamedDevice, NumberedDevices

EVERYTHING = (NumberedDevices("a", "*", "*", "rwm"),)
# CUDA cannot use any GPU without these.
_GPU_CONTROLS = tuple(NamedDevice(name, "rw") for name in ("nvidiactl", "nvidia-uvm"))
_MINORS = 256  # Tried one by one, where a rule covers a forbidden device's whole major.


class Access(NamedTuple):
    allowed: tuple[NumberedDevices, ...]  # Each of type b or c.
    forbidden: tuple[Numbers, ...]  # Whatever is allowed.


def access_for(
    rules: Iterable[DeviceRule], own: Collection[Numbers], others: Collection[Numbers]
) -> Access:
    """Names are looked up for each job, since drivers make their files late."""
    gpus = (NumberedDevices("c", major, minor, "rwm") for major, minor in sorted(own))
    every = (*rules, *gpus, *(_GPU_CONTROLS if own else ()))
    allowed = dict.fromkeys(each for rule in every for each in _numbered(rule))
    return Access(tuple(allowed), tuple(sorted(others)))


def _numbered(rule: DeviceRule) -> Iterator[NumberedDevices]:
    if isinstance(rule, NumberedDevices):
        for kind in "bc" if rule.type == "a" else rule.type:
            yield NumberedDevices(kind, rule.major, rule.minor, rule.access)
        return
    try:
        status = os.stat(f"/dev/{rule.name}")
    except (OSError, ValueError):
        return
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        kind = "c" if stat.S_ISCHR(status.st_mode) else "b"
        minor = os.minor(status.st_rdev) if rule.minor is None else rule.minor
        yield NumberedDevices(kind, os.major(status.st_rdev), minor, rule.access)


def as_denials(access: Access) -> list[NumberedDevices] | None:
    """What to take from a group that may open everything, if that can give this access."""
    denials = [NumberedDevices("c", major, minor, "rwm") for major, minor in access.forbidden]
    for kind in "bc":
        rules = [rule for rule in access.allowed if rule.type == kind]
        to_all = "".join(rule.access for rule in rules if rule.major == rule.minor == "*")
        if any(letter not in to_all for rule in rules for letter in rule.access):
            return None
        if lacking := "".join(letter for letter in "rwm" if letter not in to_all):
            denials.append(NumberedDevices(kind, "*", "*", lacking))
    return denials


def as_grants(
    access: Access, ceiling: Sequence[NumberedDevices], majors: Collection[int]
) -> list[NumberedDevices]:
    """What to give a group that may open nothing.

    `ceiling` is what its parent may open, and `majors` are those of the character drivers.
    """
    limits = [each for rule in ceiling for each in _numbered(rule)]
    common = (_overlap(rule, limit) for rule in access.allowed for limit in limits)
    grants = (each for rule in common if rule for each in _around(rule, access.forbidden, majors))
    return list(dict.fromkeys(grants))


def _overlap(one: NumberedDevices, other: NumberedDevices) -> NumberedDevices | None:
    major, minor = _narrower(one.major, other.major), _narrower(one.minor, other.minor)
    letters = "".join(letter for letter in one.access if letter in other.access)
    if one.type != other.type or major is None or minor is None or not letters:
        return None
    return NumberedDevices(one.type, major, minor, letters)


def _narrower(one: DeviceNumber, other: DeviceNumber) -> DeviceNumber | None:
    return other if one == "*" else one if other in ("*", one) else None


def _around(
    rule: NumberedDevices, forbidden: Collection[Numbers], majors: Collection[int]
) -> Iterator[NumberedDevices]:
    covered = (rule.major in ("*", major) and rule.minor in ("*", m) for major, m in forbidden)
    if rule.type != "c" or not any(covered):
        yield rule
    elif rule.major == "*":
        for major in sorted({*majors, *(major for major, _ in forbidden)}):
            narrowed = NumberedDevices("c", major, rule.minor, rule.access)
            yield from _around(narrowed, forbidden, majors)
    elif rule.minor == "*":
        for minor in range(_MINORS):
            if (rule.major, minor) not in forbidden:
                yield NumberedDevices("c", rule.major, minor, rule.access)
