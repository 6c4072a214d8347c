"""The routes by which a courier gets jobs' events, says where it writes them, and signs for them.

The sizes of the files are committed before a byte is added. Whoever gets the page after a crash can
therefore see what of it is there already.
"""

import asyncio
import contextlib
import secrets
import time
from functools import partial

from msgspec.structs import replace

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.files.logbook import Logbook
from qyard.manager.files.undelivered import Round, Undelivered
from qyard.manager.queue.listings import Json
from qyard.manager.requests import Beginnings, PageReceipt, PageReceipts, Poll
from qyard.manager.store import Store
from qyard.model.events import FINAL, Kind, LogPage
from qyard.model.job_ad import log_path
from qyard.model.ranges import RangeSet
from qyard.model.records import EventRecord, PageRecord, SubmissionRecord
from qyard.model.text import fill, source_of, variables
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.effects import Befell

EVENTS_PER_PAGE = 1_000  # And about as many in one answer.
PAGES_PER_ANSWER = 64
MAX_NOTE_CHARS = 8_000  # HTCondor's reader takes little more.
MAX_PATH_CHARS = 4_096
GIVE_UP_AFTER_S = 7 * 86_400  # An event that old is dropped when it cannot be written.


class EventLogs:
    def __init__(
        self, engine: Engine, catalog: Catalog, undelivered: Undelivered, store: Store
    ) -> None:
        self._engine, self._catalog, self._undelivered = engine, catalog, undelivered
        self._books: dict[int, Logbook] = {}
        for record in store.unwritten():
            if isinstance(record, SubmissionRecord):
                self._open(record)
            else:
                self._books[record.cluster].add(record)
        for page in store.pages():
            self._books[page.cluster].page = page

    def hear(self, befell: Befell) -> None:
        """Saves it in the same commit as the move that it tells of."""
        cluster = befell.cluster
        book, event = self._books.get(cluster.id) or self._open(cluster.record), befell.event
        if not (procs := book.admit(event.kind, befell.procs)):
            return
        use = event.use
        if use and use.serial and (job := cluster.jobs.get(procs.bounds[0])):
            use = self._catalog.use_of(job) or use  # It still runs.
        event = replace(event, use=use, at_s=int(time.time()))
        record = EventRecord(cluster.id, book.last_number + 1, tuple(procs.bounds), event)
        book.add(record)
        self._engine.journal.save(record)
        self._undelivered.round(book.owner, book.courier).has_events.set()

    async def poll(self, request: Poll, caller: Caller) -> Json:
        """The next pages for the caller's courier, as soon as there are any."""
        work = self._undelivered.round(caller.name, caller.courier)
        work.seen_s = time.monotonic()
        work.has_events.clear()
        if not any(book.is_due() for book in work.logbooks.values()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(work.has_events.wait(), request.timeout_s)
        async with work.paging:
            return {"pages": await self._pages(work, caller)}

    async def begin(self, request: Beginnings, caller: Caller) -> Json:
        """The sizes that count, which are the first ones given. None for a page that has gone."""
        sizes: list[dict[int, int] | None] = []
        for one in request.pages:
            await self._catalog.cluster(one.cluster, caller)
            book = self._books.get(one.cluster)
            if not (book and book.page and book.page.ticket == one.ticket):
                sizes.append(None)
                continue
            if len(one.sizes) <= EVENTS_PER_PAGE >= len(book.page.sizes or ()):
                book.page = replace(book.page, sizes=one.sizes | (book.page.sizes or {}))
                self._engine.save(book.page)
            sizes.append(book.page.sizes)
        await self._engine.journal.durable()
        return {"sizes": sizes}

    async def sign(self, request: PageReceipts, caller: Caller) -> Json:
        for receipt in request.pages:
            cluster = await self._catalog.cluster(receipt.cluster, caller)
            book = self._books.get(cluster.id)
            if book and book.page and book.page.ticket == receipt.ticket:
                self._sign(cluster, book, book.page, receipt)
                self._engine.stir(cluster.id)
                self._engine.tell_follower(cluster.id)
        await self._engine.journal.durable()
        return {}

    def _open(self, record: SubmissionRecord) -> Logbook:
        book = self._books[record.cluster] = Logbook(record.owner, record.submission.courier)
        self._undelivered.round(book.owner, book.courier).logbooks[record.cluster] = book
        return book

    def _sign(
        self, cluster: Cluster, book: Logbook, page: PageRecord, receipt: PageReceipt
    ) -> None:
        expired_s = time.time() - GIVE_UP_AFTER_S
        failed = RangeSet.of(proc for proc in receipt.failed if proc < cluster.size)
        book.problem = receipt.problem[:MAX_NOTE_CHARS] or book.problem
        if receipt.is_unsure and page.events[0][0].event.at_s > expired_s:
            return book.stall()
        book.page, book.is_stalled, kept = None, False, RangeSet()
        self._engine.save(PageRecord(cluster.id))
        for record, bounds in page.events:
            procs = RangeSet(bounds)
            if failed and record.event.at_s > expired_s:
                kept.add_all(procs & failed)
                procs -= failed
            if procs:
                book.settle(record, procs)
                rest = RangeSet(record.bounds) - procs
                self._engine.save(replace(record, bounds=tuple(rest.bounds)))
        if kept:
            book.skip(_with_the_same_file(cluster, kept))
        if not book.unwritten.above(0):
            del self._books[cluster.id]
            del self._undelivered.round(book.owner, book.courier).logbooks[cluster.id]
        return None

    async def _pages(self, work: Round, caller: Caller) -> list[LogPage]:
        due = [(number, book) for number, book in work.logbooks.items() if book.is_due()]
        # One that was broken off may have left half an event, behind which nothing must be added.
        begun = sorted((n, book) for n, book in due if book.page and book.page.sizes is not None)
        pages, room = list[LogPage](), EVENTS_PER_PAGE
        for number, book in (begun or due)[:PAGES_PER_ANSWER]:
            cluster = await self._catalog.cluster(number, caller)
            if book.page is None:
                await self._compose(cluster, book)
            if number in work.logbooks:  # To the back, so that a large one keeps none waiting.
                work.logbooks[number] = work.logbooks.pop(number)
            if book.page:
                pages.append(page := _addressed(cluster, book.page))
                room -= sum(len(RangeSet(bounds)) for _, bounds in page.events)
            if room <= 0:
                break
        return sorted(pages, key=lambda page: page.cluster)

    async def _compose(self, cluster: Cluster, book: Logbook) -> None:
        newest, room, chosen = book.last_number, EVENTS_PER_PAGE, []
        query = partial(Store.events, cluster=cluster.id, first=book.cursor, limit=room)
        if not (records := await self._catalog.read(query)):
            book.cursor = newest + 1
        for record in records:
            procs = RangeSet(record.bounds)
            procs.remove_all(book.skipped & procs)
            if record.event.kind in FINAL and cluster.has_outputs:
                coming, blocked = self._undelivered.among(cluster, procs)
                if coming:
                    book.awaits_outputs = True
                    break
                if blocked:
                    book.skip(blocked)
                    procs -= blocked
                    self._engine.stir(cluster.id)
                    self._engine.tell_follower(cluster.id)
            if taken := procs.head(room):
                chosen.append((record, tuple(taken.bounds)))
                room -= len(taken)
            if len(taken) < len(procs):
                break
            book.cursor = record.number + 1
        if chosen:
            book.page = PageRecord(cluster.id, secrets.token_hex(8), tuple(chosen))


def _addressed(cluster: Cluster, page: PageRecord) -> LogPage:
    procs, paths, notes = RangeSet(), dict[str, list[int]](), {}
    for _, bounds in page.events:
        procs.add_all(RangeSet(bounds))
    has_submits = any(record.event.kind is Kind.SUBMIT for record, _ in page.events)
    for proc in procs:
        part, index = cluster.locate(proc)
        job, values = part.job, variables(cluster.id, proc, *part.row(index))
        paths.setdefault(log_path(job, values)[:MAX_PATH_CHARS], []).append(proc)
        if has_submits and (job.log_notes or job.log_user_notes):
            first, second = fill(job.log_notes, values), fill(job.log_user_notes, values)
            notes[proc] = first[:MAX_NOTE_CHARS], second[:MAX_NOTE_CHARS]
    events = [(record.event, bounds) for record, bounds in page.events]
    umask, is_begun = cluster.record.submission.umask, page.sizes is not None
    is_awaited = cluster.record.node is not None and cluster.size == 1
    return LogPage(
        cluster.id, page.ticket, umask, is_begun, events, [*paths.items()], notes, is_awaited
    )


def _with_the_same_file(cluster: Cluster, procs: RangeSet) -> RangeSet:
    """So that a million jobs do not each find out that their one log cannot be written."""
    alike = RangeSet(procs.bounds)
    for number in set(map(cluster.part_number, procs)):
        job = cluster.parts[number].job
        texts = [text for text in (job.cwd, job.log) if not isinstance(text, str)]
        if all(source_of(name) == "cluster" for text in texts for name in text[1::2]):
            alike.add(*cluster.offsets[number : number + 2])
    return alike
