"""Values that depend on the machine, such as "vntype in: fat, gpu"."""

import re
from dataclasses import dataclass

from qyard.cgroups.entries import Entry, quoted
from qyard.cgroups.patterns import Machine, Patterns, Subject, split_names

FORMS = '"vntype in: A, B", "vntype not in: A, B", "host in: A, B" or "host not in: A, B"'

_HEAD = re.compile(
    r"\s*+(vntype|host)(?:name)?s?[\s_-]*+(not[\s_-]*+)?in(?:\s*+:|\s|$)", re.I | re.A
)
_HEADS_OF_THE_HOOK = ("vntype in", "vntype not in", "host in", "host not in")
_OPERATORS = {"and", "or", "not", "in", "&&"}


@dataclass(frozen=True)
class Condition:
    patterns: Patterns
    is_negated: bool

    def holds(self, machine: Machine) -> bool:
        return (self.patterns.find(machine) is None) == self.is_negated

    def __str__(self) -> str:
        head = f"{self.patterns.subject} {'not ' * self.is_negated}in"
        return f"{head}: {', '.join(self.patterns.names)}"


def is_condition(entry: Entry) -> bool:
    return isinstance(entry.value, str) and bool(_HEAD.match(entry.value))


def read_condition(entry: Entry) -> Condition | None:
    """None if the entry does not begin as a condition."""
    if not isinstance(entry.value, str) or not (head := _HEAD.match(entry.value)):
        return None
    subject: Subject = "host" if head[1].lower() == "host" else "vntype"
    listed = entry.value[head.end() :]
    phrases = (phrase.split() for phrase in listed.lower().replace(":", " ").split(","))
    if any(len(words) > 1 and _OPERATORS.intersection(words) for words in phrases):
        fix = "keep one, and make exceptions with exclude_hosts, include_hosts or run_only_on_hosts"
        raise entry.error(f"{entry} joins conditions, and a value can have only one", fix)
    names = split_names(listed, entry, subject)
    if any("," in name for name in names):
        fix = "list the names without brackets; for n1 or n3, write n[13]"
        raise entry.error(f"{entry} has a comma inside brackets", fix)

    condition = Condition(Patterns(subject, tuple(names), entry.line), is_negated=bool(head[2]))
    if not names:
        entry.warn(
            f"{entry} names nothing, so it is {str(condition.is_negated).lower()} everywhere"
        )
    elif _read_as_the_hook(entry.value) != names:
        entry.warn(f"{entry} is read as {quoted(str(condition))}; OpenPBS's hook misreads it")
    return condition


def _read_as_the_hook(text: str) -> list[str] | None:
    head, colon, listed = text.partition(":")
    if not colon or head.strip().lower() not in _HEADS_OF_THE_HOOK:
        return None
    return [name for word in listed.split(",") if (name := word.strip())]
