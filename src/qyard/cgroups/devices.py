"""The entries of `devices.allow`."""

import re

from qyard.cgroups.entries import Entry
from qyard.cgroups.kinds import Kind
from qyard.cgroups.settings import (
    DEVICE_NAME,
    DeviceNumber,
    DeviceRule,
    NamedDevice,
    NumberedDevices,
)

_NUMBER = r"\*|[0-9]{1,7}"
_RULE = re.compile(rf"([abc]) ({_NUMBER}) ?: ?({_NUMBER}) ([rwm]{{1,3}})")
_NAME = re.compile(f"(?:/dev/)?({DEVICE_NAME})")
_FORMS = 'write "c 195:* rwm", ["nvidia-uvm", "rwm"] or ["nvidiactl", "rwm", "*"]'


def _read_rules(entry: Entry) -> tuple[DeviceRule, ...]:
    if isinstance(entry.value, list):
        return tuple(map(_read_rule, entry.value))
    if entry.value in (None, ""):
        return ()
    entry.warn(f"{entry} is read as a list; OpenPBS's hook takes each letter for a rule")
    return (_read_rule(entry),)


def _read_rule(entry: Entry) -> DeviceRule:
    if isinstance(entry.value, list):
        return _read_named(entry, entry.value)
    rule = " ".join(entry.value.lower().split()) if isinstance(entry.value, str) else ""
    if not (found := _RULE.fullmatch("a *:* rwm" if rule == "a" else rule)):
        raise entry.is_not("a device rule", _FORMS)
    return NumberedDevices(found[1], _number(found[2]), _number(found[3]), _access(found[4]))


def _read_named(entry: Entry, parts: list[Entry]) -> NamedDevice:
    if len(parts) not in (2, 3):
        raise entry.error("a device needs a name, a mode, and at most a minor number", _FORMS)
    name, mode, *rest = parts
    if not (found := _NAME.fullmatch(_word(name))):
        raise name.is_not("the name of one device below /dev", _FORMS)
    if not re.fullmatch("[rwm]{1,3}", _word(mode).lower()):
        raise mode.is_not("a mode made of r, w and m", _FORMS)
    minor = None
    for part in rest:
        if not re.fullmatch(_NUMBER, written := _word(part) or str(part)):
            raise part.is_not('a minor number or "*"', _FORMS)
        if not isinstance(part.value, str):
            part.warn(f"{part} is read as a minor number; OpenPBS's hook ignores it without quotes")
        minor = _number(written)
    return NamedDevice(found[1], _access(_word(mode).lower()), minor)


def _word(entry: Entry) -> str:
    return entry.value.strip() if isinstance(entry.value, str) else ""


def _number(text: str) -> DeviceNumber:
    return "*" if text == "*" else int(text)


def _access(letters: str) -> str:
    return "".join(letter for letter in "rwm" if letter in letters)


def _write_rule(rule: DeviceRule) -> str | list[str]:
    if isinstance(rule, NumberedDevices):
        return str(rule)
    return [rule.name, rule.access] + [str(rule.minor)] * (rule.minor is not None)


DEVICE_RULES = Kind(_read_rules, lambda rules: [_write_rule(rule) for rule in rules])
