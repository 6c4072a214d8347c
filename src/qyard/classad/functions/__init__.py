"""The built-in functions, by lower-cased name."""

from qyard.classad.functions import (
    conversions,
    dates,
    job_text,
    lists,
    numbers,
    patterns,
    reflection,
    string_lists,
    strings,
)
from qyard.classad.scalars import fold

# It evaluates only one of its branches, so the compiler treats it as the operator `? :`.
CONDITIONAL = "ifthenelse"

_FAMILIES = (
    conversions,
    dates,
    job_text,
    lists,
    numbers,
    patterns,
    reflection,
    string_lists,
    strings,
)
FUNCTIONS = {fold(name): body for family in _FAMILIES for name, body in family.FUNCTIONS.items()}
NAMES = ["ifThenElse", *(name for family in _FAMILIES for name in family.FUNCTIONS)]


def is_known(name: str) -> bool:
    return fold(name) in FUNCTIONS or fold(name) == CONDITIONAL
