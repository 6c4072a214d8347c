"""qs cancel, hold, release, retry, suspend, resume and edit."""

import re
from collections import Counter
from functools import partial

from qyard.cli import named_pools, options
from qyard.cli.program import counted, say
from qyard.cli.waiting import tally
from qyard.client import pool_ids, submission
from qyard.model.errors import InputError, RefusedError

# By action: what it does, the word for having done it, and the state that needs it no more.
_ACTIONS = {
    "cancel": ("End jobs for good.", "cancelled", None),
    "hold": ("Keep jobs from running. Running ones are stopped, to start afresh.", "held", "held"),
    "release": ("Let held jobs run.", "released", None),
    "retry": ("Run failed jobs again under the same ids, with any new requests.", "requeued", None),
    "suspend": (
        "Stop running jobs where they are. They keep their room.",
        "suspended",
        "suspended",
    ),
    "resume": ("Let suspended jobs go on.", "resumed", None),
}


def _act(action: str, words: list[str]) -> int:
    summary, done, settled = _ACTIONS[action]
    example = "qs retry last --memory 8G" if action == "retry" else f"qs {action} 12 13.4"
    parser = options.parser(action, summary, "[ID...] [--where EXPR]", example)
    parser.add_argument("ids", nargs="*", metavar="ID", help="12, 12.3, 12/NAME or last")
    parser.add_argument("--where", metavar="EXPR", help="only jobs for which this holds")
    if action == "retry":
        options.add_needs(parser)
    arguments = parser.read(words)
    _require_jobs(arguments.ids, arguments.where)
    changes = (
        submission.changes(options.needs(arguments), options.warn) if action == "retry" else None
    )
    count, counts = 0, Counter[str]()
    # To cancel what has just ended is no fault: workflow tools do so as they clean up.
    must_change = arguments.where is None and action != "cancel"
    for queue, ids in named_pools.each_pool(arguments, arguments.ids):
        count += queue.act(action, ids, arguments.where, changes)
        counts.update(queue.counts(ids) if must_change and not count else {})
    if must_change and not count and not counts[settled or ""]:
        raise RefusedError(f"there is nothing to {action}: {tally(counts)}")
    are_nodes = bool(arguments.ids) and all("/" in pool_ids.split(one)[1] for one in arguments.ids)
    say(f"qs: {done} {counted(count, 'node' if are_nodes else 'job')}")
    return 0


def edit(words: list[str]) -> int:
    parser = options.parser(
        "edit",
        "Change jobs that have not succeeded or been cancelled. It counts from their next start.",
        "[ID...] [--where EXPR] ATTR=EXPR...",
        "qs edit 12 RequestMemory=8G JobPrio=5 'Requirements=TARGET.has_avx2'",
    )
    parser.add_argument("words", nargs="*", metavar="ID | ATTR=EXPR")
    parser.add_argument("--where", metavar="EXPR", help="only jobs for which this holds")
    options.add_needs(parser)
    arguments = parser.read(words)
    ids = [word for word in arguments.words if "=" not in word]
    pairs = (word.split("=", 1) for word in arguments.words if "=" in word)
    attributes = {name.strip(): text for name, text in pairs}
    _require_jobs(ids, arguments.where)
    if "" in attributes or any(re.match(r"(?!last\b)[A-Za-z]", pool_ids.split(w)[1]) for w in ids):
        fix = "write each change as one word, as in qs edit 12 JobPrio=5"
        raise InputError("a word is neither a job's id nor ATTR=EXPR", fix=fix)
    from qyard.formats.condor.editing import as_attributes

    attributes = as_attributes(attributes, options.warn)
    changes, count, started = submission.changes(options.needs(arguments), options.warn), 0, 0
    for queue, own in named_pools.each_pool(arguments, ids):
        answer = queue.edit(own, arguments.where, changes, attributes)
        count, started = count + answer["count"], started + answer["started"]
    if not count and arguments.where is None:
        raise RefusedError(f"there is nothing to edit: {tally(queue.counts(own))}")
    later = f"; {started:,} of them started under the old terms, and keep those"
    say(f"qs: edited {counted(count, 'job')}{later * bool(started)}")
    return 0


def _require_jobs(ids: list[str], where: str | None) -> None:
    if not ids and where is None:
        raise InputError("no jobs are named", fix="give job ids, or --where true for all of them")


cancel, hold, release, retry, suspend, resume = (partial(_act, action) for action in _ACTIONS)
