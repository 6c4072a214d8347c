"""qs cancel, hold, release and retry."""

from functools import partial

from qyard.cli import options
from qyard.cli.program import say
from qyard.cli.waiting import tally
from qyard.client import submission
from qyard.model.errors import InputError, RefusedError

# By action: what it does, the word for having done it, and the state that needs it no more.
_ACTIONS = {
    "cancel": ("End jobs for good.", "cancelled", None),
    "hold": ("Keep jobs from running. Running ones are stopped, to start afresh.", "held", "held"),
    "release": ("Let held jobs run.", "released", None),
    "retry": ("Run failed jobs again under the same ids, with any new requests.", "requeued", None),
}


def _act(action: str, words: list[str]) -> int:
    summary, done, settled = _ACTIONS[action]
    example = "qs retry last --memory 8G" if action == "retry" else f"qs {action} 12 13.4"
    parser = options.parser(action, summary, "[ID...] [--where EXPR]", example)
    parser.add_argument("ids", nargs="*", metavar="ID", help="12, 12.3 or last")
    parser.add_argument("--where", metavar="EXPR", help="only jobs for which this holds")
    if action == "retry":
        options.add_needs(parser)
    arguments = parser.read(words)
    if not arguments.ids and arguments.where is None:
        raise InputError("no jobs are named", fix="give job ids, or --where true for all of them")
    changes = (
        submission.changes(options.needs(arguments), options.warn) if action == "retry" else None
    )
    queue = options.open_queue(arguments)
    count = queue.act(action, arguments.ids, arguments.where, changes)
    # To cancel what has just ended is no fault: workflow tools do so as they clean up.
    if not count and arguments.where is None and action != "cancel":
        counts = queue.counts(arguments.ids)
        if not counts.get(settled or ""):
            raise RefusedError(f"there is nothing to {action}: {tally(counts)}")
    say(f"qs: {done} {count:,} job{'s' * (count != 1)}")
    return 0


cancel, hold, release, retry = (partial(_act, action) for action in _ACTIONS)
