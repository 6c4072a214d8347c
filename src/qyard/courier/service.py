"""It holds no state: it asks the pool what to deliver, and leaves when nothing will come."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Protocol

from qyard.client.connection import Connection
from qyard.client.endpoints import Endpoint, LocalEndpoint, RemoteEndpoint
from qyard.client.files.delivery import Delivery
from qyard.courier.event_logs import LogWriter
from qyard.courier.pilot_errands import PilotErrands
from qyard.courier.understudy import Understudy
from qyard.courier.workflows.steward import Steward
from qyard.host import daemon
from qyard.host.state_dir import Post
from qyard.model.errors import RefusedError, UnreachableError
from qyard.wire.tokens import read_token

POLL_S = 3
PATIENCE_S = 2  # Then it looks whether there is still a pool to wait for.

log = logging.getLogger(__name__)


class Duty(Protocol):
    """Work beside the deliveries, on threads of its own for as long as it is entered."""

    @property
    def is_at_work(self) -> bool:
        """Whether the courier must stay, though the pool expects nothing more of it."""

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...


def serve(directory: str, pool: str, name: str, successions: str = "0") -> None:
    daemon.begin("courier")
    understudy = Understudy((directory, pool, name), int(successions))
    is_local = os.path.isdir(pool)
    endpoint: Endpoint = (
        LocalEndpoint(pool) if is_local else RemoteEndpoint(read_token(pool, "user"))
    )
    connection = Connection(endpoint, as_courier=name)
    while True:
        post = Post(directory, "courier")
        try:
            post.occupy()
        except RefusedError:
            return
        post.announce_ready()
        duties: list[Duty] = [
            LogWriter(connection),
            Steward(connection, understudy),
            PilotErrands(connection, understudy),
        ]
        with ExitStack() as stack:
            for duty in duties:
                stack.enter_context(duty)
            is_done = _deliver_all(connection, post, pool if is_local else None, duties)
        post.release()
        # A submission that came just now has seen the post taken, and started no other courier.
        if not (is_done and _is_wanted(connection)):
            return


def _deliver_all(
    connection: Connection, post: Post, pool_directory: str | None, duties: Sequence[Duty]
) -> bool:
    """False if it is the pool, or this user's state, that has gone."""
    is_needed = True
    while not post.is_abolished():
        try:
            answer = connection.call("deliveries", {"timeout_s": POLL_S}, PATIENCE_S)
            is_needed = answer["busy"]
            deliveries = [Delivery(connection, parcel) for parcel in answer["parcels"]]
            for parcel, delivery in zip(answer["parcels"], deliveries, strict=True):
                os.umask(parcel["umask"])  # For missing directories.
                delivery.run()
                if delivery.problem:
                    log.warning("%s", delivery.problem)
            if deliveries:
                receipts = [delivery.receipt for delivery in deliveries]
                is_needed = connection.call("delivered", {"receipts": receipts})["busy"]
            elif not (is_needed or any(duty.is_at_work for duty in duties)):
                return True
        except UnreachableError:
            if not is_needed or (pool_directory and not os.path.isdir(pool_directory)):
                return False
    return False


def _is_wanted(connection: Connection) -> bool:
    try:
        return bool(connection.call("deliveries", {}, 0)["busy"])
    except UnreachableError:
        return False
