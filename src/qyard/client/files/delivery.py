"""Writing a job's outputs where they belong, with the rights of whoever runs this.

Each file appears whole or not at all. The part of a path that the job chose is walked without
following any link, so no output can land outside the place that its owner named.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import stat
from collections.abc import Iterator

from qyard.client.connection import Connection, Json
from qyard.model import paths
from qyard.model.errors import DamagedError, RefusedError
from qyard.spool.blobs import Receiver
from qyard.spool.packs import MAX_PIECES, MIN_PACK_BYTES, Piece, pull

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY


class Delivery:
    def __init__(self, connection: Connection, parcel: Json, target: str | None = None) -> None:
        """With a `target`, that directory stands in for the one in which the job was submitted."""
        self._connection, self._parcel, self._target = connection, parcel, target
        self._job = {name: parcel[name] for name in ("cluster", "proc", "serial")}
        self._small: dict[str, bytes] = {}
        self._written_in: dict[tuple[int, int], tuple[str, str]] = {}
        self.problem: str = parcel["problem"]
        self.remaining: list[int] = []
        self.could_improve = False  # Whether anything that is left is sound in the pool.

    @property
    def receipt(self) -> Json:
        if self.problem:
            return {**self._job, "note": self.problem, "remaining": self.remaining}
        return {**self._job, "note": self._parcel["note"]}

    def run(self) -> None:
        """A file that cannot be written does not keep the others from their places."""
        files = self._parcel["files"]
        for start in range(0, len(files), MAX_PIECES):
            self._prefetch(files[start : start + MAX_PIECES])
            for file in files[start : start + MAX_PIECES]:
                base = self._moved(file["base"])
                try:
                    self._deliver(base, file["rest"], file)
                except (OSError, DamagedError, RefusedError) as error:
                    cause = error.strerror if isinstance(error, OSError) else error.cause
                    path = os.path.join(base, file["rest"]).rstrip("/")
                    self.problem = self.problem or f"cannot write {path}: {cause}"
                    self.remaining.append(file["place"])
                    self.could_improve |= not isinstance(error, DamagedError)
        for base, rest in self._written_in.values():
            with contextlib.suppress(OSError), _parent(base, rest) as (directory, _):
                os.fsync(directory)

    def _moved(self, base: str) -> str:
        if self._target is None:
            return base
        base = os.path.normpath(base)
        inner = paths.below(base, self._parcel["directory"].rstrip("/") or "/")
        if inner is None:  # Its place means nothing here, and other jobs may use the same name.
            inner = f"{self._job['cluster']}.{self._job['proc']}/{os.path.basename(base)}"
        return os.path.join(self._target, inner).rstrip("/") or "/"

    def _prefetch(self, files: list[Json]) -> None:
        sizes = {
            f["digest"]: f["size"]
            for f in files
            if f["digest"] and f["size"] <= MIN_PACK_BYTES // 4
        }
        self._small = dict.fromkeys(sizes, b"")
        try:
            for (digest, *_), data in pull(
                ((d, size, 0) for d, size in sizes.items()), self._fetch
            ):
                self._small[digest] += data
        except (DamagedError, RefusedError):
            self._small = {}  # One by one, it will show which is at fault.

    def _fetch(self, pieces: list[Piece]) -> bytes:
        return self._connection.fetch("download", {**self._job, "pieces": pieces}).body

    def _deliver(self, base: str, rest: str, file: Json) -> None:
        if rest and not paths.is_inside(rest):
            raise RefusedError("the path leads out of its directory")
        with _parent(base, rest) as (directory, name):
            status = os.fstat(directory)
            self._written_in[status.st_dev, status.st_ino] = base, rest
            if file["digest"]:
                self._write(directory, name, file)
                return
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=directory)
                inherited = os.lstat(name, dir_fd=directory).st_mode & stat.S_ISGID
                os.chmod(name, file["mode"] & 0o777 | stat.S_IRWXU | inherited, dir_fd=directory)

    def _write(self, directory: int, name: str, file: Json) -> None:
        with contextlib.suppress(FileNotFoundError):
            mode = os.lstat(name, dir_fd=directory).st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                kind = "a directory" if stat.S_ISDIR(mode) else "something that is not a file"
                raise FileExistsError(errno.EEXIST, f"{kind} is in its place")
        digest, size = file["digest"], file["size"]
        partial = f".qyard-{hashlib.sha256(os.fsencode(name + digest)).hexdigest()[:24]}.part"
        with _locked(directory, partial) as descriptor:
            try:
                receiver = Receiver(partial, digest, size, directory)
                if digest in self._small:
                    receiver.write(0, self._small[digest])
                for (_, _, offset, _), data in pull(
                    [(digest, size, receiver.offset)] * (not receiver.is_complete), self._fetch
                ):
                    receiver.write(offset, data)
                receiver.verify()
                # Whoever comes next to a partial file must be able to open it.
                os.fchmod(descriptor, file["mode"] & 0o777 | stat.S_IRUSR | stat.S_IWUSR)
                os.fsync(descriptor)
                os.rename(partial, name, src_dir_fd=directory, dst_dir_fd=directory)
                os.fchmod(descriptor, file["mode"] & 0o777)
            except (OSError, RefusedError, DamagedError):
                # After a mere break it stays, to go on from.
                with contextlib.suppress(OSError):
                    os.unlink(partial, dir_fd=directory)
                raise


@contextlib.contextmanager
def _parent(base: str, rest: str) -> Iterator[tuple[int, str]]:
    """The open directory that is to hold the path, and its last name."""
    top, *names = (base, *rest.split("/")) if rest else os.path.split(base)
    os.makedirs(top, exist_ok=True)
    directory = os.open(top, _DIRECTORY)
    try:
        for name in names[:-1]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=directory)
            if stat.S_ISLNK(os.lstat(name, dir_fd=directory).st_mode):
                raise OSError(
                    errno.ELOOP, f"{name} is a link, which only a path that you named may pass"
                )
            directory, above = (
                os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=directory),
                directory,
            )
            os.close(above)
        yield directory, names[-1]
    finally:
        os.close(directory)


@contextlib.contextmanager
def _locked(directory: int, name: str) -> Iterator[int]:
    """`qs fetch` and the courier may be at the same file."""
    while True:
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=directory)
        try:
            with contextlib.suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_still_named(descriptor, directory, name):
                yield descriptor
                return
        finally:
            os.close(descriptor)


def _is_still_named(descriptor: int, directory: int, name: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(name, dir_fd=directory))
    except FileNotFoundError:
        return False
