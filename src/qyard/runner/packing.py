"""Taking a job's outputs out of its sandbox, as the blobs of a parcel. Its processes are gone."""

import contextlib
import errno
import glob
import hashlib
import os
import stat
from collections.abc import Iterable

from qyard.model import paths
from qyard.model.limits import MAX_TREE_ENTRIES
from qyard.model.manifests import encode_manifest
from qyard.model.text import native, portable
from qyard.model.transfer import Entry, Stream
from qyard.runner.sandbox import Sandbox, stamp
from qyard.spool import blobs

MAX_NAMED = 3  # In a message.


class Packer:
    def __init__(
        self, sandbox: Sandbox, folder: bytes, *, by_command: bool, spares_inputs: bool
    ) -> None:
        self._spares_inputs = spares_inputs
        self.problems: list[str] = []  # Outputs that were asked for, and cannot be had.
        self.missing: list[str] = []
        self.skipped: list[str] = []
        self.spared: list[str] = []  # Changed inputs, which would replace their originals.
        self._sandbox, self._folder, self._by_command = sandbox, folder, by_command
        self._dirs: dict[str, Entry] = {}
        self._files: dict[str, bytes] = {}  # To where each really is.
        self._packed: list[Entry] = []

    def choose(self, names: Iterable[str] | None) -> None:
        """Those named, or else whatever is new. In a parcel, paths begin at the sandbox's top."""
        if names is None:
            self._visit_all("" if self._by_command else self._sandbox.workdir, only_new=True)
        for match in dict.fromkeys(one for name in names or () for one in self._matches(name)):
            if not (name := paths.plain(os.path.join(self._sandbox.workdir, match))):
                self._visit_all("", only_new=False)
            elif not paths.is_inside(name):
                self.problems.append(f"{name} is not inside the sandbox")
            else:
                self._visit_named(name)

    def pack(self) -> None:
        """A file is moved where it can be, which needs no room."""
        done: dict[bytes, tuple[str, os.stat_result]] = {}
        for name, path in self._files.items():
            try:
                digest, status = done.get(path) or done.setdefault(path, self._take(path))
                self._packed.append(_entry(name, digest, status))
            except OSError as error:
                self.problems.append(f"{name} cannot be taken: {error.strerror}")

    def add_stream(self, role: Stream, path: str, mode: int, *, leave: bool) -> None:
        try:
            digest, status = self._take(os.fsencode(path), leave=leave)
        except OSError as error:
            self.problems.append(f"its {role} cannot be taken: {error.strerror}")
            return
        self._packed.append(Entry(role, "file", digest, status.st_size, mode, role=role))

    def seal(self, *, is_checkpoint: bool) -> Entry | None:
        if not (self._dirs or self._packed or self.skipped or self.spared or is_checkpoint):
            return None
        manifest = encode_manifest([*self._dirs.values(), *self._packed])
        digest = hashlib.sha256(manifest).hexdigest()
        with open(os.path.join(self._folder, digest.encode()), "wb") as file:
            file.write(manifest)
        total = sum(entry.size for entry in self._packed)
        return Entry(
            "",
            "tree",
            digest,
            len(manifest),
            total=total,
            role="checkpoint" if is_checkpoint else "",
        )

    def _matches(self, name: str) -> list[str]:
        is_there = os.path.lexists(os.path.join(self._sandbox.cwd, native(name)))
        if is_there or not (self._by_command and paths.is_pattern(name)):
            return [name]
        found = glob.glob(native(paths.plain(name)), root_dir=self._sandbox.cwd)
        return sorted(portable(os.fsdecode(path)) for path in found) or [name]

    def _visit_named(self, name: str) -> None:
        if not os.path.lexists(path := self._sandbox.path(name)):
            self.missing.append(name)
        elif not (real := self._sandbox.resolve(path)):
            self.problems.append(f"{name} leads out of the sandbox")
        elif os.path.isdir(real):
            self._dirs[name] = Entry(name, "dir", mode=stat.S_IMODE(os.stat(real).st_mode) & 0o777)
            self._visit_all(name, only_new=False)
        elif os.path.isfile(real):
            self._files[name] = real
        else:
            self.problems.append(f"{name} is neither a file nor a directory")

    def _visit_all(self, top: str, *, only_new: bool) -> None:
        todo = [top]
        while todo:
            for name, found in self._listing(todo.pop()):
                if len(self._files) + len(self._dirs) >= MAX_TREE_ENTRIES - 2:
                    self.problems.append(f"there are more than the limit of {MAX_TREE_ENTRIES:,}")
                    return
                before = self._sandbox.inputs.get(found.path)
                try:
                    status = found.stat(follow_symlinks=False)
                except OSError as error:
                    self.problems.append(f"{name[:100]} cannot be read: {error.strerror}")
                    continue
                if not paths.is_inside(name):
                    self.problems.append(f"{name[:100]}... has too long a path")
                elif stat.S_ISDIR(status.st_mode):
                    if only_new and (not self._by_command or found.name == b"__pycache__"):
                        continue  # HTCondor looks at the top level only.
                    if not (only_new and before):
                        self._dirs[name] = Entry(name, "dir", mode=status.st_mode & 0o777)
                    todo.append(name)
                elif only_new and before and before == stamp(status):
                    continue
                elif only_new and before and self._is_spared(found.path):
                    self.spared += [name] * self._spares_inputs
                elif (real := self._sandbox.resolve(found.path)) and os.path.isfile(real):
                    self._files[name] = real
                else:
                    self.skipped.append(name)

    def _is_spared(self, path: bytes) -> bool:
        return self._spares_inputs or path == self._sandbox.by_role.get("program")

    def _listing(self, name: str) -> list[tuple[str, os.DirEntry[bytes]]]:
        directory = self._sandbox.path(name)
        try:
            if not self._sandbox.resolve(directory):
                raise OSError(errno.ELOOP, "it leads out of the sandbox")
            os.chmod(directory, os.stat(directory).st_mode | stat.S_IRWXU)
            with os.scandir(directory) as listing:
                found = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            self.problems.append(f"{name or 'its directory'} cannot be read: {error.strerror}")
            return []
        return [(os.path.join(name, portable(os.fsdecode(one.name))), one) for one in found]

    def _take(self, path: bytes, *, leave: bool = False) -> tuple[str, os.stat_result]:
        status = os.lstat(path)
        if not status.st_mode & stat.S_IRUSR:
            os.chmod(path, status.st_mode | stat.S_IRUSR)
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            digest = blobs.digests_of(file.fileno(), ["sha256"])["sha256"]
            target = os.path.join(self._folder, digest.encode())
            if not leave and status.st_nlink == 1:  # With another name, it could still be changed.
                with contextlib.suppress(OSError):
                    os.rename(path, target)
                    return digest, status
            if not os.path.exists(target):
                try:
                    with open(target, "wb") as copied:
                        blobs.copy(file.fileno(), copied.fileno())
                except OSError:
                    os.unlink(target)
                    raise
        if not leave:
            with contextlib.suppress(OSError):
                os.unlink(path)
        return digest, status


def listed(phrases: list[str]) -> str:
    more = f", and {len(phrases) - MAX_NAMED:,} more" * (len(phrases) > MAX_NAMED)
    return ", ".join(phrase[:300] for phrase in phrases[:MAX_NAMED]) + more


def _entry(name: str, digest: str, status: os.stat_result) -> Entry:
    return Entry(name, digest=digest, size=status.st_size, mode=status.st_mode & 0o777)
