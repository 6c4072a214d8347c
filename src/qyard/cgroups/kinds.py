"""The kinds of value that a setting can have: how each is read, and written back."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qyard.cgroups.conditions import FORMS, Condition, is_condition, read_condition
from qyard.cgroups.entries import Entry
from qyard.cgroups.settings import MAX_CPUS, MAX_PATH_LENGTH
from qyard.model.errors import InputError, suggestion
from qyard.model.limits import MAX_TIME_S
from qyard.model.units import MIB, parse_seconds, parse_size

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,20}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})")
_UNITS = ("B", "KB", "MB", "GB", "TB", "PB")


@dataclass(frozen=True)
class Kind:
    read: Callable[[Entry], object]
    write: Callable[[Any], object] = lambda value: value


@dataclass(frozen=True)
class Choice:
    """A value that waits for the machine. Both outcomes are checked, so resolving cannot fail."""

    condition: Condition
    if_true: object
    if_false: object


def _spelt_truth(entry: Entry) -> bool | None:
    if not isinstance(entry.value, str):
        return None
    truth = _TRUTHS.get(entry.value.strip().lower())
    if truth is not None:
        entry.warn(
            f"{entry} is read as {str(truth).lower()}; OpenPBS's hook does not read the word"
        )
    return truth


def _read_flag(entry: Entry) -> bool | Choice:
    if isinstance(entry.value, bool):
        return entry.value
    if condition := read_condition(entry):
        return Choice(condition, True, False)
    if (truth := _spelt_truth(entry)) is not None:
        return truth
    if entry.value in (0, 1, "0", "1"):
        truth = entry.value in (1, "1")
        entry.warn(f"{entry} is read as {str(truth).lower()}; OpenPBS's hook can misread a number")
        return truth
    raise entry.is_not("true, false or a condition", f"write true, false, {FORMS}")


def _decimal(text: str) -> float | None:
    return float(text) if _DECIMAL.fullmatch(text.strip()) else None


def number(
    least: float,
    most: float,
    *,
    is_whole: bool = False,
    from_text: Callable[[str], float | None] = _decimal,
) -> Kind:
    """Where 0 and 1 are in range, false and true stand for them, and so may a condition."""
    wanted = f"a {'whole ' * is_whole}number from {least:,} to {most:,}"
    takes_truths = least <= 0 and most >= 1

    def read(entry: Entry) -> float | Choice:
        value = entry.value
        if takes_truths and (condition := read_condition(entry)):
            return Choice(condition, 1, 0)
        if isinstance(value, str):
            truth = _spelt_truth(entry)
            value = from_text(value) if truth is None else truth
        if (
            not isinstance(value, int | float)
            or (isinstance(value, bool) and not takes_truths)
            or not least <= value <= most
            or (is_whole and value % 1)
        ):
            raise entry.is_not(wanted, "write such a number, without quotes")
        return value if value % 1 else int(value)

    return Kind(read)


def _time(text: str) -> float | None:
    try:
        return parse_seconds(text)
    except InputError:
        return None


_PERCENTAGE = number(0, 100, from_text=lambda text: _decimal(text.strip().removesuffix("%")))


def _read_percent(entry: Entry) -> object:
    percent = _PERCENTAGE.read(entry)
    if isinstance(percent, float):
        entry.warn(f"{entry} is read as {percent:g}%; OpenPBS's hook takes whole percents only")
    return percent


def _read_size(entry: Entry) -> int:
    value = entry.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        size = parse_size(str(value) if isinstance(value, int | str) else "", unit=1)
    except InputError:
        raise entry.is_not("a size below 1,024PB", 'write, for example, "256MB" or "2GB"') from None
    # The hook stops at the first character that it does not expect.
    start = re.match(r"[0-9]{1,18}[bkmgtp]?", str(entry.value).lower())
    if not start or int(start[0].rstrip("bkmgtp")) * _scale(start[0][-1]) != size:
        meant = _write_size(size)
        entry.warn(f'{entry} is read as "{meant}"; OpenPBS\'s hook stops at a point or a blank')
    elif 0 < size < MIB and str(value).strip().isdigit():
        entry.warn(f"{entry} has no unit, so it is {size:,} bytes")
    return size


def _scale(letter: str) -> int:
    return 1 << 10 * max(0, "bkmgtp".find(letter))


def _write_size(size: int) -> str:
    if not size:
        return "0MB"
    power = max(power for power in range(len(_UNITS)) if size % (1 << 10 * power) == 0)
    return f"{size >> 10 * power}{_UNITS[power]}"


def text(form: str, wanted: str, example: str) -> Kind:
    def read(entry: Entry) -> str:
        value = "" if entry.value is None else entry.value
        if (
            not isinstance(value, str)
            or is_condition(entry)
            or not (value.isprintable() and re.fullmatch(form, value.strip()))
        ):
            raise entry.is_not(wanted, f'write, for example, "{example}"')
        if len(value) > MAX_PATH_LENGTH:
            raise entry.error(f"{entry} is past the limit of {MAX_PATH_LENGTH:,} characters")
        if value != value.strip():
            entry.warn(f"{entry} is read without its outer blanks; OpenPBS's hook keeps them")
        return value.strip()

    return Kind(read)


def one_of(words: tuple[str, ...]) -> Kind:
    def read(entry: Entry) -> str:
        written = entry.value if isinstance(entry.value, str) else ""
        word = respelt(written)
        if word not in words:
            raise entry.is_not(f"one of {', '.join(words)}", suggestion(written, words))
        if word != written:
            entry.warn(f'{entry} is read as "{word}"; OpenPBS\'s hook ignores it')
        return word

    return Kind(read)


def respelt(word: str) -> str:
    """The same for spellings that differ only in case, blanks, dashes and underscores."""
    return re.sub(r"[\s_-]+", "_", word.strip().lower())


def _read_cpus(entry: Entry) -> tuple[int, ...]:
    items = entry.value if isinstance(entry.value, list) else [entry] * (entry.value is not None)
    mask = 0  # Ranges may overlap, and a set would pay for each in full.
    for item in items:
        listed = item.value if isinstance(item.value, str) else str(item)
        for span in filter(None, map(str.strip, listed.split(","))):
            found = re.fullmatch(r"([0-9]{1,9})(?: *[-\u2013] *([0-9]{1,9}))?", span)
            first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
            if not first <= last < MAX_CPUS:
                wanted = f"a CPU or a rising range of CPUs, from 0 to {MAX_CPUS - 1:,}"
                raise item.is_not(wanted, 'write, for example, [0, "8-11"]')
            mask |= (2 << last) - (1 << first)
    return tuple(cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1)


FLAG = Kind(_read_flag)
SECONDS = number(0, MAX_TIME_S, from_text=_time)
PERCENT = Kind(_read_percent)
SIZE = Kind(_read_size, _write_size)
CPUS = Kind(_read_cpus, list)
