"""Partitions, queues, features and host lists as conditions on a node's ad."""

import re

from qyard.formats.decoding import shown
from qyard.formats.scripts.request import Request
from qyard.model.errors import InputError

ANYWHERE = "default"  # The partition and the queue that all nodes are in.
MAX_HOSTS = 2_000
MAX_FEATURES = 100


def quoted(text: str) -> str:
    if re.fullmatch(r"[\w .,:@+-]*", text, re.ASCII):
        return f'"{text}"'
    from qyard.classad import unparse  # It is slow to load.

    return unparse(text)


def leniently(attribute: str) -> str:
    """What comes before a wish for as long as no node is known to have the attribute."""
    return f"TARGET.{attribute} is undefined || "


def wish_for(request: Request, attribute: str, text: str) -> None:
    """One of the names, which have commas between them."""
    request.wishes.pop(attribute, None)
    request.labels.pop(attribute, None)
    if names := [name for name in map(str.strip, text.split(",")) if name]:
        if len(names) > MAX_FEATURES:
            raise InputError(f"there are more than {MAX_FEATURES} names")
        if ANYWHERE not in names:
            request.wishes[attribute] = " || ".join(_member(name, attribute) for name in names)
        request.labels[attribute] = ",".join(names)


def wish_for_features(request: Request, text: str) -> None:
    """Slurm's &, | and parentheses. On one node, brackets and a count of 1 change nothing."""
    tokens = re.findall(r"[&|,()\[\]]|[^&|,()\[\]\s]+", re.sub(r"\*1\b", "", text))
    if len(tokens) > 2 * MAX_FEATURES:
        raise InputError(f"there are more than {MAX_FEATURES} features")
    marks = {"&": " && ", ",": " && ", "|": " || ", "(": "(", "[": "(", ")": ")", "]": ")"}
    groups, wants_name = [""], True
    for token in tokens:
        is_opening = token not in marks or token in "(["
        if is_opening != wants_name or "*" in token or (token in ")]" and len(groups) == 1):
            break
        if token in "([":
            groups.append("")
        elif token in ")]":
            inner = groups.pop()
            groups[-1] += f"({inner})"
        elif token in marks:
            # Slurm goes from left to right, where && would bind more tightly.
            is_mixed = token != "|" and " || " in groups[-1]
            groups[-1] = (f"({groups[-1]})" if is_mixed else groups[-1]) + marks[token]
        else:
            groups[-1] += _member(token, "Features")
        wants_name = token in marks and token not in ")]"
    else:
        if not tokens:
            wish_for(request, "Features", "")
            return
        if len(groups) == 1 and not wants_name:
            request.wishes["Features"], request.labels["Features"] = groups[0], text
            return
    fix = "write, for example, intel&(ib|opa); every node of the job must meet it"
    raise InputError(f"{shown(text)} is not a constraint on one node", fix=fix)


def is_among(hosts: list[str]) -> str:
    listed = quoted(",".join(hosts))
    names = ("TARGET.Name", "TARGET.Machine")
    return " || ".join(f"stringListIMember({name}, {listed})" for name in names)


def expand_hosts(text: str) -> list[str]:
    """Slurm's n[01-03,7],gpu1."""
    bad = InputError(f"{shown(text)} is not a list of hosts", fix="write, for example, n[01-03],a7")
    hosts: list[str] = []
    if re.search(r"[\[\]/]", re.sub(r"\[[0-9,-]+\]", "", text)):
        raise bad
    for pattern in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", text):
        names = [""]
        for place, piece in enumerate(re.split(r"\[(.*?)\]", pattern)):
            endings = [] if place % 2 else [piece]
            for span in piece.split(",") if place % 2 else ():
                if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", span)):
                    raise bad
                if not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
                    raise bad
                endings += (str(n).zfill(len(match[1])) for n in numbers[: MAX_HOSTS + 1])
                _within_limit(len(endings))
            _within_limit(len(hosts) + len(names) * len(endings))
            names = [name + ending for name in names for ending in endings]
        hosts += names
    return hosts


def _within_limit(count: int) -> None:
    if count > MAX_HOSTS:
        raise InputError(f"the list has more hosts than the limit of {MAX_HOSTS:,}")


def _member(name: str, attribute: str) -> str:
    return f"stringListIMember({quoted(name)}, TARGET.{attribute})"
