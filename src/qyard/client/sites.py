"""Reading a pool's directory of sites."""

import json
from collections.abc import Callable, Iterator, Sequence

from qyard.client.connection import Connection, Json
from qyard.client.http import Response
from qyard.client.prefetching import prefetched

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
    for page in (
        prefetched(_following(first, connection, query), [first])
        if _NEXT in first.headers
        else [first]
    ):
        if site := page.headers.get("qyard-skipped"):
            warn(f"left out the rest of {site}, where the condition takes too much work")
        if page.body:
            yield page.body


def entries_of(page: bytes) -> list[Json]:
    found: list[Json] = json.loads(b"[" + page[:-1].replace(b"\n", b",") + b"]")
    return found


def _following(page: Response, connection: Connection, query: Json) -> Iterator[Response]:
    while _NEXT in page.headers:
        yield (
            page := connection.fetch("sites", query | {"start": json.loads(page.headers[_NEXT])})
        )
