"""The routes by which a courier, or `qs fetch`, learns of outputs, gets them and signs for them."""

import asyncio
import contextlib
import time
from functools import partial
from itertools import islice

from msgspec.structs import replace

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.files.addressing import Parcel, address
from qyard.manager.files.spool import Spool
from qyard.manager.files.undelivered import Round, Undelivered
from qyard.manager.queue.listings import JOBS_PER_PAGE, Json
from qyard.manager.requests import Download, Poll, Query, Receipt, Receipts
from qyard.manager.store import Store
from qyard.model.ranges import RangeSet
from qyard.model.states import ENDED
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.manager import Delivered

PARCELS_PER_PAGE = 64
FILES_PER_PAGE = 5_000  # Or one parcel, however many it has.
MAX_NOTE_CHARS = 2_000


class Deliveries:
    def __init__(
        self, engine: Engine, catalog: Catalog, spool: Spool, undelivered: Undelivered
    ) -> None:
        self._engine, self._catalog = engine, catalog
        self._spool, self._undelivered = spool, undelivered

    async def poll(self, request: Poll, caller: Caller) -> Json:
        """The next parcels for the caller's courier, as soon as there are any."""
        work = self._undelivered.round(caller.name, caller.courier)
        if request.only_count:
            return _census(work)
        work.seen_s = time.monotonic()
        work.stirred.clear()
        if not any(work.due()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(work.stirred.wait(), request.timeout_s)
        due, room = [], PARCELS_PER_PAGE
        for number, procs in work.due():
            due.append((number, procs.head(room)))
            if not (room := room - len(due[-1][1])):
                break
        parcels: list[Parcel] = []
        for number, procs in due:
            await self._describe(
                await self._catalog.cluster(number, caller), procs, parcels, caller
            )
        return {"parcels": parcels, "busy": self._undelivered.of_caller(caller) is not None}

    async def outputs(self, query: Query, caller: Caller) -> Json:
        """A page of the parcels of the jobs named, whether or not they were delivered."""
        parcels: list[Parcel] = []
        first, start = query.start
        async for cluster, named in self._catalog.walk(
            query.ids, caller, history=True, first=first
        ):
            procs = cluster.among(ENDED, named.within(start * (cluster.id == first), cluster.size))
            if cluster.has_outputs and (page := procs.head(PARCELS_PER_PAGE)):
                stop = await self._describe(cluster, page, parcels, caller, whole=True)
                return {"outputs": parcels, "next": (cluster.id, stop)}
        return {"outputs": [], "next": None}

    async def download(self, request: Download, caller: Caller) -> bytes:
        owner = (await self._catalog.cluster(request.cluster, caller)).record.owner
        if work := self._undelivered.of_caller(caller):
            work.seen_s = time.monotonic()
        hold = self._spool.parcel_hold(owner, request.cluster, request.proc, request.serial)
        return await self._spool.read(self._spool.shelf(owner), [hold], request.pieces)

    async def sign(self, request: Receipts, caller: Caller) -> Json:
        for receipt in request.receipts:
            await self._sign(await self._catalog.cluster(receipt.cluster, caller), receipt)
        await self._engine.journal.durable()
        return {"busy": self._undelivered.of_caller(caller) is not None}

    async def _sign(self, cluster: Cluster, receipt: Receipt) -> None:
        replacements, one = self._undelivered.replacements, RangeSet.of([receipt.proc])
        query = partial(Store.deliveries, cluster=cluster.id, procs=one)
        records = await self._catalog.read_committed(query)
        work = self._undelivered.of_cluster(cluster)
        is_awaited = work and receipt.proc in work.pending.get(cluster.id, ())
        if not (work and is_awaited and records and records[0].serial == receipt.serial):
            return
        if replacements != self._undelivered.replacements:
            return  # It may be a receipt for the older ones. To deliver twice is harmless.
        record = replace(
            records[0], note=receipt.note[:MAX_NOTE_CHARS], remaining=receipt.remaining
        )
        if receipt.remaining is None:
            record = replace(record, delivered_at=int(time.time()))
            work.settle(cluster.id, receipt.proc)
            self._engine.step(Delivered(cluster, receipt.proc))
        else:
            work.block(cluster.id, receipt.proc)
            record = replace(record, note=records[0].note, problem=record.note)
        self._engine.save(record)
        self._undelivered.review_log(cluster, one if record.delivered_at else RangeSet())

    async def _describe(
        self,
        cluster: Cluster,
        procs: RangeSet,
        parcels: list[Parcel],
        caller: Caller,
        *,
        whole: bool = False,
    ) -> int:
        """Adds to the parcels while there is room. Returns the first proc that it did not reach."""

        def describe() -> int:
            files = sum(len(parcel.files) for parcel in parcels)
            for record in records:
                if files >= FILES_PER_PAGE:
                    return record.proc
                parcels.append(parcel := address(self._spool, cluster, record, whole=whole))
                parcel.is_home = (record.owner, record.courier) == (caller.name, caller.courier)
                files += len(parcel.files)
            return procs.bounds[-1]

        records = await self._catalog.read(
            partial(Store.deliveries, cluster=cluster.id, procs=procs)
        )
        return await self._spool.run(describe)


def _census(work: Round) -> Json:
    coming = {n: procs - work.blocked.get(n, RangeSet()) for n, procs in work.pending.items()}
    for number, book in work.logbooks.items():
        coming[number] = (book.unwritten.above(0) - book.blocked) | coming.get(number, RangeSet())
    jobs = (f"{number}.{proc}" for number, procs in coming.items() for proc in procs)
    return {
        "coming": sum(map(len, coming.values())),
        "blocked": sum(map(len, work.blocked.values())),
        "jobs": list(islice(jobs, JOBS_PER_PAGE)),
    }
