"""A node's figures, brought within what can be summed, stored and shown as a date.

They are cut and not refused, since a node with a wrong clock still has a result to report.
"""

from typing import TypeVar

from msgspec.structs import replace

from qyard.model import messages
from qyard.model.attempts import Result, Use
from qyard.model.pilot_terms import MAX_CUT_OFF_WEIGHT

MAX_FIGURE = (1 << 44) - 1
MAX_DATE = (1 << 37) - 1  # In the year 6325.
MAX_CODE = (1 << 31) - 1
MAX_MESSAGE_CHARS = 16_000

_Figures = TypeVar("_Figures", Result, Use)


def vetted_report(report: messages.Report) -> messages.Report:
    for one in report.results:
        if not (
            0 <= (one.wall_ms | one.user_ms | one.system_ms | one.peak_kib) <= MAX_FIGURE
            and 0 <= (one.started_at | one.code) <= MAX_CODE
            and not (one.cut_off or one.message)
        ):
            return replace(report, results=tuple(map(_vetted_result, report.results)))
    return report


def vetted_usage(usage: messages.Usage) -> messages.Usage:
    for use in usage.uses:
        figures = use.wall_ms | use.user_ms | use.system_ms | use.peak_kib | use.now_kib
        if not 0 <= figures <= MAX_FIGURE:
            break
    else:
        return usage
    cut = (replace(_cut_usage(use), now_kib=_cut(use.now_kib, MAX_FIGURE)) for use in usage.uses)
    return messages.Usage(tuple(cut))


def _vetted_result(result: Result) -> Result:
    return replace(
        _cut_usage(result),
        code=max(-MAX_CODE, min(result.code, MAX_CODE)),
        message=result.message[:MAX_MESSAGE_CHARS],
        started_at=_cut(result.started_at, MAX_DATE),
        cut_off=_cut(result.cut_off, MAX_CUT_OFF_WEIGHT),
    )


def _cut_usage(figures: _Figures) -> _Figures:
    if 0 <= figures.wall_ms | figures.user_ms | figures.system_ms | figures.peak_kib <= MAX_FIGURE:
        return figures
    names = ("wall_ms", "user_ms", "system_ms", "peak_kib")
    return replace(figures, **{name: _cut(getattr(figures, name), MAX_FIGURE) for name in names})


def _cut(number: int, most: int) -> int:
    return number if 0 <= number <= most else 0 if number < 0 else most
