"""Reading a pool's directory of sites."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from threading import Thread

from qyard.client.connection import Connection, Json
from qyard.client.http import Response


def pages(
    connection: Connection,
    warn: Callable[[str], None],
    kinds: Sequence[str] = (),
    where: str | None = None,
    columns: Sequence[str] = (),
    *,
    long: bool = False,
) -> Iterator[bytes]:
    """Lines of JSON, or ads in the long form. The pool makes each while the last is being used."""
    query: Json = {"kinds": [*kinds], "where": where, "columns": [*columns], "long": long}
    page: Response | None = connection.fetch("sites", query)
    while page:
        start = page.headers.get("qyard-next")
        following = (
            _fetch_ahead(connection, query | {"start": json.loads(start)}) if start else None
        )
        if site := page.headers.get("qyard-skipped"):
            warn(f"left out the rest of {site}, where the condition takes too much work")
        if page.body:
            yield page.body
        page = following.result() if following else None


def entries_of(page: bytes) -> list[Json]:
    found: list[Json] = json.loads(b"[" + page[:-1].replace(b"\n", b",") + b"]")
    return found


def _fetch_ahead(connection: Connection, query: Json) -> Future[Response]:
    def fetch() -> None:
        try:
            future.set_result(connection.fetch("sites", query))
        except Exception as error:
            future.set_exception(error)

    future: Future[Response] = Future()
    Thread(target=fetch, daemon=True).start()  # An executor's would keep Ctrl-C waiting.
    return future
