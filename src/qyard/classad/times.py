"""Moments and durations: to and from text, and to and from Python's own types."""

from __future__ import annotations

import math
import re
import time
from typing import TYPE_CHECKING

from qyard.classad.scalars import AbsTime, RelTime, narrow, truncate_narrow

if TYPE_CHECKING:
    from datetime import datetime, timedelta

DAY = 86_400
_SPACE = " \t\n\v\f\r"
_ZONE = r"(?:(?<=.)[zZ]\s*|(?<=.)([-+])(\d\d):?(\d\d))\Z"
_MOMENT = r"\D*+(\d.{3})" + r"\D*+(?>(\d.)?)" * 5 + r"\D*+"
# It is matched against the reversed text, for it is the last field that is the seconds.
_DURATION = (
    r"(?>(?:(?:[sS]|(?=\d))\s*+(\d*+(?:\.\d*+)?))?)\s*+(?>(?:[mM:]\s*+(\d*+))?)\s*+"
    r"(?>(?:[hH:]\s*+(\d*+))?)\s*+(?>(?:[dD+]\s*+(\d*+))?)\s*+(-)?"
)


def local_offset(seconds: int) -> int:
    return time.localtime(seconds).tm_gmtoff


def day_number(year: int, month: int, day: int) -> int:
    """Days since 1970. A month or a day beyond its range runs on into the next."""
    years, month = divmod(year * 12 + month - 3, 12)  # From March, so that leap days come last.
    leap_days = years // 4 - years // 100 + years // 400
    return years * 365 + leap_days + (153 * month + 2) // 5 + day - 719_469


def parse_moment(text: str) -> AbsTime | None:
    """Reads year, month, day, hour, minute and second, with anything between them, and a zone."""
    flags = re.ASCII | re.DOTALL
    zone = re.search(_ZONE, text, flags)
    found = re.fullmatch(_MOMENT, text[: zone.start()] if zone else text, flags)
    if not found:
        return None
    fields = [int(re.split(r"[^0-9]", field)[0]) if field else 0 for field in found.groups()]
    year, month, day, hour, minute, second = fields
    month = month if found[2] else 1
    seconds = day_number(year, month, day) * DAY + hour * 3600 + minute * 60 + second
    if zone is None:
        offset = local_offset(seconds + time.timezone)
    else:
        offset = int(zone[1] + "60") * (int(zone[2]) * 60 + int(zone[3])) if zone[1] else 0
    return AbsTime(seconds - offset, offset)


def parse_duration(text: str) -> RelTime | None:
    """Reads `1+02:03:04.5` or `1d 2h 3m 4.5s`."""
    found = re.fullmatch(_DURATION, text.strip(_SPACE)[::-1], re.ASCII)
    if not found:
        return None
    seconds, *fields = [(field or "")[::-1] for field in found.groups()[:4]]
    minutes, hours, days = map(_small_integer, fields)
    total = narrow(days * DAY + hours * 3600 + minutes * 60) + float(f"0{seconds}")
    return RelTime(-total if found[5] else total)


def _small_integer(digits: str) -> int:
    """As HTCondor reads it: what does not fit in 32 bits is 0."""
    number = int(digits.lstrip("0")[:11] or 0)
    return number if number == narrow(number) else 0


def moment_text(moment: AbsTime) -> str:
    year, month, day, hour, minute, second = time.gmtime(moment.seconds + moment.offset)[:6]
    hours, minutes = divmod(abs(moment.offset) // 60, 60)
    zone = f"{'+' if moment.offset > 0 else '-'}{hours:02}:{minutes:02}"
    return f"{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{zone}"


def duration_fields(seconds: float) -> tuple[int, int, int, float]:
    """Days, hours, minutes and seconds, without the sign."""
    size = abs(seconds)
    whole = truncate_narrow(size)
    sign = -1 if whole < 0 else 1  # Beyond 32 bits.
    days, rest = divmod(abs(whole), DAY)
    return (
        sign * days,
        sign * (rest // 3600),
        sign * (rest // 60 % 60),
        sign * (rest % 60) + (size % 1 if math.isfinite(size) else math.nan),
    )


def duration_text(seconds: float) -> str:
    days, hours, minutes, rest = duration_fields(seconds)
    text = f"{rest:02g}"
    if days or hours or minutes:
        text = f"{minutes:02}:{text}"
    if days or hours:
        text = f"{hours:02}:{text}"
    return "-" * (seconds < 0) + f"{days}+" * (days != 0) + text


def to_python(value: AbsTime | RelTime) -> datetime | timedelta | None:
    """None for what Python's types cannot hold."""
    from datetime import datetime, timedelta, timezone

    try:
        if isinstance(value, RelTime):
            return timedelta(seconds=value.seconds)
        return datetime.fromtimestamp(value.seconds, timezone(timedelta(seconds=value.offset)))
    except (OverflowError, ValueError):
        return None


def from_python(value: object) -> AbsTime | RelTime | None:
    from datetime import datetime, timedelta

    if isinstance(value, timedelta):
        return RelTime(value.total_seconds())
    if not isinstance(value, datetime):
        return None
    seconds, offset = math.floor(value.timestamp()), value.utcoffset()
    return AbsTime(
        seconds, local_offset(seconds) if offset is None else int(offset.total_seconds())
    )
