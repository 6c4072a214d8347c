"""HTCondor's own script of checks, `functional_tests.txt`."""

import re

from qyard import classad
from tests.classad import oracle as htcondor
from tests.data import shared_data

# The checks that HTCondor's library itself no longer passes.
OUTDATED = {
    'same $x["c"], error': "a missing attribute is undefined",
    "same isreltime($x.rtime), true": "a duration that is written out evaluates to a real",
    "same splitTime($t).days, 1": "the same",
    "same splittime($t).seconds, 4.5": "the same",
    "same sum($list0), undefined": "it is 0",
    "same avg($list0), undefined": "it is 0",
}


def statements():
    text = shared_data("classad/public/htcondor/functional_tests.txt").read_text()
    lines = [line for line in text.splitlines() if not line.startswith(("#", "//", "echo"))]
    return [" ".join(one.split()) for one in re.split(r"\n(?=[a-z])", "\n".join(lines).strip())]


def two_sides(text):
    """The script's reader stops where an expression does, and some lines go on with a `)`."""
    depth, cuts = 0, []
    for found in re.finditer(r'"(?:[^"\\]|\\.)*"|[,()\[\]{}]', text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth < 0 or (depth == 0 and found[0] == ","):
            cuts.append(found.start())
    return text[: cuts[0]], text[cuts[0] + 1 : cuts[1] if cuts[1:] else None].rstrip(";")


def checks():
    variables = {}
    for statement in statements():
        verb, _, rest = statement.partition(" ")
        rest = re.sub(r"\$(\w+)", lambda found: f"({variables[found[1]]})", rest)
        if verb == "eval":
            name, _, value = rest.partition("=")
            variables[name.strip()] = value
        elif verb == "writexml":  # There is no XML form here, so the ads only pass through.
            variables["file"] = rest.split(" ", 1)[1]
        elif verb == "readxml":
            variables[rest.split()[0]] = variables["file"]
        else:
            yield statement, verb == "same", *two_sides(rest)


def test_every_line_has_the_value_that_htcondor_gives_it():
    texts = [side for _, _, *sides in checks() for side in sides]
    assert len(texts) > 450
    assert htcondor.disagreements(htcondor.load(), texts) == []


def test_only_outdated_checks_fail():
    failed = {
        statement
        for statement, wants_same, left, right in checks()
        if (classad.evaluate(left) == classad.evaluate(right)) != wants_same
    }
    assert failed == OUTDATED.keys()
