"""qs wait and status."""

import json
import sys
import time
from collections.abc import Iterator, Sequence

from qyard.cli import named_pools, options
from qyard.cli.program import INTERRUPTED, counted, say
from qyard.client.connection import Json
from qyard.client.queue import Queue, has_succeeded, is_live, is_unfinished

BAR_INTERVAL_S = 0.1
HOLDS_INTERVAL_S = 3


def wait(words: list[str]) -> int:
    summary = "Wait until jobs end. The exit status is 0 if all of them succeeded."
    parser = options.parser("wait", summary, "ID...", "qs wait last")
    parser.add_argument("ids", nargs="+", metavar="ID")
    arguments = parser.read(words)
    worst = 0
    for queue, ids in named_pools.each_pool(arguments, arguments.ids):
        if (worst := max(worst, wait_for(queue, ids))) == INTERRUPTED:
            break
    return worst


def status(words: list[str]) -> int:
    summary = "Print running, success or failed. Jobs that wait or are held count as running."
    parser = options.parser("status", summary, "ID [--json]", "qs status 12")
    parser.add_argument("id", metavar="ID")
    parser.add_argument("--json", action="store_true", help="with the count in each state")
    arguments = parser.read(words)
    queue, job = named_pools.one_pool(arguments, arguments.id)
    counts = (progress := queue.progress([job]))["counts"]
    word = (
        "running" if is_unfinished(progress) else "success" if has_succeeded(progress) else "failed"
    )
    nodes = {"nodes": progress["workflows"]["nodes"]} if "workflows" in progress else {}
    print(json.dumps({"status": word, "counts": counts, **nodes}) if arguments.json else word)
    return 0


def wait_for(queue: Queue, ids: Sequence[str]) -> int:
    try:
        if sys.stderr.isatty():
            updates = queue.watch(ids, interval_s=BAR_INTERVAL_S, until_held=True)
            last = _draw(_warning(queue, updates))
        else:
            *_, last = _warning(queue, queue.watch(ids, until_held=True))
    except KeyboardInterrupt:
        named = " ".join(ids)
        say(f"\nqs: the jobs carry on; qs wait {named} resumes, and qs cancel {named} ends them")
        return INTERRUPTED
    ids, counts = last["ids"], last["counts"]
    if report := last.get("workflows"):
        from qyard.cli.summary_workflows import tell_of_troubles

        tell_of_troubles(queue, report, tally(report["nodes"]))
        told = {one["id"] for one in report["troubles"] if one["kind"] != "mishap"}
        ids = [one for one in ids if "/" not in one and not _is_told(one, told)]
        counts = queue.counts(ids) if ids else {"done": 0}
    if counts["done"] < sum(counts.values()):
        from qyard.cli.summary import sum_up

        say(f"qs: {tally(counts)}")
        sum_up(queue, ids, counts)
    tell_of_outputs(last)
    return int(not has_succeeded(last))


def _warning(queue: Queue, updates: Iterator[Json]) -> Iterator[Json]:
    """Of what could make it wait for ever: a slip in a workflow's file, or a hold elsewhere."""
    said, due_s = set[str](), 0.0
    for update in updates:
        report, counts = update.get("workflows", {}), update["counts"]
        news = [f"warning: {text}" for text in report.get("warnings", ())]
        may_be_held_up = counts["held"] or counts["waiting"] or (report and is_live(counts))
        if may_be_held_up and not update["stuck"] and time.monotonic() >= due_s:
            from qyard.cli.summary import holds

            news += holds(queue, update["ids"], said)
            due_s = time.monotonic() + HOLDS_INTERVAL_S
        for text in news:
            if text not in said:
                from qyard.cli.tables import visible

                said.add(text)
                say(f"qs: {visible(text)}")
        yield update


def _is_told(job: str, told: set[str]) -> bool:
    return any(one.partition("/")[0] == job.partition(".")[0] for one in told)


def tell_of_outputs(progress: Json) -> None:
    outputs, problem = progress.get("outputs"), progress.get("log", {}).get("problem")
    if not (outputs or problem):
        return
    from qyard.cli.tables import paragraph

    if problem:
        say(f"qs: the event log is behind, since the courier {paragraph(problem, '  ')}")
    if not outputs:
        return
    named = " ".join(progress["ids"]) if len(progress["ids"]) < 10 else "ID..."
    for note in outputs["notes"]:
        say(f"qs: {paragraph(note, '  ')}")
    if count := outputs["blocked"]:
        jobs = counted(count, "job")
        say(f"qs: the outputs of {jobs} could not be delivered, and are safe in the pool")
        say(f"  next: mend that and qs wait {named}; or qs fetch {named} --to DIR --done")
    if outputs["stranded"]:
        say(f"qs: outputs wait in the pool for the submit host; qs fetch {named} brings them here")


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)


def _draw(updates: Iterator[Json]) -> Json:
    last = next(updates)
    if not is_live(last["counts"]) and sum(last["counts"].values()) == 1:
        return last
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    text = progress.TextColumn("{task.description}")
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(*columns, text, console=console, auto_refresh=False) as bar:
        task = bar.add_task("")
        while True:
            counts = last["workflows"]["nodes"] if "workflows" in last else last["counts"]
            ended = sum(counts.get(state, 0) for state in ("done", "failed", "futile", "cancelled"))
            total, words = sum(counts.values()), tally(counts)
            bar.update(task, total=total, completed=ended, description=words, refresh=True)
            if (following := next(updates, None)) is None:
                return last
            last = following
