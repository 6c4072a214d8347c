"""The groups that hold one node's jobs: their name, and where earlier ones may be."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable

from qyard.cgroups.kernel.controls import read, subgroups
from qyard.cgroups.kernel.hierarchies import Hierarchy, find_hierarchies
from qyard.cgroups.kernel.removal import clear, remove
from qyard.host.files import remove_if_present

_FILE, _INFIX = "cgroups", ".qyard-"


def kill_orphans(state_dir: str) -> None:
    """Before anything waits for an earlier qe's jobs to die, which on v1 frozen ones never do."""
    if recorded := read(os.path.join(state_dir, _FILE)):
        for parent in _genuine(recorded.split("\n"), find_hierarchies()):
            clear(subgroups(parent))


def _genuine(paths: Iterable[str], hierarchies: Collection[Hierarchy]) -> set[str]:
    mounts = tuple(f"{each.mount}/" for each in hierarchies)
    named = (path for path in paths if _INFIX in os.path.basename(path))
    return {path for path in named if path.startswith(mounts) and os.path.realpath(path) == path}


class Parents:
    """They are written down, since the next qe may be started in another group."""

    def __init__(self, mark: str, state_dir: str, hierarchies: Collection[Hierarchy]) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", mark):
            from hashlib import sha256  # Slow to import.

            mark = sha256(os.fsencode(mark)).hexdigest()[:16]
        self._suffix, self._file = _INFIX + mark, os.path.join(state_dir, _FILE)
        found = [path for each in hierarchies for path in subgroups(each.home)]
        found += read(self._file).split("\n")
        self.paths = _genuine((path for path in found if path.endswith(self._suffix)), hierarchies)

    def name(self, prefix: str) -> str | None:
        """None if the prefix cannot be a directory's name."""
        if not re.fullmatch(r"[^/.][^/]*", prefix) or not prefix.isprintable():
            return None
        return prefix + self._suffix if len((prefix + self._suffix).encode()) < 256 else None

    def add(self, paths: Iterable[str]) -> None:
        self._become(self.paths.union(paths))

    def remove_empty(self, but: Collection[str] = ()) -> None:
        self._become({path for path in self.paths if path in but or not remove(path)})

    def _become(self, paths: set[str]) -> None:
        if paths == self.paths:
            return
        self.paths = paths
        with contextlib.suppress(OSError):  # A full disk must not stop jobs from being fenced.
            if not paths:
                remove_if_present(self._file)
                return
            with open(f"{self._file}.new", "wb") as file:  # No sync: groups end with the boot.
                file.write(os.fsencode("\n".join(sorted(paths))))
            os.replace(f"{self._file}.new", self._file)
