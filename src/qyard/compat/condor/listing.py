"""condor_q and condor_history."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from qyard.cli.program import say
from qyard.cli.tables import visible
from qyard.client.connection import Json
from qyard.client.queue import Queue, job_id, open_queue
from qyard.compat.condor import workflows
from qyard.compat.condor.printing import LISTING, print_as_asked
from qyard.compat.condor.queue import ENDED_STATES, Choice
from qyard.compat.condor.words import Option, Words

MAX_ANALYZED = 20

_Q_OPTIONS = {
    **LISTING,
    "nobatch": Option(3),
    "batch": Option(2),
    "dag": Option(2),
    "allusers": Option(3),
    "global": Option(1),
    "submitter": Option(3, 1),
    "hold": Option(2),
    "held": Option(3),
    "run": Option(1),
    "idle": Option(3),
    "totals": Option(3),
    "analyze": Option(2),
    "better-analyze": Option(2),
}
_HISTORY_OPTIONS = {
    **LISTING,
    "match": Option(1, 1),
    "forwards": Option(4),
    "backwards": Option(1),
    "completedsince": Option(3, 1),
}
_STATUSES = {4: "completed", 3: "removed", 1: "idle", 2: "running", 5: "held", 7: "suspended"}
_LETTERS = {1: "I", 2: "R", 3: "X", 4: "C", 5: "H", 7: "S"}
_ONLY = {"hold": 5, "held": 5, "run": 2, "idle": 1}
_IN_BATCHES = ("batch", "allusers", "global", "wide")  # Options that keep the usual form.
_WHOSE = " ID      OWNER          "


def condor_q(arguments: list[str]) -> int:
    words, queue = Words("condor_q", arguments, _Q_OPTIONS), open_queue()
    conditions = words.values("constraint")
    conditions += [f"JobStatus == {status}" for name, status in _ONLY.items() if words.has(name)]
    names = words.plain + words.values("submitter")
    choice = Choice(queue, names, conditions, own=not words.has("allusers"))
    ads = choice.in_the_queue()
    is_in_batches = all(one.name in _IN_BATCHES for one in words.given)
    if words.plain and not conditions and (words.has("dag") or is_in_batches):
        ads = workflows.with_their_nodes(queue, ads)
    ads = islice(ads, words.number("limit"))
    if words.has("analyze", "better-analyze"):
        _analyze(queue, ads)
        return 0
    if print_as_asked(words, ads):
        return 0
    counts: Counter[int] = Counter()

    def counted() -> Iterator[Json]:
        for ad in ads:
            counts[ad["JobStatus"]] += 1
            yield ad

    lines = _lines(words, queue, counted())
    first = list(islice(lines, 2))  # An error must not come behind a heading.
    print(f"\n\n-- Schedd: {queue.connection.endpoint.name} @ {time.strftime('%m/%d/%y %H:%M:%S')}")
    for line in (line for some in (first, lines) for line in some if not words.has("totals")):
        print(visible(line))
    tally = ", ".join(f"{counts[status]} {word}" for status, word in _STATUSES.items())
    print("\n" * (not words.has("totals")) + f"Total for query: {counts.total()} jobs; {tally}\n")
    return 0


def condor_history(arguments: list[str]) -> int:
    words = Words("condor_history", arguments, _HISTORY_OPTIONS)
    conditions, limit = words.values("constraint"), words.number("limit", "match")
    if (since := words.number("completedsince")) is not None:
        conditions.append(f"CompletionDate >= {since}")
    choice = Choice(open_queue(), words.plain, conditions, own=False)
    forwards = islice(choice.ads(ENDED_STATES), limit)
    ads = forwards if words.has("forwards") else choice.newest_ended(limit)
    if not print_as_asked(words, ads):
        print(f"{_WHOSE}  SUBMITTED     RUN_TIME ST   COMPLETED CMD")
        for ad in ads:
            ending = f"{_letter(ad)}  {_date(ad.get('CompletionDate'))} {_command(ad)}"
            print(visible(f"{_whose(ad)} {_date(ad['QDate'])} {_run_time(ad)} {ending}"))
    return 0


def _analyze(queue: Queue, ads: Iterable[Json]) -> None:
    from qyard.cli.explaining import print_explanations

    ids = [job_id(ad) for ad in islice(ads, MAX_ANALYZED + 1)]
    if ids:
        print_explanations([told for one in ids[:MAX_ANALYZED] for told in queue.why([one])])
    if len(ids) > MAX_ANALYZED:
        say(f"Those are the first {MAX_ANALYZED} jobs; qs why CLUSTER sums up a whole submission")


def _lines(words: Words, queue: Queue, ads: Iterable[Json]) -> Iterator[str]:
    if words.has("hold", "held"):
        yield f"{_WHOSE}HELD_SINCE  CODE/SUB HOLD_REASON"
        for ad in ads:
            code = f"{ad.get('HoldReasonCode', 1):>4}/{ad.get('HoldReasonSubCode', 0):<3}"
            yield f"{_whose(ad)} {_date(ad.get('EnteredCurrentStatus'))} {code} {ad['HoldReason']}"
    elif words.has("run") and not words.has("batch"):
        yield f"{_WHOSE}  SUBMITTED     RUN_TIME HOST(S)"
        for ad in ads:
            yield f"{_whose(ad)} {_date(ad['QDate'])} {_run_time(ad)} {ad.get('RemoteHost', '')}"
    elif words.has("nobatch", "totals"):
        yield f"{_WHOSE}  SUBMITTED     RUN_TIME ST PRI SIZE CMD"
        for ad in workflows.as_tree(ads) if words.has("dag") else ads:
            size_mib = ad.get("ResidentSetSize", 0) / 1024
            rest = f"{_letter(ad)}  {ad['JobPrio']:<3} {size_mib:4.1f} {_command(ad)}"
            yield f"{_whose(ad)} {_date(ad['QDate'])} {_run_time(ad)} {rest}"
    else:
        yield from _batches(queue, ads)


def _batches(queue: Queue, ads: Iterable[Json]) -> Iterator[str]:
    batches: dict[int, tuple[Json, list[int], Counter[int]]] = {}
    for ad in ads:
        _, procs, counts = batches.setdefault(ad["ClusterId"], (ad, [], Counter()))
        procs.append(ad["ProcId"])
        counts[ad["JobStatus"]] += 1
    request = {"ids": [*map(str, batches)]}
    sizes = (
        {one["ClusterId"]: one["Counts"] for one in queue.pages("submissions", request)}
        if batches
        else {}
    )
    rows = [("OWNER", "BATCH_NAME", "  SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS")]
    firsts = {number: ad for number, (ad, _, _) in batches.items()}
    groups: dict[int, list[int]] = {}  # A workflow's line stands for its nodes' jobs too.
    for number in sorted(batches):
        groups.setdefault(workflows.ancestry(firsts[number], firsts)[0], []).append(number)
    for number, group in groups.items():
        jobs = [one for one in group if not workflows.is_workflow(firsts[one])] or [number]
        ad, counts = firsts[number], sum((batches[one][2] for one in jobs), Counter[int]())
        done, total = sum(sizes[number][s] for s in ENDED_STATES), sum(sizes[number].values())
        if workflows.is_workflow(ad):
            done, total = ad["DAG_NodesDone"], ad["DAG_NodesTotal"]
        figures = (done, counts[2] + counts[7], counts[1], counts[5], total)
        procs, last = batches[jobs[0]][1], max(batches[jobs[-1]][1])
        ending = f" ... {jobs[-1]}.{last}" if jobs[1:] else f"-{last}" * (len(procs) > 1)
        ids = f"{jobs[0]}.{min(procs)}{ending}"
        rest = " ".join([_date(ad["QDate"]), *(f"{n or '_':>6}" for n in figures), ids])
        rows.append((ad["Owner"], workflows.batch_name(ad), rest))
    owners, names = (max(least, *(len(row[n]) for row in rows)) for n, least in enumerate((8, 11)))
    for owner, name, rest in rows:
        yield f"{owner:<{owners}} {name:<{names}} {rest}"


def _whose(ad: Json) -> str:
    """Tools count the words, so a name must be one."""
    cluster, proc = job_id(ad).split(".")
    return f"{cluster:>4}.{proc:<3} {ad.get('NodeLabel') or ad['Owner'].replace(' ', '_'):<14}"


def _date(at_s: int | None) -> str:
    if not at_s:
        return "   ???     "
    when = time.localtime(at_s)
    return f"{when.tm_mon:2}/{when.tm_mday:<2} {when.tm_hour:02}:{when.tm_min:02}"


def _run_time(ad: Json) -> str:
    seconds = int(ad.get("CumulativeRemoteWallClockTime", 0))  # Of the runs that are over.
    if "RemoteHost" in ad:
        seconds += max(0, int(time.time()) - ad["JobCurrentStartDate"])
    return f"{seconds // 86_400:3}+{time.strftime('%H:%M:%S', time.gmtime(seconds))}"


def _letter(ad: Json) -> str:
    return _LETTERS[ad["JobStatus"]]


def _command(ad: Json) -> str:
    return f"{os.path.basename(ad['Cmd'])} {ad['Arguments']}".rstrip()
