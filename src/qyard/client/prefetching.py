"""Lets qm make the next pages of a long listing while the last is being printed."""

from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from threading import Event, Semaphore, Thread
from typing import TypeVar

PAGES_AHEAD = 3

_Page = TypeVar("_Page")


def prefetched(pages: Iterator[_Page], at_hand: Iterable[_Page] = ()) -> Iterator[_Page]:
    """Those that are `at_hand` come first, and the others are fetched meanwhile."""
    arrivals = SimpleQueue[_Page | Exception | None]()
    room, is_over = Semaphore(PAGES_AHEAD), Event()

    def fetch() -> None:
        try:
            while room.acquire() and not is_over.is_set():
                arrivals.put(next(pages))
        except StopIteration:
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    # A daemon, unlike an executor's thread, so that Ctrl-C does not wait for a silent pool.
    Thread(target=fetch, daemon=True).start()
    try:
        yield from at_hand
        while (arrival := arrivals.get()) is not None:
            if isinstance(arrival, Exception):
                raise arrival
            room.release()
            yield arrival
    finally:
        is_over.set()
        room.release()
