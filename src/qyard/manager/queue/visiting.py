"""`qs exec`. qs repeats its request while the command lasts, so qm need not store it."""

import asyncio
import hashlib
import secrets
from typing import Annotated

from msgspec import Meta, Struct

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.doors.access import Access
from qyard.manager.doors.relay import FIRST_VISIT, Relay
from qyard.manager.engine import Engine
from qyard.manager.queue.listings import Json
from qyard.manager.queue.waiting import until
from qyard.manager.sessions.gateway import Gateway
from qyard.model.errors import InputError, RefusedError
from qyard.model.messages import Visit
from qyard.model.spec import Callback
from qyard.model.states import State
from qyard.model.validation import check_visit
from qyard.scheduling.node_view import NodeView

ORDER_AGAIN_AFTER_S = 0.5
LONGEST_WAIT_S = 10
DISMISS_AFTER_S = (0, 0.25, 1, 4, 15, 60)  # No answer comes, and a datagram may be lost.


class Exec(Struct, frozen=True):
    id: str
    argv: tuple[str, ...]
    callback: Callback
    term: str = ""
    attempt: Annotated[int, Meta(ge=0)] = 0  # As the first answer gave it.
    has_begun: bool = False  # The node has called back, and needs no further order.


class Visiting:
    def __init__(self, engine: Engine, catalog: Catalog, gateway: Gateway, relay: Relay) -> None:
        self._engine, self._catalog, self._gateway, self._relay = engine, catalog, gateway, relay
        # By attempt: its node, its owner, and the tokens with which it was entered.
        self._entered: dict[int, tuple[str, str, set[bytes]]] = {}

    async def end_revoked(self, access: Access) -> None:
        for serial, (node, owner, tokens) in list(self._entered.items()):
            if any([await access.is_revoked(owner, token) for token in list(tokens)]):
                self._entered.pop(serial, None)
                dismissal = Visit(serial, (), "", Callback(secrets.token_hex(16), ""), 0)
                for delay_s in DISMISS_AFTER_S:
                    asyncio.get_running_loop().call_later(delay_s, self._send, node, dismissal)

    async def exec(self, request: Exec, caller: Caller) -> Json:
        check_visit(request.argv, request.term, request.callback)
        ((cluster, procs),) = (await self._catalog.select([request.id], caller)).items()
        if cluster.record.owner != caller.name:
            raise RefusedError(f"only its owner can run a command in job {cluster.id}")
        if len(procs) > 1:
            raise InputError(
                f"{request.id} is {len(procs):,} jobs", fix=f"name one: {cluster.id}.0"
            )
        proc = procs.bounds[0]
        name, state, job = f"{cluster.id}.{proc}", cluster.state_of(proc), cluster.jobs.get(proc)
        if cluster.course:
            fix = f"name one of its nodes, as {cluster.id}/NAME"
            raise RefusedError(f"{cluster.id} is a workflow", fix=fix)
        placement = job.placement if job else None
        if placement and placement.gang and placement.gang.results[0]:
            raise RefusedError(f"the first member of job {name} has ended")
        if request.attempt and not (placement and placement.serial == request.attempt):
            raise RefusedError(f"job {name} has ended")
        if placement is None or not (request.has_begun or state is State.RUNNING):
            raise RefusedError(
                f"job {name} is {state}, not running", fix=f"qs why {name} says more"
            )

        node, serial = self._engine.core.roster.nodes[placement.node], placement.serial
        if node.is_site:
            fix = f"submit it with --require 'Site =?= undefined', or use qs exec at {node.name}"
            raise RefusedError(
                f"job {name} is at a site, and qs exec does not reach there", fix=fix
            )
        seed = f"{serial} {request.callback.secret}".encode()
        meeting = FIRST_VISIT + int.from_bytes(hashlib.sha256(seed).digest()[:7])
        self._relay.expect(meeting, request.callback.secret, caller.name)
        self._note_entry(serial, node.name, caller)
        if request.attempt and not request.has_begun:  # So no repeat can reach a later attempt.
            visit = Visit(serial, request.argv, request.term, request.callback, meeting)
            self._gateway.send_signed(node, visit)
        if request.attempt:
            await until(
                self._engine,
                [cluster.id, meeting],
                LONGEST_WAIT_S if request.has_begun else ORDER_AGAIN_AFTER_S,
                lambda _: serial not in node.attempts or self._relay.waiting(meeting) > 0,
            )
        where = {"id": name, "attempt": serial, "node": node.name, "meeting": meeting}
        return where | {"relays": self._relay.waiting(meeting)}

    def _note_entry(self, serial: int, node: str, caller: Caller) -> None:
        if serial not in self._entered:
            self._entered = {n: one for n, one in self._entered.items() if self._host(one[0], n)}
            self._entered[serial] = node, caller.name, set()
        self._entered[serial][2].add(caller.token)

    def _send(self, node: str, visit: Visit) -> None:
        if host := self._host(node, visit.serial):
            self._gateway.send_signed(host, visit)

    def _host(self, name: str, serial: int) -> NodeView | None:
        """The node, while it has that attempt."""
        node = self._engine.core.roster.nodes.get(name)
        return node if node and serial in node.attempts else None
