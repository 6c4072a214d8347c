"""Gathering a submission's files before it is queued.

A submission that lacks some is answered with a list of them. Its sender uploads those and submits
again, so one whose files are all here takes a single request.
"""

import hashlib
import os
import time
from collections.abc import Iterator

from msgspec.structs import replace

from qyard.classad import ERROR, UNDEFINED, Ad, evaluate, parse_expr, unparse
from qyard.host.files import sync
from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.files.spool import Spool, Want
from qyard.manager.queue.listings import Json
from qyard.manager.requests import Terms, Upload
from qyard.manager.settings import BY_CONTENT
from qyard.model.errors import InputError
from qyard.model.job_ad import submitted_attributes
from qyard.model.matching import domains_of
from qyard.model.records import SubmissionRecord
from qyard.model.spec import Part, Submission
from qyard.model.transfer import Entry
from qyard.scheduling.diagnosis import each_known
from qyard.spool.shelf import JOBS, STAGING, Shelf

# For this long after a sender's last word, others wait for a blob that it was asked for.
PATIENCE_S = 5
FORGET_AFTER_S = 3_600
MAX_SENDERS = 10_000


class _Sender:
    def __init__(self, owner: str, keys: dict[str, str | None]) -> None:
        self.owner, self.keys, self.heard_s = owner, keys, time.monotonic()


class Draft:
    """A submission whose files are being gathered in a hold of its own."""

    def __init__(self, spool: Spool, owner: str, submission: Submission) -> None:
        self.submission, self.shelf = submission, spool.shelf(owner)
        self.hold = _staging(self.shelf, submission.key or os.urandom(16).hex())
        self.missing: dict[str, Want] = {}
        self.lacks_digest = False
        self._spool, self._wants = spool, dict[str, Want]()
        self._record = SubmissionRecord(0, owner, 0, submission)

    def gather(self) -> None:
        parts, first = [], 0
        for part in self.submission.parts:
            parts.append(self._resolved(part, first) if part.job.transfer else part)
            first += part.count
        self.submission = replace(self.submission, parts=tuple(parts))
        self.missing = self._spool.gather(self.shelf, self.hold, self._wants)

    def commit(self, cluster: int) -> None:
        self.shelf.discard(target := self.shelf.path(JOBS, str(cluster)))  # Left by a crash.
        os.rename(self.hold, target)
        sync(target)
        sync(self.shelf.path(JOBS))

    def _resolved(self, part: Part, first: int) -> Part:
        def resolved(entries: tuple[Entry, ...], index: int) -> Iterator[Entry]:
            for entry in entries:
                if entry.role == "program":
                    yield self._program(entry, self._key(part, index, first + index, entry))
                    continue
                if entry.digest and (entry.kind == "tree" or entry.digest not in self._wants):
                    self._wants[entry.digest] = self._spool.want(entry)
                yield entry

        transfer = part.job.transfer
        transfer = transfer and replace(transfer, frozen=tuple(resolved(transfer.frozen, 0)))
        own = tuple(tuple(resolved(entries, n)) for n, entries in enumerate(part.own_inputs))
        return replace(part, job=replace(part.job, transfer=transfer), own_inputs=own)

    def _program(self, entry: Entry, key: str | None) -> Entry:
        is_sent = entry.digest and os.path.exists(os.path.join(self.hold, entry.digest))
        if key and key != entry.digest and not is_sent and (known := self.shelf.recognize(key)):
            entry = replace(entry, digest=known[0], size=known[1])
        if entry.digest:
            self._wants.setdefault(entry.digest, Want(entry.size, False, key))
        else:
            self.lacks_digest = True
        return entry

    def _key(self, part: Part, index: int, proc: int, entry: Entry) -> str | None:
        """What tells this program from others, by the attributes that the admin chose."""
        compared = self._spool.settings.compare
        if compared == BY_CONTENT and entry.checksums.get("sha256", "") == entry.digest:
            return entry.digest
        ad = Ad(submitted_attributes(self._record, part, index, proc))
        values = [evaluate(parse_expr(f"MY.{name}"), my=ad) for name in compared]
        if not values or any(value is UNDEFINED or value is ERROR for value in values):
            return None
        text = repr([(name.lower(), unparse(v)) for name, v in zip(compared, values, strict=True)])
        return "by-" + hashlib.sha256(text.encode()).hexdigest()


class Intake:
    def __init__(self, engine: Engine, spool: Spool) -> None:
        self._core, self.spool = engine.core, spool
        self.sandbox_by_default = False
        self._senders: dict[str, _Sender] = {}  # By their hold, in the order of their last word.

    async def terms(self, request: Terms, caller: Caller) -> Json:
        nodes = (node for node in each_known(self._core) if node.profile.resources.get("cpus"))
        sights = (request.host in domains_of(node.ad) for node in nodes)
        is_shared = self._core.rules.shared_files or (next(sights, False) and all(sights))
        return {
            "sandbox": self.sandbox_by_default,
            "shared": is_shared,
            "calculate": self.spool.settings.checksums,
        }

    async def gather(self, draft: Draft) -> Json | None:
        """The answer, unless all of its files are here."""
        self.spool.on_use()
        await self.spool.run(draft.gather)
        self._senders.pop(draft.hold, None)
        if not (draft.missing or draft.lacks_digest):
            return None
        if not draft.submission.key:
            raise InputError("a submission whose files must be uploaded needs a key")
        owner, now_s = draft.shelf.owner, time.monotonic()
        active = [one for one in self._senders.values() if now_s - one.heard_s < PATIENCE_S]
        coming = [sender.keys for sender in active if sender.owner == owner]
        asked = {d: w for d, w in draft.missing.items() if not any(d in keys for keys in coming)}
        self._senders[draft.hold] = _Sender(owner, {d: want.key for d, want in asked.items()})
        self._forget_old(now_s)
        try:
            spans = await self.spool.spans(draft.shelf, asked, quota=True)
        except BaseException:
            self._senders.pop(draft.hold, None)
            raise
        return {"missing": spans, "lacks_digest": draft.lacks_digest}

    async def upload(self, request: Upload, payload: memoryview, caller: Caller) -> Json:
        shelf = self.spool.shelf(caller.name)
        sender = self._senders.get(hold := _staging(shelf, request.key))
        if sender is None or any(piece[0] not in sender.keys for piece in request.pieces):
            return {"accepted": False}
        sender.heard_s = float("inf")  # The last piece of a large blob waits long for the disk.
        try:
            await self.spool.require_room(shelf, len(payload), quota=True)
            accepted = await self.spool.receive(shelf, hold, request.pieces, payload, sender.keys)
        finally:
            sender.heard_s = time.monotonic()
        return {"accepted": accepted}

    def _forget_old(self, now_s: float) -> None:
        for hold, sender in list(self._senders.items()):
            if now_s - sender.heard_s < FORGET_AFTER_S and len(self._senders) <= MAX_SENDERS:
                return
            del self._senders[hold]


def _staging(shelf: Shelf, key: str) -> str:
    return shelf.path(STAGING, hashlib.sha256(key.encode()).hexdigest()[:32])
