"""Concurrency limits: counted names that hold a job back only where the pool has set a limit."""

import re

LIMITS = "ConcurrencyLimits"
PREFIX = "limit:"  # In a claim: then the name. The amount is in thousandths.
WHOLE = 1_000
MAX_LIMITS = 100
NAME = r"[a-z_][a-z0-9_]{0,99}(?:\.[a-z_][a-z0-9_]{0,99})?"

_LIMIT = re.compile(rf"({NAME})(?::([0-9]{{1,9}}(?:\.[0-9]*)?|\.[0-9]+))?")


def words(text: str) -> list[str]:
    return sorted(re.findall(r"[^\s,]+", text.lower()))


def amounts(text: str) -> dict[str, int] | None:
    """What "db, matlab:2" claims. None if it is no such list."""
    found: dict[str, int] = {}
    for count, word in enumerate(words(text)):
        if count == MAX_LIMITS or not (match := _LIMIT.fullmatch(word)):
            return None
        key, amount = PREFIX + match[1], float(match[2] or 0) or 1
        found[key] = found.get(key, 0) + max(1, round(amount * WHOLE))
    return found
