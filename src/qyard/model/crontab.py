"""The five fields of a cron schedule, in local time."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from qyard.model.errors import InputError

# By the attribute: the lowest and the highest value. Sunday is both 0 and 7.
FIELDS = {
    "CronMinute": (0, 59),
    "CronHour": (0, 23),
    "CronDayOfMonth": (1, 31),
    "CronMonth": (1, 12),
    "CronDayOfWeek": (0, 7),
}
MAX_FIELD_CHARS = 500
_LONGEST_GAP_DAYS = 8 * 366  # From one 29 February to the next.


@lru_cache(256)
def read_field(name: str, text: str) -> frozenset[int]:
    low, high = FIELDS[name]
    values: set[int] = set()
    for piece in "".join(text[: MAX_FIELD_CHARS + 1].split()).split(","):
        match = re.fullmatch(r"(?:\*|([0-9]{1,4})(?:-([0-9]{1,4}))?)(?:/([0-9]{1,4}))?", piece)
        if match:
            first, last = (int(match[1]), int(match[2] or match[1])) if match[1] else (low, high)
            step = int(match[3] or 1)
        if not (match and low <= first <= last <= high and step and len(text) <= MAX_FIELD_CHARS):
            fix = f"write numbers from {low} to {high}, as in {low},{high} or {low}-{high} or */2"
            raise InputError(f"{name} cannot be {text[:100]!r}", fix=fix)
        values.update(range(first, last + 1, step))
    return frozenset(values)


@lru_cache(256)
def next_run(texts: Sequence[str], after: int) -> int:
    """The first whole minute after that date which fits. The texts are in the order of FIELDS."""
    minutes, hours, days, months, weekdays = map(read_field, FIELDS, texts)
    any_day, any_weekday = (text.strip() == "*" for text in (texts[2], texts[4]))

    def fits(day: date) -> bool:
        by_number = day.day in days
        by_name = not weekdays.isdisjoint((day.isoweekday(), day.isoweekday() % 7))
        return (by_number and by_name) if any_day or any_weekday else (by_number or by_name)

    start = datetime.fromtimestamp(after)
    for day in (start.date() + timedelta(days) for days in range(_LONGEST_GAP_DAYS)):
        if day.month in months and fits(day):
            for hour in sorted(h for h in hours if day > start.date() or h >= start.hour):
                for minute in sorted(minutes):
                    # In the hour that the end of summer time repeats, the first pass may be over.
                    moment = datetime.combine(day, time(hour, minute, fold=start.fold))
                    if moment.timestamp() > after:
                        return int(moment.timestamp())
    raise InputError("the cron schedule names no day that exists")
