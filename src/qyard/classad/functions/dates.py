"""The clock, moments and durations. As in HTCondor, most of them keep 32 bits of a number."""

import time
from collections.abc import Callable

from qyard.classad import times
from qyard.classad.ad import Ad
from qyard.classad.functions.calling import Function, refusal
from qyard.classad.functions.conversions import as_integer
from qyard.classad.functions.strftime import LONGEST, Fields, strftime
from qyard.classad.operators import quotient
from qyard.classad.scalars import (
    ERROR,
    AbsTime,
    RelTime,
    narrow,
    to_bytes,
    truncate_narrow,
)
from qyard.classad.scope import Scope, Value

_LAST_SECOND = 1 << 55  # Beyond it the year does not fit in C's calendar.
_FIELDS = {"Year": 1900, "Month": 1, "Day": 0, "Hours": 0, "Minutes": 0, "Seconds": 0}
_STEPS_PER_CONVERSION = 120


def _seconds(value: Value) -> int | None:
    if type(value) is int:
        return narrow(value)
    if isinstance(value, RelTime):
        return truncate_narrow(value.seconds)
    return truncate_narrow(value) if type(value) is float else None


def _local(seconds: int) -> AbsTime:
    return AbsTime(seconds, times.local_offset(seconds))


def _now(scope: Scope) -> AbsTime:
    return _local(scope.run.clock())


def _day_time(scope: Scope) -> Value:
    now = _now(scope)
    return RelTime(float((now.seconds + now.offset) % times.DAY))


def _abs_time(scope: Scope, value: Value | None = None, zone: Value | None = None) -> Value:
    if value is None:
        return _now(scope)
    offset = None if zone is None else _seconds(zone)
    if zone is not None and offset is None:
        return ERROR
    if isinstance(value, str | AbsTime):  # Text is read only where the parser sees it.
        return value
    if (seconds := _seconds(value)) is None:
        return refusal(value)
    if offset == -1 and type(value) is int:  # HTCondor's mark for an unknown zone.
        return ERROR
    return _local(seconds) if offset is None else AbsTime(seconds, offset)


def _rel_time(_scope: Scope, value: Value) -> Value:
    match value:
        case RelTime():
            return value
        case float():
            return RelTime(value)
        case AbsTime():
            return RelTime(float(value.seconds))
        case str():
            return RelTime(0.0)
    return refusal(value) if (seconds := _seconds(value)) is None else RelTime(float(seconds))


def _getter(
    field: Callable[[time.struct_time], int] | None, unit: int = 0, of: int = 0
) -> Function:
    """A field of a moment in the local zone; of a duration, the whole `unit`s left over by `of`."""

    def body(_scope: Scope, value: Value) -> Value:
        if isinstance(value, AbsTime) and field:
            return field(time.localtime(value.seconds))
        if isinstance(value, RelTime) and unit:
            seconds = truncate_narrow(value.seconds)
            return quotient(seconds - of * quotient(seconds, of) if of else seconds, unit)
        return ERROR

    return Function(body, 1, 1, steps=10)


def _moment(value: Value) -> AbsTime | None:
    if type(value) is int:
        return _local(value) if abs(value) < _LAST_SECOND else None
    if type(value) is float:
        return _local(truncate_narrow(value))
    return value if isinstance(value, AbsTime) else None


def _fields(moment: AbsTime) -> Fields:
    return Fields(*time.gmtime(moment.seconds + moment.offset)[:6])


def _split_time(scope: Scope, value: Value) -> Value:
    parts: dict[str, object]
    if moment := _moment(value):
        parts = dict(zip(_FIELDS, _fields(moment), strict=True))
        parts = {"Type": "AbsoluteTime", **parts, "Offset": moment.offset}
    elif isinstance(value, RelTime):
        sizes = list(times.duration_fields(value.seconds))
        if value.seconds < 0:  # The sign goes to the first field that is not zero.
            first = next((at for at, size in enumerate(sizes) if size > 0), 3)
            sizes[first] = -sizes[first]
        parts = dict(zip(("Days", "Hours", "Minutes", "Seconds"), sizes, strict=True))
        parts = {"Type": "RelativeTime", **parts}
    else:
        return refusal(value)
    return Scope(scope.run, Ad(parts), None)


def _format_time(scope: Scope, value: Value | None = None, template: Value = "%c") -> Value:
    if isinstance(value, Scope):
        read = [(value.read(name.lower()), default) for name, default in _FIELDS.items()]
        fields = Fields(*[narrow(got) if type(got) is int else default for got, default in read])
    elif moment := _now(scope) if value is None else _moment(value):
        fields = _fields(moment)
    else:
        return ERROR
    if not isinstance(template, str):
        return ERROR
    scope.run.spend(_STEPS_PER_CONVERSION * (1 + template.count("%")))
    text = strftime(template, fields)
    return text if len(to_bytes(text)) <= LONGEST else ERROR


def _interval(_scope: Scope, value: Value) -> Value:
    total = as_integer(value)
    if not isinstance(total, int):
        return ERROR
    total = narrow(total)
    days, rest = divmod(abs(total), times.DAY)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return "-" * (total < 0) + (f"{days}+{clock}" if days else clock.lstrip("0:") or "0")


FUNCTIONS = {
    "time": Function(lambda scope: scope.run.clock(), 0, 0),
    "currentTime": Function(_now, 0, 0, steps=10),
    "timeZoneOffset": Function(lambda scope: RelTime(float(_now(scope).offset)), 0, 0, steps=10),
    "dayTime": Function(_day_time, 0, 0, steps=10),
    "absTime": Function(_abs_time, 0, 2, steps=10),
    "relTime": Function(_rel_time, 1, 1),
    "getYear": _getter(lambda local: local.tm_year),
    "getMonth": _getter(lambda local: local.tm_mon),
    "getDayOfYear": _getter(lambda local: local.tm_yday - 1),
    "getDayOfMonth": _getter(lambda local: local.tm_mday),
    "getDayOfWeek": _getter(lambda local: (local.tm_wday + 1) % 7),
    "getDays": _getter(None, times.DAY),
    "getHours": _getter(lambda local: local.tm_hour, 3600, times.DAY),
    "getMinutes": _getter(lambda local: local.tm_min, 60, 3600),
    "getSeconds": _getter(lambda local: local.tm_sec, 1, 60),
    "splitTime": Function(_split_time, 1, 1, steps=80),
    "formatTime": Function(_format_time, 0, 2),
    "interval": Function(_interval, 1, 1, steps=10),
}
