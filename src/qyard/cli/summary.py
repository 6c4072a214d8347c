"""What qs wait says of jobs that are held, or have not succeeded."""

import math
import shlex
import sys
from collections.abc import Iterator, Sequence
from itertools import islice

from qyard.cli.program import counted, full_id, say
from qyard.cli.tables import paragraph, visible
from qyard.client.connection import Json
from qyard.client.job_output import end_of_stderr
from qyard.client.queue import Queue, job_id
from qyard.model.errors import RefusedError
from qyard.model.units import MIB, format_seconds, format_size

STDERR_LINES, STDERR_BYTES, LINE_CHARS = 8, 8 << 10, 200
_NEVER_RAN = ("start", "dependency")
_OBSTACLES = {
    "held": ("held", "to go on: qs release"),
    "held_with_policy": ("held", "its policy may release it, as does qs release"),
}


def holds(queue: Queue, ids: Sequence[str], said: set[str]) -> Iterator[str]:
    """Those that do not end the wait, once for each submission."""
    wholes = [*dict.fromkeys(one.partition("/")[0] for one in ids)]
    for hold in _ask(queue, "holds", wholes).get("holds", ()):
        name, child, more = hold["id"], hold["awaited_by"], hold["count"] - 1
        cluster, kind = name.partition(".")[0], hold["kind"]
        if not (child or kind == "held_with_policy") or (key := f"{cluster} {kind}") in said:
            continue
        said.add(key)
        who = full_id(name) + f" and {more:,} more" * bool(more)
        who = f"{full_id(child)} waits for {who}, which" if child else who
        state, advice = _OBSTACLES.get(kind, ("stuck", "see qs why"))
        reason, verb = hold["reason"].partition("\n")[0], "are" if more else "is"
        yield f"{who} {verb} {state}: {reason}; {advice} {cluster if more else name}"


def failures(queue: Queue, ids: Sequence[str]) -> Json:
    return _ask(queue, "failures", ids) or {"groups": [], "others": 0}


def sum_up(queue: Queue, ids: Sequence[str], counts: dict[str, int]) -> None:
    named = " ".join(ids) if len(ids) < 10 else "ID..."
    for ad in islice(queue.jobs(ids, ["held"]), bool(counts["held"])):
        reason = paragraph(ad["HoldReason"], "    ")
        say(f"  {full_id(job_id(ad))} is held: {reason}; qs release {named} lets it run")
    for ad in islice(queue.jobs(ids, ["cancelled"]), bool(counts["cancelled"])):
        say(f"  {full_id(job_id(ad))}: {paragraph(ad['RemoveReason'], '    ')}")
    if not counts["failed"]:
        return
    found = failures(queue, ids)
    groups, hints = found["groups"], [f"qs jobs {named} --failed", f"qs retry {named}"]
    for group in groups:
        ad, more = group["first"], group["count"] - 1
        item = f" ({visible(str(ad['Item'])[:60])})" if "Item" in ad else ""
        who = full_id(job_id(ad)) + item + f" and {more:,} more" * bool(more)
        say(f"  {who}: {paragraph(ad['FailureMessage'], '    ')}")
        quote_stderr(queue, group)
        retry = _which(group) * (group["count"] < counts["failed"]) + _more_room(group)
        if retry and group["cause"] != "dependency":  # Those need their parents retried too.
            say(f"    qs retry {named} {shlex.join(retry)}")
    if groups and found["others"]:
        say(f"  and {counted(found['others'], 'other job')}")
    if groups and groups[0]["cause"] != "start":  # Then it has written nothing.
        first, has_run = job_id(groups[0]["first"]), groups[0]["cause"] != "dependency"
        hints.insert(0, f"qs logs {first} --stderr" if has_run else f"qs why {first}")
    say(f"  next: {'; '.join(hints)}")


def quote_stderr(queue: Queue, group: Json) -> None:
    if group["cause"] in _NEVER_RAN:
        return
    end = end_of_stderr(queue, group["first"], group["stderr_bytes"], STDERR_BYTES)
    # A progress bar leaves on a terminal only what follows its last carriage return.
    lines = [line.rstrip().rpartition(b"\r")[2] for line in end.rstrip().split(b"\n")]
    for line in lines[-STDERR_LINES:] if any(lines) else ():
        text = line.decode(errors="replace").expandtabs()
        text = text if len(text) <= LINE_CHARS else text[: LINE_CHARS - 1] + "…"
        print(f"    | {visible(text)}".rstrip(), file=sys.stderr)  # say() would edit it.


def _which(group: Json) -> list[str]:
    attribute = {"exit": "ExitCode", "signal": "ExitSignal"}.get(group["cause"])
    by_cause = f'FailureCause == "{group["cause"]}"'
    return ["--where", f"{attribute} == {group['code']}" if attribute else by_cause]


def _more_room(group: Json) -> list[str]:
    """Twice what they ran out of."""
    ad = group["first"]
    memory, time_s = ad.get("RequestMemory"), ad.get("AllowedExecuteDuration")
    if group["cause"] == "memory":
        had = memory if isinstance(memory, int) else ad.get("MemoryUsage")
        return ["--memory", format_size(2 * had * MIB)] if had else []
    if group["cause"] == "time" and isinstance(time_s, int | float):
        return ["--time", format_seconds(math.ceil(2 * time_s))]
    return []


def _ask(queue: Queue, route: str, ids: Sequence[str]) -> Json:
    """An older pool lacks the route, and that must not spoil the wait."""
    try:
        return queue.connection.call(route, {"ids": ids})
    except RefusedError:
        return {}
