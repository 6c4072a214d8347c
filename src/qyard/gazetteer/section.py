"""One site's entries, and the order in which they last changed."""

from array import array
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable

from qyard.classad import Ad
from qyard.gazetteer import entries
from qyard.gazetteer.entries import Entry
from qyard.gazetteer.limits import ENTRY_OVERHEAD_BYTES, MAX_TOMBSTONES, Room, UnfitError
from qyard.model.bulletins import Change, Cursor, Update

_CHANGE_BYTES = 24


class Section:
    def __init__(self, epoch: int, vouched_ms: int) -> None:
        self.epoch, self.vouched_ms = epoch, vouched_ms
        self.version = self.exact = self.floor = 0
        self.entries: dict[str, Entry] = {}
        self.size = 0
        self.turnover = 0  # How many entries have come or gone.
        self.is_confirmed = True  # One that was read from disk may be behind the copies above.
        self._horizon = 0  # Changes up to here may have overtaken those that a copy has had.
        self._tombstones: OrderedDict[str, int] = OrderedDict()
        # Every change, and among them some that a later one has overtaken.
        self._versions, self._keys = array("q"), list[str]()
        self._sorted: tuple[list[str], list[Entry]] | None = None

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.epoch, self.version, self.exact)

    def in_order(self) -> tuple[list[str], list[Entry]]:
        """The keys, and the entry of each."""
        if self._sorted is None:
            keys = sorted(self.entries)
            self._sorted = keys, [*map(self.entries.__getitem__, keys)]
        return self._sorted

    def write(self, key: str, ad: Ad | None) -> None:
        """In the site's own section. None deletes."""
        old = self.entries.get(key)
        new = None if ad is None else entries.written(key, ad, old, self.version + 1)
        if new is not old:
            self._put(key, self.version + 1, new)
            self.exact = self.version

    def update_for(self, path: str, since: Cursor | None, vouched_ms: int, budget: int) -> Update:
        """With about that many bytes of changes. Without `since` it is only a question."""
        if since is None or since.epoch != self.epoch or since.version >= self.version:
            return Update(path, self.cursor, self.floor, vouched_ms)
        changes, upto = list[Change](), self.version
        for place in range(bisect_right(self._versions, since.version), len(self._keys)):
            key, version = self._keys[place], self._versions[place]
            if self._version_of(key) != version:
                continue
            if budget <= 0:
                upto = version - 1
                break
            entry = self.entries.get(key)
            changes.append(entry.as_change(key, since.exact) if entry else Change(key, version))
            budget -= weight(changes[-1])
        return Update(path, self.cursor, self.floor, vouched_ms, since, upto, tuple(changes))

    def apply(
        self, update: Update, room: Room | None = None, is_time_up: Callable[[], bool] = bool
    ) -> bool:
        """In a copy. Returns whether it is now the same as the original was when it vouched."""
        if update.since == self.cursor:
            self._horizon = max(self._horizon, update.held.version)
            for change in update.changes:
                if is_time_up():  # The rest will be sent again.
                    return False
                if not self.version < change.version <= update.upto:
                    raise UnfitError("its changes are out of order")
                entries.check_key(change.key)
                old = self.entries.get(change.key)
                new = entries.received(change, old) if change.body else None
                if room:
                    self._check_room(change.key, old, new, room)
                self._put(change.key, change.version, new)
            self.version = max(self.version, update.upto)
        if is_exact := self.version == update.held.version == update.held.exact >= self._horizon:
            self.exact = self.version
        return is_exact

    def _check_room(self, key: str, old: Entry | None, new: Entry | None, room: Room) -> None:
        if new and not old and len(self.entries) >= room.entries:
            raise UnfitError("it would pass max_entries")
        before = old.size if old else -len(key) - ENTRY_OVERHEAD_BYTES
        if (growth := (new.size if new else 0) - before) > max(0, room.size - self.size):
            raise UnfitError(f"{growth:,} more bytes would pass max_size")

    def _put(self, key: str, version: int, entry: Entry | None) -> None:
        old = self.entries.get(key)
        if old is None and self._tombstones.pop(key, None) is None:
            self.size += len(key) + ENTRY_OVERHEAD_BYTES
        self.size += (entry.size if entry else 0) - (old.size if old else 0)
        if (old is None) != (entry is None):
            self._sorted, self.turnover = None, self.turnover + 1
        elif entry and self._sorted:
            self._sorted[1][bisect_left(self._sorted[0], key)] = entry
        if entry:
            self.entries[key] = entry
        else:
            self.entries.pop(key, None)
            self._tombstones[key] = version
        self.version = version
        self._versions.append(version)
        self._keys.append(key)
        self._trim()

    def _trim(self) -> None:
        while len(self._tombstones) > MAX_TOMBSTONES + len(self.entries):
            key, version = self._tombstones.popitem(last=False)
            self.floor = max(self.floor, version)
            self.size -= len(key) + ENTRY_OVERHEAD_BYTES
        if len(self._keys) > 2 * (len(self.entries) + len(self._tombstones)) + 16:
            log = zip(self._versions, self._keys, strict=True)
            kept = [(version, key) for version, key in log if self._version_of(key) == version]
            self._versions = array("q", [version for version, _ in kept])
            self._keys = [key for _, key in kept]

    def _version_of(self, key: str) -> int | None:
        return entry.version if (entry := self.entries.get(key)) else self._tombstones.get(key)


def weight(change: Change) -> int:
    return len(change.key.encode()) + len(change.body) + _CHANGE_BYTES
