"""Dates and times of day as people write them. Those without a zone are in the local one."""

import re
from datetime import datetime, timedelta

from qyard.model.errors import InputError
from qyard.model.units import parse_seconds

LAST_MOMENT = 32_503_680_000  # The year 3000.

_NAMED = {"midnight": "0:00", "noon": "12:00"}
_FORMS = "write, for example, +2h, 18:30, tomorrow or 2030-01-31T18:30"


def parse_moment(given: str | float | datetime, now: float) -> int:
    """Seconds since 1970. A time of day is its next occurrence."""
    try:
        if isinstance(given, str):
            seconds = _read(given.strip(), now)
        else:
            seconds = given.timestamp() if isinstance(given, datetime) else given
        if 0 < seconds < LAST_MOMENT:
            return int(-(-seconds // 1))
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{str(given)[:100]!r} is not a date or a time", fix=_FORMS)


def format_moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _read(text: str, now: float) -> float:
    word, today = _NAMED.get(text.lower(), text.lower()), datetime.fromtimestamp(now)
    if word in ("now", "today"):
        return int(now)
    if match := re.fullmatch(r"(?:now)?\s*\+(.+)", word):
        return now + parse_seconds(match[1])
    if re.fullmatch(r"@?[0-9]{9,11}", word):
        return int(word.lstrip("@"))
    if word == "tomorrow":
        word, today = "0:00", today.replace(hour=12)
    if match := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", word):
        hour, minute, second = (int(group or 0) for group in match.groups())
        moment = today.replace(hour=hour, minute=minute, second=second, microsecond=0)
        return (moment + timedelta(days=moment < today.replace(microsecond=0))).timestamp()
    return datetime.fromisoformat(text).timestamp()
