"""The pool's routes for workflows."""

import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from qyard.client.after import After, dependencies
from qyard.client.connection import Connection, Json, repeatable_with
from qyard.client.surroundings import current_environment, current_umask

if TYPE_CHECKING:
    from qyard.model.workflow import Workflow


def submit_workflow(
    connection: Connection,
    workflow: "Workflow",
    *,
    key: str | None = None,
    hold: bool = False,
    after: After | None = None,
    environment: Mapping[str, str] | None = None,
    umask: int | None = None,
    step: tuple[int, str] | None = None,
    warnings: Sequence[str] = (),
) -> Json:
    """Answers as `Queue.submit` does, with a `count` of 1. The answer revives the courier.

    Its scripts and submit files see the environment and umask, by default this process's own.
    """
    import msgspec

    from qyard.host.collector import without_collection

    with without_collection():
        plain = msgspec.to_builtins(workflow)
    request = {
        "workflow": plain,
        "host": socket.gethostname(),
        "courier": connection.courier.name,
        "environment": current_environment() if environment is None else dict(environment),
        "umask": current_umask() if umask is None else umask,
        "key": key or os.urandom(16).hex(),
        "hold": hold,
        "after": [] if after is None else dependencies(after),
        "step": step,
        "warnings": warnings,
    }
    with repeatable_with(request["key"]):
        return connection.call("submit_workflow", request)


def graph(connection: Connection, workflow: int | str, *, states: bool = True) -> str:
    """In the DOT language, with the nodes' states as colours."""
    return str(connection.call("graph", {"id": str(workflow), "states": states})["dot"])


def status_text(connection: Connection, workflow: int) -> str:
    """As in DAGMan's NODE_STATUS_FILE."""
    return str(connection.call("graph", {"id": str(workflow), "form": "status"})["status"])


def nodes(
    connection: Connection, ids: Sequence[str], states: Sequence[str] = (), where: str | None = None
) -> tuple[Iterator[Json], list[str]]:
    """The ads of the nodes that the ids name, and the ids that name neither workflow nor node."""
    request: Json = {"ids": ids, "states": states, "where": where}
    first = connection.call("workflow_nodes", request)

    def ads(page: Json) -> Iterator[Json]:
        yield from page["nodes"]
        while page["next"] is not None:
            page = connection.call("workflow_nodes", request | {"start": page["next"]})
            yield from page["nodes"]

    return ads(first), first["others"]
