"""The routes by which a node gets the inputs of its open attempts, and hands in their parcels."""

from qyard.host.files import sync
from qyard.manager.files.spool import Spool, Want
from qyard.manager.queue.listings import Json
from qyard.manager.requests import NodePack, NodeParcel, NodeSuspicion
from qyard.model.errors import RefusedError
from qyard.scheduling.node_view import NodeView
from qyard.spool.shelf import PARCELS, Shelf

MAX_TROUBLES = 10_000


class NodeFiles:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    async def download(self, request: NodePack, node: NodeView) -> bytes:
        shelf, readable, _ = self._holds(node, request.serial)
        return await self._spool.read(shelf, readable, request.pieces)

    async def inspect(self, request: NodeSuspicion, node: NodeView) -> Json:
        shelf, readable, _ = self._holds(node, request.serial)
        await self._spool.run(lambda: shelf.inspect(readable, request.digest))
        return {}

    async def upload(self, request: NodePack, payload: memoryview, node: NodeView) -> Json:
        if request.serial not in node.attempts:
            return {"accepted": False}
        shelf, _, parcel = self._holds(node, request.serial)
        keys = {digest: self._spool.key_of(digest) for digest, *_ in request.pieces}
        try:
            await self._spool.require_room(shelf, len(payload), quota=False)
            accepted = await self._spool.receive(shelf, parcel, request.pieces, payload, keys)
        except RefusedError as error:
            self._note_trouble(request.serial, error)
            raise
        return {"accepted": accepted}

    async def parcel(self, request: NodeParcel, node: NodeView) -> Json:
        """What is missing of it. Once nothing is, it is on the disk."""

        def gather() -> dict[str, Want]:
            # Not from the index: a node must not learn what else the owner has.
            if not (missing := self._spool.gather(shelf, parcel, wants, readable)):
                sync(parcel)
                sync(shelf.path(PARCELS))
            return missing

        if request.serial not in node.attempts or not request.parcel.digest:
            return {"missing": []}  # Too late: nobody wants it any more.
        shelf, readable, parcel = self._holds(node, request.serial)
        wants = {request.parcel.digest: self._spool.want(request.parcel)}
        try:
            spans = await self._spool.spans(shelf, await self._spool.run(gather), quota=False)
        except RefusedError as error:
            self._note_trouble(request.serial, error)
            raise
        self._spool.troubles.pop(request.serial, None)
        return {"missing": spans}

    def _holds(self, node: NodeView, serial: int) -> tuple[Shelf, list[str], str]:
        """The owner's shelf, the holds that the attempt may read, and that for its parcel."""
        if (opened := node.attempts.get(serial)) is None:
            raise RefusedError("the pool has given up this attempt")
        cluster, proc, spool = opened.lane.cluster, opened.proc, self._spool
        job = (cluster.record.owner, cluster.id, proc)
        readable = [spool.hold_of(cluster)]
        if checkpoint := cluster.jobs[proc].checkpoint:
            readable.append(spool.parcel_hold(*job, checkpoint[0]))
        return spool.shelf(cluster.record.owner), readable, spool.parcel_hold(*job, serial)

    def _note_trouble(self, serial: int, error: RefusedError) -> None:
        troubles = self._spool.troubles
        troubles[serial] = error.cause
        if len(troubles) > MAX_TROUBLES:
            del troubles[next(iter(troubles))]
