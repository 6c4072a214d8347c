"""Where each of a job's outputs is to be written, so that none takes the place of another."""

import hashlib
import os

from msgspec import Struct, field

from qyard.manager.files.spool import Spool
from qyard.model.errors import QyardError, RefusedError
from qyard.model.outputs import Outputs
from qyard.model.records import DeliveryRecord
from qyard.model.text import MEMBER, native, variables
from qyard.model.transfer import Entry
from qyard.scheduling.cluster import Cluster
from qyard.spool.shelf import NAMES

MAX_NAME_BYTES = 255


class File(Struct):
    place: int  # In the manifest.
    base: str  # An absolute path that the owner wrote.
    rest: str  # What the job chose below that.
    digest: str | None  # None for a directory.
    size: int
    mode: int
    role: str


class Parcel(Struct):
    cluster: int
    proc: int
    serial: int
    directory: str
    umask: int
    note: str
    problem: str = ""  # Why there are no files to be had.
    is_home: bool = False  # Whether the caller is where it was submitted.
    files: list[File] = field(default_factory=list)


def address(spool: Spool, cluster: Cluster, record: DeliveryRecord, *, whole: bool) -> Parcel:
    """It waits for the disk. Unless `whole`, it leaves out what an earlier try has delivered."""
    job, submission = (cluster.id, record.proc, record.serial), cluster.record.submission
    parcel = Parcel(*job, submission.directory, submission.umask, record.note)
    shelf, hold = spool.shelf(record.owner), spool.parcel_hold(record.owner, *job)
    try:
        entries = _entries(spool, record)
    except QyardError as error:
        parcel.problem = f"cannot read the list of its outputs: {error.cause}"
        if record.delivered_at and not os.path.exists(hold):
            parcel.problem = "its outputs were delivered, and the pool no longer keeps them"
        return parcel
    claims = shelf.path(NAMES, str(cluster.id)) if cluster.size > 1 else None
    parcel.files, renamed = _files(cluster, record.proc, entries, claims)
    if record.remaining and not whole:
        remaining = set(record.remaining)
        parcel.files = [file for file in parcel.files if file.place in remaining]
    if renamed and not record.delivered_at:
        more = f", and {len(renamed) - 1:,} more were renamed alike" * bool(renamed[1:])
        parcel.note = "; ".join(filter(None, (record.note, renamed[0] + more)))
    return parcel


def _entries(spool: Spool, record: DeliveryRecord) -> list[tuple[int, Entry]]:
    """With the rank of the member that left each. All blobs are then in the first's hold."""
    shelf, job = spool.shelf(record.owner), (record.owner, record.cluster, record.proc)
    first, entries = spool.parcel_hold(*job, record.serial), list[tuple[int, Entry]]()
    for rank, parcel in ((0, record.parcel), *record.others):
        if parcel and parcel.digest:
            hold = spool.parcel_hold(*job, record.serial + rank)
            entries += ((rank, e) for e in spool.manifest(shelf, hold, parcel.digest, parcel.size))
            if rank:
                try:
                    spool.gather(shelf, first, {parcel.digest: spool.want(parcel)}, [hold])
                except OSError as error:
                    raise RefusedError(f"the pool's spool has failed: {error.strerror}") from None
    return entries


def _files(
    cluster: Cluster, proc: int, entries: list[tuple[int, Entry]], claims: str | None
) -> tuple[list[File], list[str]]:
    part, index = cluster.locate(proc)
    values, ranks = variables(cluster.id, proc, *part.row(index)), {rank for rank, _ in entries}
    outputs = {rank: Outputs(part.job, values | {MEMBER: str(rank)}) for rank in ranks}
    files, taken, renamed = [], dict[str, str | None](), []
    for place, (rank, entry) in enumerate(entries):
        for base, rest in outputs[rank].destinations(entry) if entry.kind != "link" else ():
            path, suffix = os.path.normpath(os.path.join(base, rest)), ""
            if base == os.devnull or (rank and taken.get(path, "") == entry.digest):
                continue
            if entry.digest and (path in taken or _is_anothers(claims, proc, path, entry.digest)):
                if not entry.size:
                    continue
                suffix = f".{cluster.id}.{proc}" + f".{place}" * (path in taken)
                other = _suffixed(path, suffix)
                renamed.append(f"{path} was taken by another output, so this one is {other}")
            taken.setdefault(path, entry.digest)
            where = (base, _suffixed(rest, suffix)) if rest else (_suffixed(base, suffix), "")
            files.append(File(place, *where, entry.digest, entry.size, entry.mode, entry.role))
    return files, renamed


def _suffixed(path: str, suffix: str) -> str:
    while suffix and len(native(os.path.basename(path) + suffix)) > MAX_NAME_BYTES:
        path = path[:-1]
    return path + suffix


def _is_anothers(claims: str | None, proc: int, path: str, digest: str) -> bool:
    """The first of a submission's jobs to want a path gets it."""
    if claims is None:
        return False
    claim = os.path.join(claims, hashlib.sha256(path.encode()).hexdigest()[:32])
    try:
        os.makedirs(claims, 0o700, exist_ok=True)
        os.symlink(f"{proc} {digest[:32]}", claim)
    except FileExistsError:
        first, its_digest = os.readlink(claim).split()
        return int(first) != proc and not digest.startswith(its_digest)
    except OSError:  # Delivering is what frees a full disk.
        pass
    return False
