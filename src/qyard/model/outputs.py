"""One job's outputs, by its spec: their names, and their places on the submit host."""

import posixpath
from collections.abc import Iterator, Mapping
from itertools import takewhile

from qyard.model import paths
from qyard.model.errors import InputError
from qyard.model.spec import DISCARD, JobSpec
from qyard.model.text import fill
from qyard.model.transfer import Entry, Transfer
from qyard.model.urls import refuse_url

Destination = tuple[str, str]  # A path that the owner wrote, and the rest, which the job chose.


class Outputs:
    """An entry's path begins at the top of the sandbox, and a name where the job starts."""

    def __init__(self, job: JobSpec, values: Mapping[str, str]) -> None:
        self._transfer = transfer = job.transfer or Transfer()
        self._cwd, self._values = fill(job.cwd, values), values
        streams = (("stdout", job.stdout), ("stderr", job.stderr))
        self._streams = {role: fill(text, values) for role, text in streams if text}
        names = [fill(text, values) for text in transfer.outputs or ()]
        if transfer.outputs is None:
            names = ["", posixpath.relpath("/", f"/{transfer.workdir}") * transfer.by_command]
        self._named = {self._from_top(name): name for name in reversed(names)}
        self._patterns = [name for name in names if transfer.by_command and paths.is_pattern(name)]
        remaps = [(fill(old, values), fill(new, values)) for old, new in transfer.remaps]
        self._remaps = {paths.plain(old): (old, new) for old, new in reversed(remaps)}

    def destinations(self, entry: Entry) -> list[Destination]:
        """One for each name that asks for it, with the owner's part made absolute."""
        if entry.role:
            if not (named := self._streams.get(entry.role)):
                return []
            if "/" not in named and named in self._remaps:  # To HTCondor it is in the sandbox.
                named = self._arrival(named, "")[0]
            return [(posixpath.join(self._cwd, named), "")]
        found: dict[str, Destination] = {}
        for name, inner in self._askers(entry.path):
            owners, rest = self._arrival(name, inner)
            base = posixpath.join(self._cwd, owners).rstrip("/") or "/"
            if owners or rest:
                found.setdefault(paths.plain(posixpath.join(base, rest)), (base, rest))
            if self._transfer.by_command:
                break  # All of its names lead to one place.
        return list(found.values())

    def check(self) -> None:
        checkpointed = [fill(text, self._values) for text in self._transfer.checkpoint_files or ()]
        for name in (*self._named.values(), *checkpointed):
            if (path := self._from_top(name)) and not paths.is_inside(path):
                fix = "name it relative to the directory in which the job starts"
                raise InputError(f"the output {name} is not inside the sandbox", fix=fix)
        streams = [*self._streams.values()] * self._transfer.may_run_anywhere
        for place in (*streams, *(new for _, new in self._remaps.values())):
            refuse_url(place, "an output")
            is_device = posixpath.dirname(paths.plain(place)) == "/dev" and place != DISCARD
            if is_device or (place.endswith("/") and place in streams):
                raise InputError(f"an output cannot be delivered as {place}", fix="name a file")
        taken: dict[str, str] = {}
        for path in reversed(self._named):
            for base, rest in self.destinations(Entry(path))[:1]:
                whole = paths.plain(posixpath.join(base, rest))
                if whole != DISCARD and taken.setdefault(whole, path) != path:
                    fix = "set preserve_relative_paths = true, or remap one of them"
                    cause = f"the outputs {taken[whole]} and {path} would both arrive as {whole}"
                    raise InputError(cause, fix=fix)

    def _from_top(self, name: str) -> str:
        return paths.plain(posixpath.join(self._transfer.workdir, name))

    def _askers(self, path: str) -> Iterator[tuple[str, str]]:
        """The names that cover the path, the nearest first, each with what is left of it."""
        from fnmatch import fnmatchcase

        for outer, inner in paths.splits(path):
            if outer in self._named:
                yield self._named[outer], inner
        for pattern in self._patterns:
            words = paths.plain(pattern).split("/")
            fixed = list(takewhile(lambda word: not paths.is_pattern(word), words))
            inner = paths.below(path, self._from_top(name := "/".join(fixed))) or ""
            wild, made = words[len(fixed) :], inner.split("/")
            if inner and len(made) >= len(wild) and all(map(fnmatchcase, made, wild)):
                yield name, inner

    def _arrival(self, name: str, rest: str) -> Destination:
        if self._transfer.by_command:
            return paths.plain(name), rest
        owners = paths.name_after_transfer(name, keep_paths=self._transfer.keep_paths)
        for known in (owners, name):
            for outer, inner in paths.splits(paths.plain(posixpath.join(known, rest))):
                if outer and outer in self._remaps:
                    old, new = self._remaps[outer]
                    is_into = new.endswith("/") and not inner and not old.endswith("/")
                    return new + posixpath.basename(outer) * is_into, inner
        return owners, rest
