"""From the names of a submission's inputs to entries that say what they hold at this moment."""

import hashlib
import json
import os
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from qyard.client.connection import Json
from qyard.client.files import trees
from qyard.client.files.snapshot import work_tree
from qyard.client.parts import count_jobs, each_job
from qyard.client.places import PathError
from qyard.model import paths
from qyard.model.errors import InputError
from qyard.model.images import may_travel
from qyard.model.limits import MAX_JOBS_WITH_OWN_INPUTS, MAX_TREE_ENTRIES
from qyard.model.text import Text, fill, outline, portable, source_of
from qyard.spool.checksums import Checksums
from qyard.spool.packs import Source

_Wish = tuple[str, Text]  # A role, and a path as it was written.
# By name in the sandbox: whether it is a directory, and its source.
_Contents = dict[str, tuple[bool, str]]


class Freezer:
    def __init__(
        self, checksums: Checksums, calculate: Collection[str], *, hash_programs: bool
    ) -> None:
        self.sources: dict[str, Source] = {}
        self._checksums, self._calculate, self._hash_programs = checksums, calculate, hash_programs
        self._frozen: dict[tuple[str, str, str], tuple[Json, _Contents]] = {}
        self._own_count = 0

    def freeze(self, part: Json, first_proc: int) -> Json:
        """A copy of the part with its entries."""
        job = part["job"]
        transfer, taken, frozen = dict(job["transfer"]), _Contents(), []
        if transfer.get("snapshot"):
            if not isinstance(job["cwd"], str):
                raise InputError("--snapshot needs one working directory for all jobs")
            top, transfer["workdir"], names = work_tree(job["cwd"])
            entry, contents = self._tree("", top, names)
            frozen.append(entry)
            taken |= contents
        wishes, cwd = _wishes(job, transfer), job["cwd"]
        own = [wish for wish in wishes if _varies(wish[1], cwd)]
        shared = [wish for wish in wishes if not _varies(wish[1], cwd)]
        frozen += self._entries(shared, outline(cwd), {}, transfer, taken, {})
        jobs = self._each_job(part, first_proc, [cwd, *(text for _, text in own)]) if own else ()
        own_inputs = [self._entries(own, fill(cwd, one), one, transfer, {}, taken) for one in jobs]
        transfer["frozen"] = frozen
        return {**part, "job": {**job, "transfer": transfer}, "own_inputs": own_inputs}

    def _each_job(self, part: Json, proc: int, texts: Sequence[Text]) -> Iterator[dict[str, str]]:
        if any("cluster" in map(source_of, t[1::2]) for t in texts if isinstance(t, tuple)):
            fix = "inputs are read at submit, before the number is known"
            raise InputError("the path of an input cannot depend on $(Cluster)", fix=fix)
        self._own_count += count_jobs(part)
        if self._own_count > MAX_JOBS_WITH_OWN_INPUTS:
            cause = (
                f"more jobs have inputs of their own than the limit of {MAX_JOBS_WITH_OWN_INPUTS:,}"
            )
            raise InputError(cause, fix="submit them in several pieces")
        return each_job(part, proc)

    def _entries(
        self,
        wishes: Sequence[_Wish],
        cwd: str,
        values: Mapping[str, str],
        transfer: Json,
        taken: _Contents,
        shared: _Contents,
    ) -> list[Json]:
        entries = []
        for role, text in wishes:
            written = fill(text, values)
            if not written or (role and not _travels(role, written, transfer)):
                continue
            source = written if paths.is_url(written) else os.path.join(cwd, written)
            if role == "image" and os.path.isdir(source):
                continue  # Too many files to carry.
            if role == "program" and transfer.get("by_command") and _is_in_venv(source):
                continue
            name = paths.plain(
                os.path.join(transfer.get("workdir", ""), _name(role, written, source, transfer))
            )
            if (role, name, source) not in self._frozen:
                self._frozen[role, name, source] = self._entry(role, name, source)
            entry, contents = self._frozen[role, name, source]
            for inner, found in contents.items():
                _check_free(inner, found, taken.get(inner) or shared.get(inner))
                taken[inner] = found
            entries.append(entry)
        return entries

    def _entry(self, role: str, name: str, source: str) -> tuple[Json, _Contents]:
        contents: _Contents = dict.fromkeys(trees.parents(name), (True, source))
        if paths.is_url(source):
            return {"path": name, "kind": "url", "target": source}, contents | {
                name: (False, source)
            }
        try:
            if os.path.isdir(source) and not role:
                entry, inner = self._tree(name, source, None)
                return entry, contents | inner
            entry = self._program(source) if role == "program" else self._file(source)
        except OSError as error:
            what = f"the {role}" if role in ("program", "image") else "the input"
            cause = f"cannot read {what} {error.filename or source}: {error.strerror}"
            kind = {"": "inputs", "program": "executable"}.get(role, role)
            raise PathError(kind, cause, "it is copied at submit, so it must be readable") from None
        except ValueError:
            raise InputError("the path of an input holds a NUL byte") from None
        return {**entry, "path": name, "role": role}, contents | {name: (False, source)}

    def _file(self, source: str) -> Json:
        return self._read(source, ("sha256",))[0]

    def _program(self, source: str) -> Json:
        algorithms = {"md5", "sha256"} & {*self._calculate, *["sha256"] * self._hash_programs}
        entry, digests = self._read(source, algorithms)
        known = {"size": entry["size"], "timestamp": entry["mtime"], **digests}
        return {**entry, "checksums": {name: known[name] for name in self._calculate}}

    def _read(self, source: str, algorithms: Collection[str]) -> tuple[Json, dict[str, str]]:
        if not stat.S_ISREG(os.stat(source).st_mode):
            raise InputError(f"{source} is not a regular file, so it cannot travel with a job")
        status, digests = self._checksums.of(source, algorithms)
        entry: Json = {"size": status.st_size, "mode": status.st_mode & 0o777}
        entry["mtime"] = min(max(0, int(status.st_mtime)), 1 << 40)
        if "sha256" in algorithms:
            entry["digest"] = digests["sha256"]
            self.sources[entry["digest"]] = source
        return entry, digests

    def _tree(self, name: str, top: str, names: Sequence[str] | None) -> tuple[Json, _Contents]:
        """Of the files named, whose links stay links; or else of all that is in the directory."""
        entries: list[Json] = []
        contents: _Contents = {name: (True, top)}
        for inner, kind in trees.walk(top) if names is None else trees.listed(top, names):
            if len(entries) == MAX_TREE_ENTRIES:
                cause = f"{top} has more entries than the limit of {MAX_TREE_ENTRIES:,}"
                raise InputError(cause, fix="pack it with tar")
            source = os.path.join(top, inner)
            if kind == "dir":
                entry = {"kind": kind, "mode": os.stat(source).st_mode & 0o777}
            else:
                entry = (
                    {"kind": kind, "target": os.readlink(source)}
                    if kind == "link"
                    else self._file(source)
                )
            entries.append({"path": inner, **entry})
            contents[os.path.join(name, inner)] = (kind == "dir", source)
        manifest = portable(json.dumps(entries, ensure_ascii=False, separators=(",", ":"))).encode()
        self.sources[digest := hashlib.sha256(manifest).hexdigest()] = manifest
        about = {
            "mode": os.stat(top).st_mode & 0o777,
            "total": sum(e.get("size", 0) for e in entries),
        }
        return {
            "path": name,
            "kind": "tree",
            "digest": digest,
            "size": len(manifest),
            **about,
        }, contents


