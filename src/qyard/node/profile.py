"""Puts what is known of a node into its profile and its readings."""

from collections.abc import Mapping

from qyard.classad import Ad, to_long
from qyard.model.messages import Profile
from qyard.model.resources import as_attributes

# Readings ride in every heartbeat, which should fit a datagram.
MAX_READINGS_CHARS = 600
READING_CHARS = 24  # Beside its name. Not counted, or one would come and go as its digits change.

Attributes = Mapping[str, object]


def compose(
    resources: dict[str, int], facts: Attributes, changing: Attributes, declared: Attributes
) -> tuple[Profile, str]:
    """Later attributes replace earlier ones. Those numbers of `changing` that fit are readings."""
    totals = {f"Total{name}": resources[name.lower()] for name in ("Cpus", "Memory", "Disk")}
    fixed = {name.lower() for name in declared}
    readings, steady, room = {}, {}, MAX_READINGS_CHARS
    for name, value in Ad(changing).items():
        if name.lower() in fixed:
            continue
        if type(value) in (int, float) and (room := room - len(name) - READING_CHARS) >= 0:
            readings[name] = value
        else:
            steady[name] = value
    measured = {name.lower() for name in readings}
    unmeasured = {name: value for name, value in facts.items() if name.lower() not in measured}
    ad = Ad(unmeasured).overlay(as_attributes(resources) | totals).overlay(steady).overlay(declared)
    # The manager reads the long form several times as fast.
    return Profile(to_long(ad), resources), str(Ad(readings))
