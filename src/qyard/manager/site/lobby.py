"""What a site does for its guests outside its core: their files, and the upstream's questions."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from qyard.hosting import site
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.files.spool import Spool
from qyard.manager.queue.commands import Commands
from qyard.manager.queue.explaining import Explaining
from qyard.manager.queue.outputs import Outputs
from qyard.manager.queue.site_questions import WHY
from qyard.manager.requests import JobIds, OutputQuery
from qyard.manager.site.guest_files import GuestFiles
from qyard.model import messages
from qyard.model.attempts import STDERR, Result
from qyard.model.errors import QyardError, RefusedError
from qyard.model.records import SubmissionRecord
from qyard.model.states import Outcome
from qyard.uplink.carrier import Carrier
from qyard.uplink.pool_files import AbandonedError
from qyard.volunteering.node import Uploaded

if TYPE_CHECKING:
    from qyard.manager.site.upstream import Upstream

MAX_QUESTIONS_AT_ONCE = 64
_SELF = Caller("", is_admin=True)

log = logging.getLogger(__name__)


class Lobby:
    def __init__(
        self,
        upstream: "Upstream",
        catalog: Catalog,
        spool: Spool,
        commands: Commands,
        outputs: Outputs,
        explaining: Explaining,
    ) -> None:
        self._upstream, self.catalog, self._spool = upstream, catalog, spool
        self._commands, self._outputs, self._explaining = commands, outputs, explaining
        self._guests = upstream.core.guests
        self._transfers: set[asyncio.Task[None]] = set()
        self._questions: set[asyncio.Task[None]] = set()
        self._has_files = asyncio.Event()
        spool.is_guest = self._guests.by_cluster.__contains__
        upstream.on_note[WHY] = lambda body: self._ask(self._explain(body))

    def open(self, carrier: Carrier, output_directory: str) -> None:
        self.files = GuestFiles(self._spool, output_directory, carrier)
        self._has_files.set()

    def fetch(self, serial: int, record: SubmissionRecord) -> None:
        _start(self._fetch(serial, record), self._transfers)

    def upload(self, result: Result) -> None:
        _start(self._upload(result), self._transfers)

    def tail(self, request: messages.TailRequest) -> None:
        self._ask(self._tail(request))

    def _ask(self, question: Coroutine[None, None, None]) -> None:
        if len(self._questions) < MAX_QUESTIONS_AT_ONCE:
            _start(question, self._questions)
        else:
            question.close()

    async def _fetch(self, serial: int, record: SubmissionRecord) -> None:
        def admit(number: int) -> None:
            self._upstream.step(site.Fetched(serial, replace(record, cluster=number)))

        is_wanted = partial(self._guests.is_awaited, serial)
        try:
            draft = await self.files.bring(serial, record, is_wanted)
            await self._commands.number_guest(draft, admit)
        except AbandonedError:
            pass
        except (RefusedError, OSError) as error:
            cause = error.cause if isinstance(error, RefusedError) else error.strerror
            reason = f"it has no room for the inputs: {cause}"
            self._upstream.step(site.Cramped(serial, record, reason))
        except QyardError as error:
            message = f"its inputs could not be brought to {self._upstream.name}: {error.cause}"
            self._upstream.step(site.Unfetched(Result(serial, Outcome.INPUT_FAILED, 0, message)))

    async def _upload(self, result: Result) -> None:
        await self._has_files.wait()
        guest = self._guests.by_serial[result.serial]
        owner = (await self.catalog.cluster(guest.number, _SELF)).record.owner
        try:
            result = await self.files.hand_in(result, guest.result or result, owner, guest.number)
        except OSError as error:
            log.error("cannot read a guest's output: %s", error)
        self._upstream.step(Uploaded(result))

    async def _tail(self, request: messages.TailRequest) -> None:
        data = b""
        if (guest := self._guests.by_serial.get(request.serial)) and guest.number:
            query = OutputQuery(str(guest.number), request.stream == STDERR, 0, request.offset)
            with contextlib.suppress(QyardError):
                if (piece := await self._outputs.read(query, _SELF)).status == "silent":
                    return
                data = piece.data
        self._upstream.send(messages.Tail(request.ticket, data))

    async def _explain(self, body: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError, QyardError):
            serial = msgspec.msgpack.decode(body, type=int)
            if (guest := self._guests.by_serial.get(serial)) is None:
                reason = "it has yet to arrive"
            elif not guest.number:
                reason = "its inputs are on their way"
            elif guest.result:
                reason = "it has ended, and its result is on its way"
            else:  # Without the notes, which may name the site's own users.
                told = await self._explaining.why(JobIds((str(guest.number),)), _SELF)
                reason = msgspec.to_builtins(told)["jobs"][0]["reason"]
            self._upstream.send_note(WHY, msgspec.msgpack.encode((serial, reason)))


def _start(work: Coroutine[None, None, None], tasks: set[asyncio.Task[None]]) -> None:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)
