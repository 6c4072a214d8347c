"""All that the page can ask of the pool. It cannot submit, edit, run a command or administer."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import msgspec

from qyard.client import submission
from qyard.client.connection import Connection, Json
from qyard.client.queue import Queue
from qyard.model.bodies import decode_body
from qyard.model.errors import InputError
from qyard.web.tails import PATIENCE_S, TailQuery, tail

_PASSED_ON = (
    *("changes", "history", "summaries", "histograms", "attempts", "outline", "node_map", "node"),
    *("jobs", "workflow_nodes", "why", "shares", "pilots"),
)


class Deed(msgspec.Struct, frozen=True):
    action: Literal["cancel", "hold", "release", "retry"]
    id: Annotated[str, msgspec.Meta(min_length=1)]
    memory: str = ""  # New requests for a retry, as `qs retry` takes them.
    time: str = ""


def calls(connection: Connection) -> dict[str, Callable[[bytes], bytes]]:
    """By name, each from JSON to JSON. They block."""
    own: dict[str, Callable[[Connection, bytes], bytes]] = {
        "whoami": _whoami,
        "act": _act,
        "tail": _tail,
        "sites": _sites,
    }
    own |= {route: partial(_pass_on, route) for route in _PASSED_ON}
    return {name: partial(call, connection) for name, call in own.items()}


def _pass_on(route: str, connection: Connection, body: bytes) -> bytes:
    return connection.fetch(route, _object(body), PATIENCE_S).body


def _whoami(connection: Connection, body: bytes) -> bytes:
    answer = connection.call("whoami", {}, PATIENCE_S)
    name = connection.endpoint.name.encode("utf-8", "replace").decode()
    return msgspec.json.encode(answer | {"pool": name})


def _act(connection: Connection, body: bytes) -> bytes:
    deed, warnings = decode_body(body, Deed), list[str]()
    request: Json = {"action": deed.action, "ids": [deed.id]}
    if deed.action == "retry":
        needs = submission.Needs(memory=deed.memory or None, time=deed.time or None)
        request["changes"] = submission.changes(needs, warnings.append)
    # It is sent just once, on a socket that has just answered: a retry must not be repeated.
    connection.call("whoami", {}, PATIENCE_S)
    count = connection.call("act", request, 0)["count"]
    return msgspec.json.encode({"count": count, "warnings": warnings})


def _tail(connection: Connection, body: bytes) -> bytes:
    return msgspec.json.encode(tail(Queue(connection), decode_body(body, TailQuery)))


def _sites(connection: Connection, body: bytes) -> bytes:
    page = connection.fetch("sites", _object(body), PATIENCE_S)
    entries = [msgspec.Raw(line) for line in page.body.splitlines()]
    return msgspec.json.encode({"entries": entries, "is_whole": "qyard-next" not in page.headers})


def _object(body: bytes) -> Json:
    try:
        return msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(f"the request is no JSON object: {error}") from None
