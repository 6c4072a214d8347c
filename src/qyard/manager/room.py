"""The room that a store in a file has on its disk.

Submissions are refused while the disk is nearly full. If a commit fails all the same, the reserve
is given up so that it can pass, and nothing more is admitted until the reserve is back.
"""

import logging
import os

from qyard.host import disk
from qyard.host.logs import about
from qyard.manager.store.database import Database
from qyard.manager.store.sqlite import Sqlite

RESERVE_BYTES, RESERVE_SHARE = 4 << 20, 1 / 16
RESERVE_FILE = "store.reserve"

log = logging.getLogger(__name__)


class Room:
    def __init__(self, database: Database) -> None:
        self._folder, self._reserve = os.path.dirname(database.name), None
        self._is_whole = self._is_spent = False
        if isinstance(database, Sqlite):  # A server's disk cannot be seen from here.
            size = min(RESERVE_BYTES, int(RESERVE_SHARE * disk.size_of_disk(self._folder)))
            self._reserve = disk.Reserve(os.path.join(self._folder, RESERVE_FILE), size)
            self.replenish()

    def admits(self, size: int) -> bool:
        """It is written twice: to the log, and from there to the database."""
        self.replenish()
        return not self._reserve or (self._is_whole and disk.has_room(self._folder, 2 * size))

    def spend(self) -> bool:
        """False if there is nothing left to try."""
        if self._is_spent or not self._reserve:
            return False
        log.warning(
            "the disk is full: submissions are refused, and the store's reserve is in use",
            extra=about("disk_full"),
        )
        self._reserve.release()
        self._is_whole, self._is_spent = False, True
        return True

    def replenish(self) -> None:
        if self._is_whole or not (reserve := self._reserve):
            return
        held = os.path.getsize(reserve.path) if os.path.exists(reserve.path) else 0
        if not disk.has_room(self._folder, max(0, reserve.size - held)):
            return
        self._is_whole = reserve.take()
        if self._is_whole and self._is_spent:
            log.info("the disk has room again")
            self._is_spent = False
        elif self._is_spent:  # A quota. What is left of it is for the store.
            reserve.release()
