"""Jobs' events as the text of HTCondor's job event log."""

import functools
import re
import time

from qyard.model.attempts import Use
from qyard.model.events import JobEvent, Kind

END = "...\n"
STAMP_CHARS = len("2030-01-31 23:59:59")

_BREAKS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_UNUSED = Use(0, 0, 0, 0, 0, 0)
_UNITS = {"Memory": " (MB)", "Disk": " (KB)"}
_IDLE = "\t\tUsr 0 00:00:00, Sys 0 00:00:00"


def event_text(event: JobEvent, cluster: int, proc: int, notes: tuple[str, str] | None) -> str:
    body = _body(event)
    if notes and event.kind is Kind.SUBMIT:  # Readers tell the two apart by their lines.
        body += "".join(f"    {_plain(note)}\n" for note in notes[: 1 + bool(notes[1])])
    return f"{event.kind:03d} ({cluster:03d}.{proc:03d}.000) {_stamp(event.at_s)} {body}{END}"


@functools.lru_cache(maxsize=64)
def _stamp(at_s: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at_s))


def _plain(text: str) -> str:
    """On one line, which is always indented, a text can neither end an event nor begin one."""
    return _BREAKS.sub(" ", text)


def _body(event: JobEvent) -> str:
    text, use = _plain(event.text), event.use or _UNUSED
    match event.kind:
        case Kind.SUBMIT:
            return f"Job submitted from host: <{text}:0>\n"
        case Kind.EXECUTE:  # condor_userlog crashes on an address without a port.
            return f"Job executing on host: <{text}:0>\n\tSlotName: {text}\n"
        case Kind.IMAGE_SIZE:
            return (
                f"Image size of job updated: {use.peak_kib}\n"
                f"\t{_mib(use)}  -  MemoryUsage of job (MB)\n"
                f"\t{use.peak_kib}  -  ResidentSetSize of job (KB)\n"
            )
        case Kind.EVICTED:
            return "Job was evicted.\n" + _eviction(event, use, text) + _resources(event, use)
        case Kind.TERMINATED:
            usage = _times(use, "Run") + _times(use, "Total") + _bytes("Run") + _bytes("Total")
            return "Job terminated.\n" + _exit(event.code or 0) + usage + _resources(event, use)
        case Kind.ABORTED:
            return f"Job was aborted.\n\t{text}\n"
        case Kind.SUSPENDED:
            return "Job was suspended.\n\tNumber of processes actually suspended: 1\n"
        case Kind.UNSUSPENDED:
            return "Job was unsuspended.\n"
        case Kind.HELD:
            reason = text.strip() or "Reason unspecified"
            return f"Job was held.\n\t{reason}\n\tCode {event.code or 0} Subcode {event.subcode}\n"
        case Kind.RELEASED:
            return f"Job was released.\n\t{text}\n"


def _eviction(event: JobEvent, use: Use, reason: str) -> str:
    usage = _times(use, "Run") + _bytes("Run")
    if event.code is not None:
        ending = _exit(event.code) + f"\t{reason}\n" * bool(reason)
        return f"\t(0) Job terminated and was requeued\n{usage}{ending}"
    how = "(1) Job was checkpointed." if event.is_checkpointed else "(0) CPU times"
    return f"\t{how}\n{usage}" + f"\tReason: {reason}\n" * bool(reason)


def _exit(code: int) -> str:
    if code < 0:
        return f"\t(0) Abnormal termination (signal {-code})\n\t(0) No core file\n"
    return f"\t(1) Normal termination (return value {code})\n"


def _times(use: Use, span: str) -> str:
    remote = f"\t\tUsr {_duration(use.user_ms)}, Sys {_duration(use.system_ms)}"
    return f"{remote}  -  {span} Remote Usage\n{_IDLE}  -  {span} Local Usage\n"


def _duration(ms: int) -> str:
    days, seconds = divmod(ms // 1000, 86_400)
    return f"{days} {seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"


def _bytes(span: str) -> str:
    return f"\t0  -  {span} Bytes Sent By Job\n\t0  -  {span} Bytes Received By Job\n"


def _mib(use: Use) -> int:
    return -(-use.peak_kib // 1024)


def _amount(number: float) -> str:
    return str(number).removesuffix(".0")


def _resources(event: JobEvent, use: Use) -> str:
    """Readers cut the cells at the right edges of the headings."""
    if not event.requests:
        return ""
    cpus = (use.user_ms + use.system_ms) / max(use.wall_ms, 1)
    seconds = str(use.wall_ms // 1000)
    used = {"Cpus": f"{cpus:.2f}", "Memory": str(_mib(use))}
    rows: list[tuple[str, ...]] = [("Partitionable Resources", "Usage", "Request", "Allocated")]
    for name in sorted({*event.requests, "Memory"}):
        amounts = (_amount(table.get(name, 0)) for table in (event.requests, event.allocated))
        rows.append((f"   {name}{_UNITS.get(name, '')}", used.get(name, ""), *amounts))
    rows.append(("   TimeExecute (s)", seconds, "", ""))
    name_width, *widths = (max(8, *map(len, column)) for column in zip(*rows, strict=True))
    return "".join(
        f"\t{name:<{name_width}} : {' '.join(map(str.rjust, cells, widths))} \n"
        for name, *cells in rows
    )
