"""Reading all of a pool or a backup, to see that it is whole. qm may be running."""

import os
import ssl
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext

import msgspec

from qyard.host import layout
from qyard.host.files import read_if_present
from qyard.manager.care import relations
from qyard.manager.care.backup import read_manifest
from qyard.manager.care.pause import no_removals
from qyard.manager.care.stores import BACKUP_STORE, reading, store_of
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.credentials import Grant
from qyard.manager.store import rows, soundness
from qyard.manager.store.database import Database
from qyard.manager.store.history import is_whole
from qyard.manager.store.sqlite import BrokenStoreError, SqliteFile
from qyard.manager.store.tables import read_rows
from qyard.model.attempts import output_file_name
from qyard.model.errors import QyardError
from qyard.model.manifests import decode_manifest
from qyard.model.states import State
from qyard.model.transfer import Entry
from qyard.spool.blobs import digests_of
from qyard.spool.shelf import JOBS, PARCELS, Shelf
from qyard.spool.sweeping import entries


class Check:
    def __init__(self, directory: PoolDirectory) -> None:
        self.counts = Counter[str]()  # Of what was looked at.
        self.is_store_sound = False
        self._directory, self._is_backup = directory, os.path.exists(directory.file(BACKUP_STORE))
        self._digests: dict[tuple[int, int], str] = {}  # By device and inode.

    def findings(self) -> Iterator[str]:
        yield from self._keys_and_settings()
        pause = nullcontext() if self._is_backup else no_removals(self._directory.path)
        try:
            with pause, reading(store_of(self._directory)) as database:
                found = list(self._store(database))
                self.is_store_sound = not found
                yield from found or self._files(database)
        except BrokenStoreError as error:
            yield f"{store_of(self._directory)}: {error.finding}"

    def _keys_and_settings(self) -> Iterator[str]:
        directory = self._directory
        looks: list[Callable[[], object]] = [directory.settings, lambda: directory.derive(b"")]
        looks += [lambda: read_manifest(directory.path)] * self._is_backup
        for look in looks:
            try:
                look()
            except QyardError as error:
                yield f"{error.where}: {error.cause}" if error.where else error.cause
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(directory.tls_path)
        except OSError:
            yield f"{directory.tls_path} is missing or damaged"
        for name, _ in entries(directory.file("tokens")):
            raw = read_if_present(path := directory.file(f"tokens/{name}"))
            try:
                if raw is not None and name.endswith(".json"):
                    msgspec.json.decode(raw, type=Grant)
            except msgspec.DecodeError:
                yield f"{path} is damaged, so its token is refused"

    def _store(self, database: Database) -> Iterator[str]:
        """Each look needs the one before it to have passed."""
        try:
            found = []
            if isinstance(database, SqliteFile):
                found = list(soundness.bad_pages(database, thoroughly=True))
            found = found or list(soundness.bad_records(database))
            found = found or [flaw.text for flaw in relations.flaws(database)]
            ((self.counts["submission"],),) = database.execute("SELECT count(*) FROM submissions")
        except database.errors as error:
            found = [str(error)]
        return (f"{database.name}: {text}" for text in found)

    def _files(self, database: Database) -> Iterator[str]:
        owners = {}
        for (cluster,) in list(database.execute("SELECT cluster FROM states WHERE live = 1")):
            ((blob,),) = database.execute(
                "SELECT record FROM submissions WHERE cluster = ?", (cluster,)
            )
            record = rows.submission(blob)
            owners[cluster], parts = record.owner, record.submission.parts
            inputs = [e for part in parts for own in part.own_inputs for e in own]
            inputs += [e for part in parts if part.job.transfer for e in part.job.transfer.frozen]
            hold = self._hold(record.owner, JOBS, cluster)
            yield from self._blobs(hold, inputs, f"an input of {cluster}")
        for (blob,) in database.execute("SELECT record FROM jobs WHERE live = 1"):
            if (job := rows.job(blob)).checkpoint and job.state is not State.CANCELLED:
                serial, entry = job.checkpoint
                hold = self._hold(owners[job.cluster], PARCELS, job.cluster, job.proc, serial)
                yield from self._blobs(hold, [entry], f"the checkpoint of {job.cluster}.{job.proc}")
        for (blob,) in database.execute("SELECT record FROM deliveries WHERE pending = 1"):
            one = rows.delivery(blob)
            for rank, parcel in ((0, one.parcel), *one.others):
                hold = self._hold(one.owner, PARCELS, one.cluster, one.proc, one.serial + rank)
                what = f"an output of {one.cluster}.{one.proc}"
                yield from self._blobs(hold, filter(None, [parcel]), what)
        yield from self._kept_output(database)

    def _hold(self, owner: str, kind: str, *numbers: int) -> str:
        shelf = Shelf(self._directory.file(layout.SPOOL), owner)
        return shelf.path(kind, ".".join(map(str, numbers)))

    def _blobs(self, hold: str, wanted: Iterable[Entry], what: str) -> Iterator[str]:
        for entry in {entry.digest: entry for entry in wanted if entry.digest}.values():
            path = os.path.join(hold, entry.digest or "")
            if (digest := self._digest(path)) != entry.digest:
                fate = "missing" if digest is None else "damaged"
                yield f"{path} is {fate}: {what}" + f", {entry.path}" * bool(entry.path)
            elif entry.kind == "tree":
                yield from self._blobs(hold, decode_manifest(read_if_present(path) or b""), what)

    def _digest(self, path: str) -> str | None:
        try:
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if (inode := (status.st_dev, status.st_ino)) not in self._digests:
                    self._digests[inode] = str(digests_of(file.fileno(), ["sha256"])["sha256"])
                    self.counts["file"] += 1
                return self._digests[inode]
        except FileNotFoundError:
            return None
        except OSError:
            return ""

    def _kept_output(self, database: Database) -> Iterator[str]:
        for page in read_rows(database, "results"):
            for serial, cluster, proc, _, blob in page:
                for stream, size in enumerate(rows.result(blob).kept):
                    if isinstance(size, bytes):
                        continue
                    self.counts["file"] += 1
                    path = self._directory.file(
                        f"{layout.OUTPUT}/{output_file_name(serial, stream)}"
                    )
                    found = os.path.getsize(path) if os.path.exists(path) else None
                    if found != size and _keeps_output(database, cluster):
                        fate = "is missing" if found is None else f"has {found:,} of {size:,} bytes"
                        yield f"{path} {fate}: the kept output of {cluster}.{proc}"


def _keeps_output(database: Database, cluster: int) -> bool:
    """Not that which is being dropped, nor a guest's, which goes once its upstream has it."""
    found = list(database.execute("SELECT record FROM submissions WHERE cluster = ?", (cluster,)))
    return is_whole(database, cluster) and not any(rows.submission(one).origin for (one,) in found)
