"""Reading a pool's directory of sites."""

import json
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from threading import Event, Semaphore, Thread

from qyard.client.connection import Connection, Json
from qyard.client.http import Response

PAGES_AHEAD = 3
_NEXT = "qyard-next"


def pages(
    connection: Connection,
    warn: Callable[[str], None],
    kinds: Sequence[str] = (),
    where: str | None = None,
    columns: Sequence[str] = (),
    *,
    long: bool = False,
) -> Iterator[bytes]:
    """Lines of JSON, or ads in the long form."""
    query: Json = {"kinds": [*kinds], "where": where, "columns": [*columns], "long": long}
    first = connection.fetch("sites", query)
    for page in _from(first, connection, query) if _NEXT in first.headers else [first]:
        if site := page.headers.get("qyard-skipped"):
            warn(f"left out the rest of {site}, where the condition takes too much work")
        if page.body:
            yield page.body


def entries_of(page: bytes) -> list[Json]:
    found: list[Json] = json.loads(b"[" + page[:-1].replace(b"\n", b",") + b"]")
    return found


def _from(first: Response, connection: Connection, query: Json) -> Iterator[Response]:
    """A thread asks for each page as soon as it has the last, so the pool waits for no reader."""
    arrivals, room, is_over = SimpleQueue[Response | Exception](), Semaphore(PAGES_AHEAD), Event()

    def fetch(page: Response) -> None:
        try:
            while _NEXT in page.headers and room.acquire() and not is_over.is_set():
                start = json.loads(page.headers[_NEXT])
                arrivals.put(page := connection.fetch("sites", query | {"start": start}))
        except Exception as error:
            arrivals.put(error)

    Thread(target=fetch, args=[first], daemon=True).start()  # An executor would delay Ctrl-C.
    try:
        yield (page := first)
        while _NEXT in page.headers:
            if isinstance(arrival := arrivals.get(), Exception):
                raise arrival
            room.release()
            yield (page := arrival)
    finally:
        is_over.set()
        room.release()
