"""condor_submit."""

import contextlib
import sys

from qyard.client import submission
from qyard.client.connection import Json
from qyard.client.parts import count_jobs
from qyard.client.queue import open_queue
from qyard.compat.condor.words import UP_TO_AN_OPTION, Option, Words, warn
from qyard.model.errors import InputError

MAX_DOTS = 1_000

_OPTIONS = {
    "terse": Option(2),
    "verbose": Option(1),
    "append": Option(1, 1),
    "queue": Option(1, UP_TO_AN_OPTION),
    "batch-name": Option(1, 1),
    "file": Option(1, 1),
    "dry-run": Option(2, 1),
    "disable": Option(2),
    "maxjobs": Option(3, 1),
    "single-cluster": Option(3),
    "unused": Option(1),
    "spool": Option(1),
}


def condor_submit(arguments: list[str]) -> int:
    words = Words("condor_submit", arguments, _OPTIONS)
    body = _body(words)
    count = sum(map(count_jobs, body["parts"]))
    if count > (most := words.number("maxjobs") or count):
        raise InputError(f"the file queues {count:,} jobs, and -maxjobs is {most:,}")
    for target in words.values("dry-run")[-1:]:
        _write_ads(body, target)
        print(f"Dry-Run job(s){'.' * min(count, MAX_DOTS)}\n{count} job(s) dry-run to cluster 1.")
        return 0

    queue = open_queue()
    cluster = queue.submit(body, warn, check=not words.has("disable"))["cluster"]
    if words.has("terse"):
        print(f"{cluster}.0 - {cluster}.{count - 1}")
    elif words.has("verbose"):
        from qyard.cli.tables import print_long

        for ad in queue.jobs([str(cluster)]):
            print(f"** Proc {cluster}.{ad['ProcId']}:")
            print_long([ad])
    else:
        print(f"Submitting job(s){'.' * min(count, MAX_DOTS)}")
        print(f"{count} job(s) submitted to cluster {cluster}.")
    return 0


def _body(words: Words) -> Json:
    assignments = [word for word in words.plain if "=" in word]
    files = words.values("file") + [word for word in words.plain if "=" not in word]
    if files[1:]:
        raise InputError(f"both {files[0]} and {files[1]} are given as the submit file")
    if not files and sys.stdin.isatty():
        raise InputError("no submit file is given", fix="name one, or - to read it from stdin")
    if words.has("spool"):
        warn("-spool is ignored: outputs come back by themselves")
    appended = words.values("append")
    queue_lines = [f"queue {' '.join(words.values('queue'))}"] * words.has("queue")
    queue_lines += [line for line in appended if line.lower().split()[:1] == ["queue"]]
    return submission.for_file(
        files[0] if files else "-",
        assignments,
        {"name": words.last("batch-name") or None},
        warn,
        [line for line in appended if line not in queue_lines],
        "\n".join(queue_lines),
    )


def _write_ads(body: Json, target: str) -> None:
    from qyard.cli.dry_run import ads_of
    from qyard.cli.tables import print_long

    ads = ads_of(body)
    with contextlib.ExitStack() as stack:
        if target != "-":
            file = stack.enter_context(open(target, "w", errors="surrogateescape"))
            stack.enter_context(contextlib.redirect_stdout(file))
        print_long(ads)
