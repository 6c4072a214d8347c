"""Commands of a submit file, where they are given in place of a job's attributes."""

from collections.abc import Callable, Mapping

from qyard.formats.condor.catalogue import is_command
from qyard.formats.condor.meanings import policy
from qyard.model.errors import InputError
from qyard.model.matching import REQUIRE_GPUS

_SAME_AS = {"max_retries": "MaxRetries", "require_gpus": REQUIRE_GPUS}
# As attributes these would be set and never read.
_MEANT = {
    **{name.lower(): f"Request{name}" for name in ("Cpus", "Memory", "Disk", "GPUs")},
    "priority": "JobPrio",
    "time": "AllowedExecuteDuration",
    "retries": "MaxRetries",
    "name": "JobBatchName",
    "batch_name": "JobBatchName",
    "require": "Requirements",
    "requirement": "Requirements",
}


def as_attributes(given: Mapping[str, str], warn: Callable[[str], None]) -> dict[str, str]:
    """For an edit. A command that only sets an attribute stands for it."""
    return dict(_attribute(name, text, warn) for name, text in given.items())


def _attribute(name: str, text: str, warn: Callable[[str], None]) -> tuple[str, str]:
    key = name.lower()
    field, attribute = policy.SPELLINGS.get(key, ("", _SAME_AS.get(key, name)))
    if attribute == "RetryUntil":
        raise InputError(f"{name} cannot be edited", fix="it is part of OnExitRemove; edit that")
    if field == "policy word" and "_" in key:
        return attribute, policy.read_word(attribute, text)
    if meant := _MEANT.get(key):
        warn(f"{name} is only an attribute of your own; did you mean {meant}?")
    elif attribute == name and "_" in key and is_command(key) and not key.startswith("request_"):
        warn(f"{name} is only an attribute of your own: the command of that name cannot be edited")
    return attribute, text
