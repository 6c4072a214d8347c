"""The values that both systems write alike."""

import re
import signal

from qyard.formats.decoding import shown
from qyard.formats.items import parse_array
from qyard.formats.scripts.request import Request
from qyard.model.errors import InputError, suggestion
from qyard.model.limits import MAX_TIME_S

MAX_COUNT = 1 << 20
_CONDITIONS = {
    "after": "start",
    "afterany": "any",
    "afterok": "success",
    "afternotok": "failure",
    "aftercorr": "success",
    "afterstartarray": "start",
    "afteranyarray": "any",
    "afterokarray": "success",
    "afternotokarray": "failure",
}
# 12, Slurm's 12_3 and 12_*, and PBS's 12.server, 12[] and 12[3].server.
_JOB = r"([0-9]{1,18})(?:_([0-9]{1,18})|_\*|\[([0-9]{0,18})\])?(?:\.[A-Za-z][\w.@-]*)?"


def count(text: str, *, least: int = 1, most: int = MAX_COUNT) -> int:
    if not (re.fullmatch(r"[-+]?[0-9]{1,12}", text.strip()) and least <= int(text) <= most):
        raise InputError(f"{shown(text)} is not a whole number from {least:,} to {most:,}")
    return int(text)


def choice(text: str, *choices: str) -> str:
    if text.lower() not in choices:
        raise InputError(f"{shown(text)} is none of {', '.join(choices)}")
    return text.lower()


def time_limit(seconds: int) -> int:
    if seconds > MAX_TIME_S:
        raise InputError("the time is past the limit of 10 years")
    return seconds


def signal_number(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,2}", text) and 0 < int(text) <= 64:
        return int(text)
    name = f"SIG{text.upper().removeprefix('SIG')}"
    if name not in signal.Signals.__members__:
        fix = suggestion(name, signal.Signals.__members__) or "write, for example, USR1"
        raise InputError(f"{shown(text)} is not a signal", fix=fix)
    return signal.Signals[name].value


def set_array(request: Request, text: str) -> None:
    ranges, percent, limit = text.partition("%")
    ranges = re.sub(r"^\[(.*)\]$", r"\1", ranges.strip())
    request.array = _without_repeats(parse_array(ranges))
    request.max_running = count(limit, least=0, most=10_000_000) or None if percent else None


def _without_repeats(ranges: tuple[tuple[int, int, int], ...]) -> tuple[tuple[int, int, int], ...]:
    """To Slurm an array is a set, which runs in rising order."""
    merged: list[tuple[int, int, int]] = []
    for start, stop, step in sorted(ranges):
        if merged and start < merged[-1][1]:
            break
        merged.append((start, range(start, stop, step)[-1] + 1, step))
    else:
        return tuple(merged)
    if sum(len(range(*bounds)) for bounds in ranges) > MAX_COUNT:
        raise InputError("the array's ranges overlap", fix="name each index once")
    return _as_ranges(sorted({index for bounds in ranges for index in range(*bounds)}))


def _as_ranges(rising: list[int]) -> tuple[tuple[int, int, int], ...]:
    runs: list[tuple[int, int, int]] = []
    for index in rising:
        if runs and runs[-1][1] == index:
            runs[-1] = (runs[-1][0], index + 1, 1)
        else:
            runs.append((index, index + 1, 1))
    return tuple(runs)


def set_dependencies(request: Request, text: str) -> None:
    if "?" in text:
        cause = "a dependency on any one of several conditions (?) is not supported"
        raise InputError(cause, fix="join them with commas, and all must be met")
    found: list[tuple[str, str, bool]] = []
    kind = "afterany"  # What a bare number means; later ones go on with the kind before them.
    for clause in filter(None, map(str.strip, text.split(","))):
        jobs = clause.split(":")
        if clause.lower() == "singleton":
            found.append(("singleton", "any", False))
            continue
        if not clause[0].isdigit():
            kind = jobs.pop(0).lower()
        if kind not in _CONDITIONS:
            fix = suggestion(kind, [*_CONDITIONS, "singleton"]) if "before" not in kind else ""
            fix = fix or "use after, afterok, afternotok, afterany, aftercorr or singleton"
            raise InputError(f"the dependency {shown(kind)} is not supported", fix=fix)
        found += ((_job(job), _CONDITIONS[kind], kind == "aftercorr") for job in jobs or [""])
    request.after = tuple(found)


def _job(text: str) -> str:
    if re.fullmatch(r"[0-9]+\+[0-9]+", text):
        raise InputError(f"the delay in {shown(text)} is not supported", fix="leave it out")
    if not (match := re.fullmatch(_JOB, text.strip(), re.ASCII)):
        fix = "write, for example, afterok:12" + "; directives expand no variables" * ("$" in text)
        raise InputError(f"{shown(text)} is not a job's id", fix=fix)
    index = match[2] or match[3]
    return f"{int(match[1])}_{int(index)}" if index else str(int(match[1]))


def set_variables(request: Request, text: str) -> None:
    """NAME or NAME=VALUE, with commas between them. A value in quotes can hold commas."""
    entries = re.findall(r"""((?:[^,=]*=(?:'[^']*'|"[^"]*")(?=,|$))|[^,]+)""", text)
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name.strip():
            raise InputError(f"{shown(entry)} names no variable")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        request.env[name.strip()] = value if equals else None


def resource_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9_]", "_", text.lower())
    if not re.fullmatch(r"[a-z_].{0,199}", name) or name in ("cpus", "memory", "disk"):
        raise InputError(f"{shown(text)} cannot name a resource")
    return name
