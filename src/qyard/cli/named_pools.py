"""Takes a command to the pools that its ids name, and has what it prints name them too."""

from argparse import Namespace
from collections.abc import Iterator, Sequence

from qyard.cli import program
from qyard.client import pool_ids
from qyard.client.queue import Queue, open_queue


def each_pool(arguments: Namespace, ids: Sequence[str]) -> Iterator[tuple[Queue, list[str]]]:
    """With the ids within it. Without any, it is the usual pool."""
    groups = pool_ids.by_pool(ids, arguments.pool) or {None: []}
    for named in filter(None, groups):  # A slip in one name stops all.
        from qyard.client.brokering.candidates import existing

        existing(named)
    for pool, own in groups.items():
        program.speak_of(pool)
        yield open_queue(pool or arguments.pool), own


def one_pool(arguments: Namespace, job: str) -> tuple[Queue, str]:
    queue, (own,) = next(each_pool(arguments, [job]))
    return queue, own
