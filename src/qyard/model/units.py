"""Sizes and times as people write them."""

import re

from qyard.model.errors import InputError
from qyard.model.limits import MAX_TIME_S

KIB, MIB = 1 << 10, 1 << 20
SUSPICIOUS_MIB = 32  # A bare number below this was probably meant as gigabytes.

_SIZE = r"(\d{0,18})(?:\.(\d{1,18})?)?\s*(?:([kmgtp])(?:i?b)?|(b))?"
_CLOCK = r"(?:(\d{1,6})-)?(\d{1,9}):([0-5]?\d):([0-5]?\d)"
_SPAN = r"(\d{1,12}(?:\.\d{1,9})?)\s*([a-z]*)\s*"
_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3_600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["w", "week", "weeks"], 604_800),
}


def parse_size(text: str, *, unit: int) -> int:
    """A size in whole `unit`s of bytes, rounded up. A bare number is in that unit already."""
    match = re.fullmatch(_SIZE, text.strip().lower(), re.ASCII)
    if not match or not (match[1] or match[2]):
        raise InputError(f"{text!r} is not a size", fix="write, for example, 512M, 2G or 1.5GiB")
    fraction = match[2] or ""
    scale: int = 1024 ** ("kmgtp".index(match[3]) + 1) if match[3] else 1 if match[4] else unit
    divisor: int = unit * 10 ** len(fraction)
    size = -(-int(match[1] + fraction) * scale // divisor)
    if size * unit >= 1 << 60:
        raise InputError(f"{text!r} is past the limit of 1,024P")
    return size


def parse_seconds(text: str) -> float:
    """A time such as 90s, 2h, 1h30m, 1:30:00 or 2-00:00:00. A bare number is seconds."""
    seconds = _read_seconds(text)
    if seconds > MAX_TIME_S:
        raise InputError(f"{text!r} is past the limit of 10 years")
    return seconds


def _read_seconds(text: str) -> float:
    clean = text.strip().lower()
    if match := re.fullmatch(_CLOCK, clean, re.ASCII):
        days, hours, minutes, seconds = (int(group or 0) for group in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if re.fullmatch(r"\d+:\d\d", clean):
        fix = f"write {clean}:00 for hours and minutes, or 0:{clean} for minutes and seconds"
        raise InputError(f"{text!r} can be read in two ways", fix=fix)
    spans = re.findall(_SPAN, clean, re.ASCII) if len(clean) < 100 else []
    if spans and not re.sub(_SPAN, "", clean, flags=re.ASCII):
        if len(spans) == 1 and not spans[0][1]:
            return float(spans[0][0])
        if all(name in _SECONDS for _, name in spans):
            return float(sum(float(number) * _SECONDS[name] for number, name in spans))
    fix = "write, for example, 90s, 2h, 1:30:00 or 2-00:00:00"
    raise InputError(f"{text!r} is not a time", fix=fix)


def format_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    days, hours = divmod(minutes // 60, 24)
    return f"{days}-" * bool(days) + f"{hours}:{minutes % 60:02}:{rest:02}"


def format_size(size: float) -> str:
    for suffix in ("B", "K", "M", "G", "T"):
        if size < 1024 or suffix == "T":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + suffix
