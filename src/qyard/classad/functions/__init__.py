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

FUNCTIONS = {
    fold(name): function
    for family in (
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
    for name, function in family.FUNCTIONS.items()
}


def is_known(name: str) -> bool:
    return fold(name) in FUNCTIONS or fold(name) == CONDITIONAL
