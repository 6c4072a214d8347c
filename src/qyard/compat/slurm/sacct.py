"""sacct. Each job is one line, as with -X: steps are not recorded."""

import os
import re
import time
from collections.abc import Callable, Iterable
from datetime import datetime

from qyard.cli.tables import visible
from qyard.client.connection import Json
from qyard.client.queue import open_queue
from qyard.compat.slurm import ads, calling, finding, folding
from qyard.formats.scripts import values
from qyard.formats.scripts.getopt import Grammar
from qyard.model.errors import InputError, suggestion
from qyard.model.units import parse_seconds

_GRAMMAR = Grammar(
    "sacct",
    [
        *("h,help", *calling.COMMON[1:], "L,allclusters", "X,allocations", "a,allusers"),
        *("A,accounts=", "j,jobs=", "name=", "N,nodelist=", "r,partition=", "s,state=", "u,user="),
        *("uid=", "S,starttime=", "E,endtime=", "array", "b,brief", "delimiter=", "o,format="),
        *("fields=", "e,helpformat", "n,noheader", "p,parsable", "P,parsable2", "noconvert"),
        *("D,duplicates", "l,long", "units="),
    ],
)
_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES"
_USUAL_WIDTH = 10
# People's formats are full of these. Most are of steps, and empty on a job's line in Slurm too.
_UNRECORDED = """
    AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize ConsumedEnergy GID Group
    MaxDiskRead MaxDiskWrite MaxPages MaxRSSNode MaxRSSTask MaxVMSize MaxVMSizeNode MaxVMSizeTask
    MinCPU NTasks Reservation SubmitLine TRESUsageInAve TRESUsageInMax TRESUsageInTot UID
"""


def _cpu_s(ad: Json) -> float:
    return float(ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0))


def _text(attribute: str) -> Callable[[Json], object]:
    return lambda ad: ad.get(attribute, "")


