"""Which cgroup hierarchies are mounted, and where this process is in each."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from qyard.cgroups.kernel.controls import read

DAEMONS_LEAF = "qyard-daemons"  # On v2, where the processes of our home go. Nodes share it.


class Hierarchy(NamedTuple):
    version: int
    controllers: frozenset[str]  # Those bound to it, on v1.
    mount: str
    home: str  # The directory of the group that qe was started in.

    def lineage(self) -> Iterator[str]:
        """Our home and the groups above it."""
        path = self.home
        while len(path) > len(self.mount):
            yield path
            path = os.path.dirname(path)
        yield self.mount


def find_hierarchies() -> list[Hierarchy]:
    listed = parse_hierarchies(read("/proc/self/mountinfo"), read("/proc/self/cgroup"))
    # A mount that another covers is still listed.
    return [each for each in listed if os.path.exists(f"{each.home}/cgroup.procs")]


def parse_hierarchies(mountinfo: str, memberships: str) -> list[Hierarchy]:
    """One for each mount that shows our group: v1 first, and then the shortest path first."""
    rows = (line.split(":", 2) for line in memberships.split("\n") if line)
    paths = {frozenset(filter(None, names.split(","))): path for _, names, path in rows}
    found = []
    for line in mountinfo.split("\n"):
        before, _, after = line.partition(" - ")
        if not after.startswith(("cgroup ", "cgroup2 ")):
            continue
        root, mount = map(_unescape, before.split(" ")[3:5])
        version = 2 if after.startswith("cgroup2") else 1
        options = set(after.rpartition(" ")[2].split(","))
        for names, path in paths.items():
            is_this = not names if version == 2 else names and names <= options
            if not is_this or not f"{path}/".startswith(f"{root.rstrip('/')}/"):
                continue
            steps = [step for step in path[len(root) :].split("/") if step]
            if ".." in steps or (version == 1 and all("=" in name for name in names)):
                continue
            if version == 2 and steps[-1:] == [DAEMONS_LEAF]:
                steps.pop()
            found.append(Hierarchy(version, names, mount, os.path.join(mount, *steps)))
    return sorted(found, key=lambda each: (each.version, len(each.mount), each.mount))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
