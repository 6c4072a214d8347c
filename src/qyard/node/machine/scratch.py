"""The space for jobs' scratch directories."""

import glob
import logging
import os
import shutil

from qyard.host.removal import remove_tree
from qyard.model.units import KIB
from qyard.node.workload import Workload

# Each new figure for Disk makes the manager ask about every shape again.
NOTABLE_CHANGE = 0.02

log = logging.getLogger(__name__)


class Scratch:
    def __init__(self, prefix: str, workload: Workload, *, is_shared: bool = False) -> None:
        """On a shared node it is qe that makes and removes the directories."""
        self.prefix, self._workload, self._is_shared = prefix, workload, is_shared
        self.free_kib = self.offered_kib = 0
        self._is_usable = True

    def measure(self) -> None:
        directory, claimed_kib = os.path.dirname(self.prefix), self._workload.claimed("disk")
        try:
            os.makedirs(directory, 0o700, exist_ok=True)
            if not (self._is_shared or os.access(directory, os.W_OK | os.X_OK)):
                raise PermissionError(0, "it is not writable")
            self.free_kib, self._is_usable = shutil.disk_usage(directory).free // KIB, True
        except OSError as error:
            if self._is_usable:
                log.error("offers no scratch space in %s: %s", directory, error.strerror)
            self.free_kib, self._is_usable = 0, False
        # What is gone may be what the jobs asked for, which must not be counted against it twice.
        size_kib = max(self.free_kib, min(self.offered_kib, self.free_kib + claimed_kib))
        if abs(size_kib - self.offered_kib) > NOTABLE_CHANGE * self.offered_kib:
            self.offered_kib = size_kib

    def sweep(self) -> None:
        """Removes the directories of jobs whose runner was killed before it could."""
        for path in [] if self._is_shared else glob.glob(glob.escape(self.prefix) + "*"):
            serial = path.removeprefix(self.prefix).partition("-")[0]
            if serial.isdecimal() and int(serial) not in self._workload.claims:
                remove_tree(path)
