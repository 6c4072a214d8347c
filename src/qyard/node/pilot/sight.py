"""Whose files a pilot sees, so that it takes a job to run in place only where that place is."""

import logging
import os

import psutil

from qyard.host import housemates
from qyard.host.clock import boot_ms
from qyard.model.attempts import variables_of
from qyard.model.messages import Assign
from qyard.model.pilot_terms import OTHER_DOMAINS, UNSEEN
from qyard.model.text import fill, native

MAX_UNSEEN = 200  # Jobs of yet more directories are taken, and fail to enter them.
LOOK_EVERY_MS = 4_000
_OF_ONE_HOST = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "tmpfs", "overlay")

log = logging.getLogger(__name__)


class Sight:
    def __init__(self, host: str, home: str, witness: str) -> None:
        self._host, self._home = host, home
        self.is_shared = housemates.shows(home, witness)
        self.hosts = [host] * self.is_shared
        self.unseen: list[str] = []
        self._look_at_ms = 0

    def attributes(self, node_name: str) -> dict[str, object]:
        if not self.is_shared:  # A container may have the submit host's name, and not its files.
            return {"FileSystemDomain": node_name} if self._host == os.uname().nodename else {}
        found: dict[str, object] = {"FileSystemDomain": self._host}
        lists = {OTHER_DOMAINS: self.hosts[1:], UNSEEN: self.unseen.copy()}
        return found | {name: entries for name, entries in lists.items() if entries}

    def look_for_hosts(self) -> None:
        if self.is_shared and boot_ms() >= self._look_at_ms:
            self._look_at_ms = boot_ms() + LOOK_EVERY_MS
            self.hosts = list(dict.fromkeys([self._host, *housemates.hosts(self._home)]))

    def check(self, assign: Assign) -> bool:
        """Looks for the directories of new jobs, and returns whether it has missed another."""
        before = len(self.unseen)
        for template in assign.templates:
            transfer = template.job.transfer
            attempt = next((one for one in assign.attempts if one.template == template.id), None)
            is_in_place = not (transfer and transfer.sandbox == "always")
            if not (attempt and is_in_place and template.domain in self.hosts):
                continue
            directory = fill(template.job.cwd, variables_of(attempt, template))
            if template.domain == os.uname().nodename or directory in self.unseen:
                continue
            if len(self.unseen) < MAX_UNSEEN and not self._sees(native(directory)):
                log.warning("takes no jobs that run in %s, which it does not share", directory)
                self.unseen.append(directory)
        return len(self.unseen) > before

    def _sees(self, directory: bytes) -> bool:
        """This node's own /tmp is not the submit host's, though it has the same name."""
        try:
            if os.stat(directory).st_dev == os.stat(self._home).st_dev:
                return True
        except OSError:
            return False
        path = os.fsdecode(os.path.realpath(directory)) + "/"
        kinds = {
            mount.mountpoint: mount.fstype
            for mount in psutil.disk_partitions(all=True)
            if path.startswith(mount.mountpoint.rstrip("/") + "/")
        }
        return not kinds or kinds[max(kinds, key=len)] not in _OF_ONE_HOST