def _wishes(job: Json, transfer: Json) -> list[_Wish]:
    is_whole = transfer.get("sandbox") != "never"
    wishes: list[_Wish] = [("", text) for text in transfer.get("inputs", ()) if is_whole]
    wishes += [("stdin", job.get("stdin", os.devnull))] * is_whole
    program, image = job["argv"][0], job.get("image", "")
    if image and is_whole and transfer.get("image", True) and may_travel(outline(image)):
        wishes.append(("image", image))
    if image and transfer.get("by_command") and os.path.isabs(outline(program)):
        return wishes  # It is in the image.
    is_carried = not isinstance(program, str) or _travels("program", program, transfer)
    return wishes + [("program", program)] * (transfer.get("program", True) and is_carried)


def _varies(path: Text, cwd: Text) -> bool:
    return not isinstance(path, str) or not (isinstance(cwd, str) or os.path.isabs(path))


def _travels(role: str, written: str, transfer: Json) -> bool:
    if role == "stdin":
        return written != os.devnull
    if role == "image":
        return may_travel(written)
    if not transfer.get("by_command"):
        return True
    # Installed software is of no use without what is installed around it.
    is_installed = os.path.isabs(written) and os.path.basename(os.path.dirname(written)) in (
        "bin",
        "sbin",
    )
    return "/" in written and not is_installed


def _is_in_venv(program: str) -> bool:
    """A copy of its Python would run, but without the environment's packages."""
    prefix, directory = os.path.split(os.path.dirname(program))
    return directory == "bin" and os.path.exists(os.path.join(prefix, "pyvenv.cfg"))


def _name(role: str, written: str, source: str, transfer: Json) -> str:
    if paths.is_url(written):
        try:
            name = os.path.basename(unquote(urlsplit(written).path))
        except ValueError as error:
            raise InputError(f"{written} is not a valid URL: {error}") from None
        if not paths.is_inside(name):
            raise InputError(f"{written} does not end in the name of a file")
        return name
    keep_paths, is_by_command = bool(transfer.get("keep_paths")), transfer.get("by_command")
    within = paths.plain(os.path.join(transfer.get("workdir", ""), written))
    if is_by_command and (not within or paths.is_inside(within)):
        return written
    if is_by_command or role:
        return os.path.basename(os.path.abspath(source))
    name = paths.name_after_transfer(written, keep_paths=keep_paths)
    return os.path.basename(os.path.abspath(source)) if name == ".." else name


def _check_free(name: str, new: tuple[bool, str], old: tuple[bool, str] | None) -> None:
    if old is None or old == new or (old[0] and new[0]):
        return
    if os.path.realpath(old[1]) != os.path.realpath(new[1]):
        fix = "rename one, or keep their paths, as preserve_relative_paths = true and --input do"
        raise InputError(f"{old[1]} and {new[1]} would both be {name} in the sandbox", fix=fix)
