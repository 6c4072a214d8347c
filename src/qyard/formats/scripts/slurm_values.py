"""Times, sizes and GPUs as Slurm writes them."""

import re
import time

from qyard.formats.decoding import shown
from qyard.formats.scripts import placing, values
from qyard.formats.scripts.request import Request
from qyard.model.errors import InputError
from qyard.model.units import MIB, parse_size

DEFAULT_WARNING_S = 60
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}


def duration(text: str) -> int:
    """In seconds, and 0 for no limit. A bare number is minutes."""
    if (text := text.strip()).lower() in ("infinite", "unlimited", "-1"):
        return 0
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        fix = "write minutes, MM:SS, HH:MM:SS, D-HH or D-HH:MM:SS"
        raise InputError(f"{shown(text)} is not a time", fix=fix)
    fields = [int(field) for field in match[2].split(":")]
    units = (3_600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = sum(field * unit for field, unit in zip(fields, units, strict=False))
    return values.time_limit(int(match[1] or 0) * 86_400 + seconds)


def mebibytes(text: str) -> int:
    return parse_size(text[:100], unit=MIB)


def moment(text: str) -> int:
    from qyard.model.moments import parse_moment

    word = text.strip().lower()
    if word in _NAMED_HOURS:
        word = f"{_NAMED_HOURS[word]}:00"
    elif match := re.fullmatch(r"(0?[1-9]|1[0-2])((?::[0-9]{2}){0,2}) ?([ap])m", word):
        word = f"{int(match[1]) % 12 + 12 * (match[3] == 'p')}{match[2] or ':00'}"
    elif match := re.fullmatch(r"([0-9]{2})[/.]?([0-9]{2})[/.]?([0-9]{2})(?:-([0-9:]+))?", word):
        word = f"20{match[3]}-{match[1]}-{match[2]} {match[4] or '00:00'}"
    return parse_moment(word.upper(), time.time())


def set_nodes(request: Request, text: str) -> None:
    """Of a range or a list of counts, the least will do."""
    counts = [values.count(number) for number in re.split("[-,]", text.partition(":")[0])]
    request.nodes, request.most_nodes = min(counts), max(counts)


def set_gpus(request: Request, text: str, field: str = "gpus", *, in_all: bool = False) -> None:
    """[TYPE:]COUNT, or several with commas between them."""
    request.are_gpus_in_all = in_all
    entries = [entry.rpartition(":") for entry in text.split(",")]
    setattr(request, field, sum(values.count(number, least=0) for _, _, number in entries))
    placing.wish_for(request, "GpuType", ",".join(kind for kind, _, _ in entries))


def set_gres(request: Request, text: str) -> None:
    """NAME[:TYPE][:COUNT], or several."""
    gpus = []
    for entry in [] if text.lower() in ("", "none") else text.split(","):
        name, *rest = entry.strip().removeprefix("gres/").removeprefix("gres:").split(":")
        has_count = rest and re.fullmatch(r"[0-9]{1,12}[kmgt]?|", rest[-1].lower())
        number = rest.pop() if has_count else "1"
        if name.lower() == "gpu":
            gpus.append(f"{':'.join(rest)}:{number}")
        else:
            request.resources[values.resource_name(name)] = parse_size(number, unit=1)
    set_gpus(request, ",".join(gpus) or "0")


def set_licences(request: Request, text: str) -> None:
    if "|" in text:
        raise InputError("a choice between licences (|) is not supported", fix="name one of them")
    for entry in filter(None, text.split(",")):
        name, _, number = entry.partition(":")
        request.resources[values.resource_name(name.partition("@")[0])] = values.count(
            number or "1"
        )


def set_warning(request: Request, text: str) -> None:
    if not (match := re.fullmatch(r"(?:([BR]{1,2}):)?([^@:]+)(?:@(.*))?", text, re.IGNORECASE)):
        raise InputError(f"{shown(text)} is not a signal", fix="write, for example, B:USR1@60")
    seconds = values.count(match[3], least=0, most=65_535) if match[3] else DEFAULT_WARNING_S
    request.warning = values.signal_number(match[2]), seconds, "B" in (match[1] or "").upper()


def set_export(request: Request, text: str) -> None:
    first, _, rest = text.partition(",")
    request.env.clear()
    if (keyword := first.upper()) in ("ALL", "NONE", "NIL"):
        request.exports = "all" if keyword == "ALL" else "login" if keyword == "NONE" else "nothing"
        text = rest
    else:
        request.exports = "login"
    values.set_variables(request, text)
    if request.env.get("ALL", "") is None:  # It may come anywhere in the list.
        request.exports = "all"
        del request.env["ALL"]


def set_hosts(request: Request, text: str, *, wanted: bool) -> None:
    hosts = placing.expand_hosts(text)
    setattr(request, "hosts" if wanted else "shunned", tuple(hosts))
    among = placing.is_among(hosts)
    condition = (among if wanted else f"({among}) isnt true") if hosts else ""
    request.conditions["nodelist" if wanted else "exclude"] = condition
