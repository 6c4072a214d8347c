"""A node's groups in one hierarchy: a parent beneath qe's own group, and in it one for each job."""

import os
import re
from abc import ABC, abstractmethod
from typing import NamedTuple

from qyard.cgroups.kernel.controls import read_number
from qyard.cgroups.kernel.device_access import Access
from qyard.cgroups.kernel.hierarchies import Hierarchy
from qyard.cgroups.kernel.limits import Limits, Sizes
from qyard.cgroups.settings import Settings

DELEGATE = (
    "run qd as a systemd unit with Delegate=yes, or under `systemd-run --scope -p Delegate=yes`"
)
NO_SWAP_COUNT = "the kernel does not count swap; boot it with swapaccount=1"
NO_HUGE_PAGES = "the kernel has no huge pages of 2 MB"
_SESSION = re.compile(r"(session-|app-|vte-spawn-|tmux-spawn-).*\.scope|init\.scope|user.*\.slice")


class Plan(NamedTuple):
    """One job's."""

    limits: Limits
    threads: tuple[int, ...]
    memory_nodes: tuple[int, ...]  # Empty for all.
    devices: Access | None


class Tree(ABC):
    door: str  # The file by which a process joins a group.
    freezer: str
    way_back: int | None = None  # The open door of our own group, if coming and going is cheap.

    def __init__(self, hierarchy: Hierarchy, name: str, settings: Settings | None) -> None:
        self.hierarchy, self.settings = hierarchy, settings
        self.parent = f"{hierarchy.home}/{name}"
        self.functions: set[str] = set()  # What it serves, by the names of the file's sections.

    def why_not_ours(self) -> str:
        """With the fix; or empty if we may make groups here."""
        home = self.hierarchy.home
        if not os.access(home, os.W_OK, effective_ids=True):
            if os.statvfs(home).f_flag & os.ST_RDONLY:
                return f"{self.hierarchy.mount} is read-only; mount it writable"
            return f"this user may not make groups in {home}; start qd as root, or {DELEGATE}"
        if _SESSION.fullmatch(os.path.basename(home)) and not has_label(home, "delegate"):
            return f"{home} belongs to a login session; {DELEGATE}"
        return ""

    @abstractmethod
    def why_lacking(self, function: str) -> str:
        """With the fix; or empty if it can serve this. Writes nothing."""

    @abstractmethod
    def prepare(self, sizes: Sizes, *, is_busy: bool) -> None:
        """Makes the parent, or brings it up to date. `sizes` bound all jobs together."""

    @abstractmethod
    def furnish(self, group: str, plan: Plan) -> None:
        """Sets the limits of a job's new group."""

    @abstractmethod
    def close(self) -> None:
        """Gives back what it holds, other than groups of jobs and their parent."""

    def _sparing(self, limit: int | None, counter: str, is_busy: bool) -> int | None:
        """A limit below what is in use would kill running jobs."""
        if limit is None or not is_busy:
            return limit
        return max(limit, read_number(f"{self.parent}/{counter}") or 0)


def has_label(group: str, name: str) -> bool:
    """Whether systemd has put this extended attribute on the group."""
    try:
        return not {f"user.{name}", f"trusted.{name}"}.isdisjoint(os.listxattr(group))
    except OSError:
        return False
