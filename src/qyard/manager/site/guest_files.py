"""Guests' files: inputs from the upstream into the spool, and what they leave back up."""

import asyncio
import os
from collections.abc import Callable, Iterable
from functools import partial

from qyard.host.files import remove_if_present
from qyard.host.loop import in_thread
from qyard.manager.files.intake import Draft
from qyard.manager.files.spool import Spool, Want
from qyard.model.attempts import STDERR, STDOUT, Result, output_file_name, parcel_link_name
from qyard.model.errors import InputError, RefusedError
from qyard.model.records import SubmissionRecord
from qyard.spool.packs import Piece, Span, pull
from qyard.uplink.carrier import Carrier
from qyard.uplink.freight import Freight
from qyard.uplink.left_files import LeftFiles
from qyard.uplink.outputs import Outputs

TRANSFERS_AT_ONCE = 24  # Each way. They are many, since each spends round trips.


class _Left(LeftFiles):
    """Finds by the upstream's serial what the pool keeps under its own."""

    def __init__(self, directory: str) -> None:
        super().__init__(directory, is_shared=False)
        self.paths: dict[int, dict[str, str]] = {}

    def path(self, serial: int, name: str) -> str:
        return self.paths[serial][name]


class GuestFiles:
    def __init__(self, spool: Spool, output_directory: str, carrier: Carrier) -> None:
        self._spool, self._left = spool, _Left(output_directory)
        self.outputs = Outputs(self._left, None, carrier.send)
        self._freight = Freight(self._left, carrier, lambda: None, TRANSFERS_AT_ONCE)
        self._turn = asyncio.Semaphore(TRANSFERS_AT_ONCE)
        self._coming: dict[tuple[str, str], asyncio.Event] = {}  # By owner and digest.

    async def bring(
        self, serial: int, record: SubmissionRecord, is_wanted: Callable[[], bool]
    ) -> Draft | None:
        """None if the guest has no files. A `RefusedError` or an `OSError` is this pool's fault."""
        spool, owner = self._spool, record.owner
        entries = sorted(record.submission.parts[0].inputs_of(0), key=lambda e: e.kind == "tree")
        if not (wants := {entry.digest: spool.want(entry) for entry in entries if entry.digest}):
            return None
        draft = Draft(spool, owner, record.submission)
        spool.on_use()
        try:
            await self._fill(draft, wants, partial(self._download, serial, draft, is_wanted))
        except Exception:  # What has come would count against the quota.
            await spool.run(partial(draft.shelf.discard, draft.hold))
            raise
        return draft

    async def _fill(
        self, draft: Draft, wants: dict[str, Want], download: Callable[[list[Span]], None]
    ) -> None:
        spool, owner = self._spool, draft.shelf.owner
        while True:
            before = set(self._coming)
            missing = await spool.run(partial(spool.gather, draft.shelf, draft.hold, wants))
            if not missing:
                return
            keys = [(owner, digest) for digest in missing]
            if coming := next(filter(None, map(self._coming.get, keys)), None):
                await coming.wait()
            elif before.isdisjoint(keys):  # Otherwise it has come while we looked.
                self._coming |= dict.fromkeys(keys, done := asyncio.Event())
                try:
                    spans = await spool.spans(draft.shelf, missing, quota=True)
                    async with self._turn:
                        await in_thread(partial(download, spans))
                finally:
                    for key in keys:
                        del self._coming[key]
                    done.set()

    async def hand_in(self, result: Result, here: Result, owner: str, cluster: int) -> Result:
        """`here` is the same result under the serial that it had in this pool."""
        serial, streams = result.serial, (STDOUT, STDERR)
        self._left.paths[serial] = {
            parcel_link_name(serial): self._spool.parcel_hold(owner, cluster, 0, here.serial),
            **{output_file_name(serial, one): self._kept(here.serial, one) for one in streams},
        }
        try:
            await self.outputs.upload(result)
            return await self._freight.hand_in(result) if result.parcel else result
        finally:
            del self._left.paths[serial]

    def discard(self, here: Result) -> None:
        for stream, kept in enumerate(here.kept):
            if isinstance(kept, int):
                remove_if_present(self._kept(here.serial, stream))

    def _kept(self, serial: int, stream: int) -> str:
        return os.path.join(self._left.directory, output_file_name(serial, stream))

    def _download(
        self, serial: int, draft: Draft, is_wanted: Callable[[], bool], spans: Iterable[Span]
    ) -> None:
        def fetch(pieces: list[Piece]) -> bytes:
            request = {"serial": serial, "pieces": pieces}
            try:
                return self._freight.pool.call("download", request, is_wanted)
            except RefusedError as error:
                raise InputError(error.cause) from None

        for piece, data in pull(spans, fetch):
            if not draft.shelf.receive(draft.hold, piece, data, self._spool.key_of(piece[0])):
                return
