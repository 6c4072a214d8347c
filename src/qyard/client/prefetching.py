"""Lets qm make the next page of a long listing while the last is being printed."""

import threading
from collections.abc import Iterator
from queue import SimpleQueue

from qyard.client.connection import Json


def prefetched(pages: Iterator[Json]) -> Iterator[Json]:
    fetched = SimpleQueue[Json | Exception | None]()

    def fetch() -> None:
        try:
            fetched.put(next(pages, None))
        except Exception as error:
            fetched.put(error)

    # A daemon, unlike an executor's thread, so that Ctrl-C does not wait for a silent pool.
    threading.Thread(target=fetch, daemon=True).start()
    while (page := fetched.get()) is not None:
        if isinstance(page, Exception):
            raise page
        threading.Thread(target=fetch, daemon=True).start()
        yield page
