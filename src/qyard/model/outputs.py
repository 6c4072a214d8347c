"""One job's outputs, by its spec: their names, and their places on the submit host."""

import posixpath
from collections.abc import Mapping

from qyard.model import paths
from qyard.model.errors import InputError
from qyard.model.spec import JobSpec
from qyard.model.text import fill
from qyard.model.transfer import Entry, Transfer


class Outputs:
    def __init__(self, job: JobSpec, values: Mapping[str, str]) -> None:
        self._transfer = transfer = job.transfer or Transfer()
        self._cwd = fill(job.cwd, values)
        self._streams = {"stdout": job.stdout, "stderr": job.stderr}
        self._values = values
        self.named = [fill(text, values) for text in transfer.outputs or ()]
        self.remaps = [(fill(old, values), fill(new, values)) for old, new in transfer.remaps]

    def destination(self, entry: Entry) -> tuple[str, str] | None:
        """An absolute path that the owner wrote, and the rest. None if it was not asked for."""
        if entry.role:
            named = self._streams.get(entry.role)
            return (posixpath.join(self._cwd, fill(named, self._values)), "") if named else None
        if self._transfer.outputs is not None and not self._is_named(entry.path):
            return None
        keep_paths = self._transfer.keep_paths
        owners, rest = paths.destination(entry.path, self.named, self.remaps, keep_paths=keep_paths)
        return (
            (posixpath.join(self._cwd, owners).rstrip("/") or "/", rest) if owners or rest else None
        )

    def check(self) -> None:
        checkpointed = [fill(text, self._values) for text in self._transfer.checkpoint_files or ()]
        for name in (*self.named, *checkpointed):
            if paths.plain(name) and not paths.is_inside(paths.plain(name)):
                fix = "name it relative to the directory in which the job starts"
                raise InputError(f"the output {name} is not inside the sandbox", fix=fix)
        for _, new in self.remaps:
            if paths.is_url(new):
                raise InputError(f"outputs cannot be sent to a URL such as {new}")
        taken: dict[str, str] = {}
        for name in dict.fromkeys(map(paths.plain, self.named)):
            if name and (place := self.destination(Entry(name))):
                whole = paths.plain(posixpath.join(*place))
                if whole != "/dev/null" and taken.setdefault(whole, name) != name:
                    fix = "set preserve_relative_paths = true, or remap one of them"
                    cause = f"the outputs {taken[whole]} and {name} would both arrive as {whole}"
                    raise InputError(cause, fix=fix)

    def _is_named(self, path: str) -> bool:
        from fnmatch import fnmatchcase

        for name in map(paths.plain, self.named):
            top = "/".join(path.split("/")[: name.count("/") + 1])
            is_match = self._transfer.by_command and fnmatchcase(top, name)
            if is_match or paths.below(path, name) is not None:
                return True
        return False
