"""$$(Attr), $$(Attr:default) and $$([expression]): text that the matched node fills in.

Each is a variable of a `Text`, named as it was written, and stands for itself until the match.
"""

import re

from qyard.classad import Expr, parse_expr
from qyard.model.text import MATCHED

MAX_REFERENCES = 100
MAX_VALUE_CHARS = 8_192

_PLAIN = re.compile(r"\$\$\(([A-Za-z_][A-Za-z0-9_]{0,199})(?::([^)]*))?\)")


def is_plain(reference: str) -> bool:
    return bool(_PLAIN.fullmatch(reference))


def source(reference: str) -> str:
    """The expression, as the job's ad would have it."""
    if plain := _PLAIN.fullmatch(reference):
        return f"TARGET.'{plain[1]}'"
    is_bracketed = reference.startswith(f"{MATCHED}[") and reference.endswith("])")
    return reference[4:-2] if is_bracketed else ""


def expression(reference: str) -> Expr:
    return parse_expr(source(reference))


def attribute(reference: str) -> str | None:
    return plain[1] if (plain := _PLAIN.fullmatch(reference)) else None


def default(reference: str) -> str | None:
    return plain[2] if (plain := _PLAIN.fullmatch(reference)) else None


def names_gpus(reference: str) -> bool:
    return (attribute(reference) or "").lower() == "assignedgpus"