_FIELDS: dict[str, Callable[[Json], object]] = {
    "JobID": ads.job_id,
    "JobIDRaw": ads.number,
    "JobName": ads.name,
    "User": _text("Owner"),
    "Partition": ads.partition,
    "Cluster": lambda ad: "qyard",
    **{name: _text(name) for name in ("Account", "Comment", "WCKey", "QOS")},
    "State": ads.state,
    "Reason": ads.reason,
    "ExitCode": ads.exit_code,
    "DerivedExitCode": ads.exit_code,
    "Restarts": ads.restarts,
    "NodeList": lambda ad: ads.nodes(ad) or "None assigned",
    **dict.fromkeys(("NNodes", "AllocNodes", "ReqNodes"), ads.node_count),
    **dict.fromkeys(("AllocCPUS", "NCPUS", "ReqCPUS"), ads.cpus),
    **dict.fromkeys(("AllocTRES", "ReqTRES"), ads.resources),
    "ReqMem": ads.memory,
    "MaxRSS": lambda ad: f"{ad['ResidentSetSize']}K" if "ResidentSetSize" in ad else "",
    "Submit": lambda ad: ads.date(ad["QDate"], "Unknown"),
    "Start": lambda ad: ads.date(ads.started_at(ad), "Unknown"),
    "End": lambda ad: ads.date(ads.ended_at(ad), "Unknown"),
    "Elapsed": lambda ad: ads.clock(ads.elapsed_s(ad)),
    "ElapsedRaw": ads.elapsed_s,
    "Timelimit": ads.limit,
    "TimelimitRaw": lambda ad: -(-ads.limit_s(ad) // 60) or "UNLIMITED",
    "CPUTime": lambda ad: ads.clock(ads.elapsed_s(ad) * ads.cpus(ad)),
    "CPUTimeRAW": lambda ad: ads.elapsed_s(ad) * ads.cpus(ad),
    "TotalCPU": lambda ad: ads.clock(_cpu_s(ad)),
    "UserCPU": lambda ad: ads.clock(ad.get("RemoteUserCpu", 0)),
    "SystemCPU": lambda ad: ads.clock(ad.get("RemoteSysCpu", 0)),
    "WorkDir": _text("Iwd"),
    "StdOut": ads.path("Out"),
    "StdErr": ads.path("Err"),
    "Eligible": lambda ad: ads.date(ads.eligible_at(ad), "Unknown"),
    "Priority": _text("JobPrio"),
    "Constraints": _text("Features"),
    **dict.fromkeys(_UNRECORDED.split(), lambda ad: ""),
}
# As in a format's %N, a negative one is flush left.
_WIDTHS = {"JobID": -12, "JobIDRaw": -12, "ExitCode": 8, "NodeList": 15, "User": 9, "NNodes": 8}
_WIDTHS |= {"Submit": 19, "Eligible": 19, "Start": 19, "End": 19, "WorkDir": 20, "Comment": 14}


def sacct(words: list[str]) -> int:
    options, rest = calling.read(_GRAMMAR, words, "sacct [OPTIONS]")
    if rest:
        raise InputError(f"{rest[0]!r} is not an option", fix="name jobs with -j")
    last = {given.name: given.value for given in options}
    if "helpformat" in last:
        print("\n".join(sorted(_FIELDS)))
        return 0
    usual = "JobID,State,ExitCode" if "brief" in last else os.environ.get("SACCT_FORMAT") or _USUAL
    wanted = calling.listed(options, "format", "fields") or (
        _LONG if "long" in last else usual
    ).split(",")
    fields = [
        _field(name) for one in wanted for name in (_FIELDS if one.lower() == "all" else [one])
    ]
    ids = finding.split_ids(one.value for one in options if one.name == "jobs")
    since = _moment(last.get("starttime", "" if ids else "today"))
    until = _moment(last.get("endtime", "")) or time.time()
    queue = open_queue()
    fold = "array" not in last
    if ids:
        found = queue.jobs(ours, fold=fold) if (ours := finding.named(queue, ids)) else iter(())
    else:
        found = finding.recent(queue, options, since, fold=fold)
    is_open = last.get("endtime", "now").lower() == "now"  # The manager's clock may be ahead.
    within = (
        ad
        for ad in finding.filtered(found, options)
        if (ads.ended_at(ad) or since) >= int(since) and (is_open or ad["QDate"] <= until)
    )
    _print(fields, within if not fold else folding.folded(within), last)
    return 0


def _print(fields: list[tuple[str, int]], rows: Iterable[Json], last: dict[str, str]) -> None:
    delimiter = last.get("delimiter", "|") if last.keys() & {"parsable", "parsable2"} else None
    cells_of = _FIELDS | _sizes(last.get("units", ""), as_recorded="noconvert" in last)

    def show(cells: Iterable[str]) -> None:
        if delimiter is None:
            print("".join(f"{_fitted(c, w)} " for c, (_, w) in zip(cells, fields, strict=True)))
        else:
            print(delimiter.join(cells) + delimiter * ("parsable2" not in last))

    if "noheader" not in last:
        show(name for name, _ in fields)
        if delimiter is None:
            show("-" * abs(width) for _, width in fields)
    for ad in rows:
        show(visible(str(cells_of[name](ad))) for name, _ in fields)


def _sizes(unit: str, *, as_recorded: bool) -> dict[str, Callable[[Json], object]]:
    if not unit:
        return {"ReqMem": lambda ad: f"{ads.memory_mib(ad)}M"} if as_recorded else {}
    letter = values.choice(unit, *"kmgtp")

    def shown(kib: int) -> str:
        size = f"{kib / 1024 ** 'kmgtp'.index(letter):.2f}".removesuffix(".00")
        return size + letter.upper()

    return {
        "ReqMem": lambda ad: shown(ads.memory_mib(ad) * 1024),
        "MaxRSS": lambda ad: shown(ad["ResidentSetSize"]) if "ResidentSetSize" in ad else "",
    }


def _fitted(cell: str, width: int) -> str:
    cell = cell if not width or len(cell) <= abs(width) else f"{cell[: abs(width) - 1]}+"
    return cell.rjust(width) if width > 0 else cell.ljust(-width)


def _field(text: str) -> tuple[str, int]:
    written, percent, width = text.strip().partition("%")
    exact = [name for name in _FIELDS if name.lower() == written.lower()]
    names = exact or [name for name in _FIELDS if name.lower().startswith(written.lower())]
    if not (names and written):
        fix = suggestion(written, _FIELDS) or "sacct --helpformat lists them"
        raise InputError(f"the field {written!r} is not supported", fix=fix)
    if percent and not re.fullmatch(r"-?[0-9]{1,4}", width):
        raise InputError(f"{width!r} is not a width", fix=f"write, for example, {names[0]}%20")
    return names[0], int(width) if percent else _WIDTHS.get(names[0], _USUAL_WIDTH)


def _moment(text: str) -> float:
    """A time of day is today's, even if it has passed."""
    word, now = text.strip().lower(), datetime.now()
    word = {"today": "00:00", "midnight": "00:00", "noon": "12:00"}.get(word, word)
    if word in ("", "now"):
        return time.time() * bool(word)
    if match := re.fullmatch(r"now([-+])(.+)", word):
        return time.time() + int(f"{match[1]}1") * parse_seconds(match[2])
    if match := re.fullmatch(
        r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-([0-9:]{5,}))?", word
    ):
        year = f"20{match[3]}" if match[3] else now.year
        word = f"{year}-{match[1]}-{match[2]}t{match[4] or '00:00'}"
    elif re.fullmatch(r"[0-9]{2}:[0-9:]+", word):
        word = f"{now.date()}t{word}"
    try:
        return datetime.fromisoformat(word.upper()).timestamp()
    except (ValueError, OverflowError):
        fix = "write, for example, 2030-01-31, 2030-01-31T18:30 or now-2days"
        raise InputError(f"{text!r} is not a date", fix=fix) from None
