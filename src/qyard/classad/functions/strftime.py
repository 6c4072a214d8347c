"""GNU strftime in the C locale. Python's follows the locale, and refuses fields out of range."""

import re
import time
from typing import NamedTuple

from qyard.classad.times import DAY, day_number

_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_MONTHS = "January February March April May June July August September October November December"
_SHORTHANDS = {
    "c": "%a %b %e %H:%M:%S %Y",
    "D": "%m/%d/%y",
    "F": "%Y-%m-%d",
    "r": "%I:%M:%S %p",
    "R": "%H:%M",
    "T": "%H:%M:%S",
    "x": "%m/%d/%y",
    "X": "%H:%M:%S",
}
_REFUSED_AFTER = {"E": "aAbBdDeFgGhHIjklmMSUVwW", "O": "aAcDFxXY"}
LONGEST = 1022  # HTCondor's buffer.


class Fields(NamedTuple):
    year: int
    month: int
    day: int
    hour: int
    minute: int
    second: int


def strftime(template: str, fields: Fields) -> str:
    days = day_number(*fields[:3])
    numbers, words = _numbers(fields, days), _words(fields, days)

    def convert(found: re.Match[str]) -> str:
        flags, digits, modifier, letter = found.groups()
        width = min(int(digits[:6] or 0), LONGEST + 1)
        padding = flags.strip("^#")[-1:]
        if letter in _REFUSED_AFTER.get(modifier, "") or letter not in known:
            text = found[0]
        elif letter in numbers:
            number, usual_width, usual_padding = numbers[letter]
            sign = "+".rjust(width, "0" if padding == "0" else " ") if letter == "z" else ""
            padding = padding or usual_padding
            width = width if padding == "-" else max(width, usual_width)
            return sign + (f"{number:0{width}}" if padding == "0" else str(number).rjust(width))
        elif letter in _SHORTHANDS:
            text = strftime(_SHORTHANDS[letter], fields)
        else:
            text = words[letter]
        if letter == "P" or ("#" in flags and letter in ("p", "Z")):
            text = text.lower()
        elif "^" in flags or ("#" in flags and letter in ("bh" if text == found[0] else "aAbBh")):
            text = text.upper()
        return text.rjust(width, "0" if padding == "0" else " ")

    known = {*numbers, *words, *_SHORTHANDS}
    return re.sub(r"%([-_0^#]*+)([0-9]*+)([EO]?+)(.?)", convert, template, flags=re.DOTALL)


def _numbers(fields: Fields, days: int) -> dict[str, tuple[int, int, str]]:
    """By letter: the number, its width and its padding."""
    year, month, day, hour, minute, second = fields
    weekday, day_of_year = (days + 4) % 7, days - day_number(year, 1, 1)
    thursday = days - (weekday + 6) % 7 + 3  # An ISO week belongs to the year of its Thursday.
    iso_year = year - (thursday < day_number(year, 1, 1)) + (thursday >= day_number(year + 1, 1, 1))
    clock_hour = hour - 12 if hour > 12 else hour or 12
    two_digits = {
        "d": day,
        "g": iso_year % 100,
        "H": hour,
        "I": clock_hour,
        "m": month,
        "M": minute,
        "S": second,
        "U": (day_of_year - weekday + 7) // 7,
        "V": (thursday - day_number(iso_year, 1, 1)) // 7 + 1,
        "W": (day_of_year - (weekday + 6) % 7 + 7) // 7,
        "y": year % 100,
    }
    return {letter: (number, 2, "0") for letter, number in two_digits.items()} | {
        "C": (year // 100, 1, "0"),
        "e": (day, 2, "_"),
        "G": (iso_year, 1, "0"),
        "j": (day_of_year + 1, 3, "0"),
        "k": (hour, 2, "_"),
        "l": (clock_hour, 2, "_"),
        "s": (days * DAY + hour * 3600 + minute * 60 + second + time.timezone, 1, "_"),
        "u": (weekday or 7, 1, "0"),
        "w": (weekday, 1, "0"),
        "Y": (year, 1, "0"),
        "z": (0, 4, "0"),  # HTCondor passes on neither the offset nor whether it is summer.
    }


def _words(fields: Fields, days: int) -> dict[str, str]:
    weekday = _WEEKDAYS[(days + 4) % 7]
    month = _MONTHS.split()[fields.month - 1] if 1 <= fields.month <= 12 else "?"
    half = "PM" if fields.hour > 11 else "AM"
    names = {"a": weekday[:3], "A": weekday, "b": month[:3], "h": month[:3], "B": month}
    return names | {"p": half, "P": half, "Z": time.tzname[0], "n": "\n", "t": "\t", "%": "%"}
