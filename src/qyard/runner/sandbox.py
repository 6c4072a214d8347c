"""A job's own directory, filled with copies of its inputs."""

import contextlib
import hashlib
import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from qyard.model.errors import InputError
from qyard.model.manifests import decode_manifest
from qyard.model.text import native
from qyard.model.transfer import Entry, Stream
from qyard.runner.spawn import InputFailedError
from qyard.runner.supply import MAX_BLOBS_AT_ONCE, Supply
from qyard.spool import blobs
from qyard.spool.packs import MAX_PACK_BYTES

Stamp = tuple[int, int, int]


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Sandbox:
    def __init__(self, scratch: bytes, workdir: str, *, checks_inputs: bool = False) -> None:
        """On a shared node qd is not trusted to hand over what the manager signed."""
        self._checks_inputs = checks_inputs
        self.top, self.private = scratch + b"/sandbox", scratch + b"/tmp"
        self._real_top = os.path.realpath(self.top)
        self.cwd = self.path(workdir)
        self.by_role: dict[str, bytes] = {}
        self.inputs: dict[bytes, Stamp] = {}  # As they were when the job started.
        self.workdir = workdir

    def path(self, inner: str) -> bytes:
        return os.path.join(self.top, native(inner)).rstrip(b"/")

    def resolve(self, path: bytes) -> bytes | None:
        """Where the path really leads, unless that is outside."""
        is_below = ((real := os.path.realpath(path)) + b"/").startswith(self._real_top + b"/")
        # A job can also replace the sandbox itself with a link.
        return real if is_below and not os.path.islink(self.top) else None

    def fill(self, entries: Iterable[Entry], supply: Supply, streams: Mapping[Stream, str]) -> None:
        """A checkpoint's files replace inputs, and its streams go to the paths in `streams`."""
        self._supply, self._streams = supply, streams
        inputs, saved = [], []
        for entry in entries:
            if entry.role == "checkpoint":
                saved += self._unfolded(entry)
            else:
                inputs += self._unfolded(entry)
        with _naming(Entry("its sandbox")):
            for directory in (self.cwd, self.private):
                os.makedirs(directory, 0o700, exist_ok=True)
        self._place(inputs)
        for entry in inputs:
            if entry.kind != "link":
                self.inputs[self.path(entry.path)] = stamp(os.stat(self.path(entry.path)))
        self._place(saved)
        # Links come last, so that nothing is written through one.
        for entry in inputs:
            with _naming(entry):
                if entry.kind == "link" and not os.path.lexists(path := self.path(entry.path)):
                    self._make_parent(path)
                    os.symlink(native(entry.target), path)
                    self.inputs[path] = stamp(os.lstat(path))
        for entry in reversed(inputs):
            if entry.kind == "dir":
                os.chmod(self.path(entry.path), entry.mode | stat.S_IRWXU)

    def _unfolded(self, entry: Entry) -> list[Entry]:
        if entry.kind != "tree" or not entry.digest:
            return [entry]
        with _naming(entry):
            opened = self._supply.open({entry.digest: entry.size})
            with open(opened[entry.digest], "rb") as file:
                manifest = file.read()
            self._check(entry, lambda: hashlib.sha256(manifest).hexdigest())
            inner = decode_manifest(manifest)
        is_named = entry.path and not entry.role
        return [Entry(entry.path, "dir", mode=entry.mode)] * bool(is_named) + [
            replace(one, path=posixpath.join(entry.path, one.path)) for one in inner
        ]

    def _place(self, entries: list[Entry]) -> None:
        for entry in entries:
            with _naming(entry):
                if entry.kind == "dir":
                    os.makedirs(self.path(entry.path), exist_ok=True)
                elif entry.kind == "url":
                    with self._created(entry) as target:
                        self._supply.download(entry.target, target)
        for batch in _batches(entry for entry in entries if entry.kind == "file"):
            try:
                opened = self._supply.open({entry.digest or "": entry.size for entry in batch})
            except InputFailedError as error:
                with _naming(next((one for one in batch if one.digest == error.digest), batch[0])):
                    raise
            try:
                for entry in batch:
                    with _naming(entry), self._created(entry) as target:
                        blobs.copy(opened[entry.digest or ""], target)
                        self._check(entry, lambda: blobs.digests_of(target, ["sha256"])["sha256"])
            finally:
                for descriptor in opened.values():
                    os.close(descriptor)

    def _check(self, entry: Entry, digest: Callable[[], str]) -> None:
        is_dropped = entry.role in ("stdout", "stderr") and entry.role not in self._streams
        if self._checks_inputs and not is_dropped and digest() != entry.digest:
            raise InputFailedError("the node's copy is not what was submitted")

    @contextlib.contextmanager
    def _created(self, entry: Entry) -> Iterator[int]:
        if entry.role == "stdout" or entry.role == "stderr":
            path = os.fsencode(self._streams.get(entry.role, os.devnull))
        else:
            self._make_parent(path := self.path(entry.path))
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            self.by_role[entry.role] = path
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        try:
            yield descriptor
            if entry.role not in ("stdout", "stderr"):
                is_program = path == self.by_role.get("program")
                os.fchmod(descriptor, entry.mode | stat.S_IRUSR | stat.S_IXUSR * is_program)
                if entry.mtime:
                    os.utime(descriptor, (entry.mtime, entry.mtime))
        finally:
            os.close(descriptor)

    def _make_parent(self, path: bytes) -> None:
        parent = os.path.dirname(path)
        if parent != self.top and not self.resolve(parent):
            raise InputFailedError("it lies behind a link")
        os.makedirs(parent, exist_ok=True)


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Small files together, and a large one alone, so that a small cache is enough."""
    batch, size = list[Entry](), 0
    for entry in entries:
        if batch and (size + entry.size > MAX_PACK_BYTES or len(batch) == MAX_BLOBS_AT_ONCE):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += entry.size
    yield from [batch] * bool(batch)


@contextlib.contextmanager
def _naming(entry: Entry) -> Iterator[None]:
    name = (
        "its checkpoint"
        if entry.role == "checkpoint"
        else entry.target or entry.path or "a directory"
    )
    try:
        yield
    except OSError as error:
        raise InputFailedError(f"the node cannot make {name}: {error.strerror}") from None
    except (InputFailedError, InputError) as error:
        raise InputFailedError(f"cannot get {name}: {error}") from None
