"""A site's side: which bulletin to send upstream next, and when. One is under way at a time."""

from msgspec import Struct

from qyard.gazetteer.holdings import Holdings
from qyard.gazetteer.limits import BATCH_BYTES
from qyard.gazetteer.packing import pack
from qyard.gazetteer.section import Section, weight
from qyard.model.bulletins import Bulletin, BulletinReceipt, Cursor, Update

GAP_MS = 50  # Between bulletins, unless more was waiting than fitted.
VOUCH_GAP_MS = 1_000  # A word that nothing has changed is passed on only if this much newer.
FIRST_REPEAT_MS, LONGEST_REPEAT_MS = 300, 4_000
SLOWEST_BYTES_PER_MS = 50
FIRST_REST_MS, LONGEST_REST_MS = 1_000, 300_000  # For a section that was refused.
_LEAST_SHARE_BYTES = 16 << 10
_UPDATE_BYTES = 100


class _Copy(Struct):
    """What is known of the upstream's copy of a section."""

    cursor: Cursor | None = None
    vouched_ms: int | None = None
    served: int = 0  # The last bulletin that had it.
    refusal: str = ""
    rest_ms: int = 0
    rests_until_ms: int = 0


class Herald:
    """Of one session."""

    def __init__(self, holdings: Holdings, batch_bytes: int = BATCH_BYTES) -> None:
        self._holdings, self._batch_bytes = holdings, batch_bytes
        self._copies: dict[str, _Copy] = {}
        # Added to our clock it gives no more than the upstream's, so delay only adds to an age.
        self._offset_ms: int | None = None
        self._sent = self._answered = 0
        self._overdue = 0  # The first of the bulletins that have had no answer in time.
        self._under_way: dict[str, int] | None = None  # When each was vouched for.
        self._repeat_ms = FIRST_REPEAT_MS
        self._due_ms = self._next_ms = 0

    def wake_at_ms(self, now_ms: int) -> int | None:
        """None: not until the holdings change."""
        if self._under_way is not None:
            return self._due_ms
        if self._next_ms > now_ms:
            return self._next_ms
        rests = (copy.rests_until_ms for copy in self._copies.values())
        return min((at_ms for at_ms in rests if at_ms > now_ms), default=None)

    def speak(self, now_ms: int) -> Bulletin | None:
        if now_ms < (self._next_ms if self._under_way is None else self._due_ms):
            return None
        if self._under_way is not None:
            # It may only be slow, so it is asked after and not sent again.
            for path in self._under_way.keys() & self._copies.keys():
                self._copies[path].cursor = None
            self._overdue = self._overdue or self._sent
            self._repeat_ms = min(2 * self._repeat_ms, LONGEST_REPEAT_MS)
        self._under_way = None
        behind = self._behind(now_ms)
        if not behind and self._offset_ms is not None:
            return None
        self._sent += 1
        updates = [] if self._offset_ms is None else self._updates(behind, self._offset_ms)
        self._under_way = {update.path: behind[update.path].vouched_ms for update in updates}
        is_all = len(updates) == len(behind) and all(map(_says_all, updates))
        bulletin = Bulletin(self._sent, pack(updates))
        self._next_ms = now_ms + GAP_MS * is_all
        self._due_ms = now_ms + self._repeat_ms + len(bulletin.updates) // SLOWEST_BYTES_PER_MS
        return bulletin

    def hear(self, receipt: BulletinReceipt, now_ms: int) -> dict[str, str]:
        """Returns the refusals that are news, by path."""
        if not self._answered < receipt.number <= self._sent:
            return {}
        self._answered, self._offset_ms = receipt.number, receipt.clock_ms - now_ms
        told: dict[str, int] = {}
        if receipt.number == self._sent:
            told, self._under_way = self._under_way or {}, None
            self._repeat_ms, self._overdue = FIRST_REPEAT_MS, 0
        elif receipt.number == self._overdue:  # It was only slow.
            self._under_way, self._overdue = None, 0
        for path, cursor in receipt.cursors.items():
            if copy := self._copies.get(path):
                copy.cursor, copy.vouched_ms = cursor, told.get(path)
                if cursor.exact:
                    copy.refusal, copy.rest_ms = "", 0
        news: dict[str, str] = {}
        for path, refusal in receipt.refusals.items():
            if copy := self._copies.get(path):
                news |= {} if copy.refusal else {path: refusal}
                copy.cursor, copy.refusal = None, refusal
                copy.rest_ms = min(max(2 * copy.rest_ms, FIRST_REST_MS), LONGEST_REST_MS)
                copy.rests_until_ms = now_ms + copy.rest_ms
        return news

    def _behind(self, now_ms: int) -> dict[str, Section]:
        """Those that have waited longest come first."""
        sections = {path: one for path, one in self._holdings.sections() if one.is_confirmed}
        self._copies = copies = {path: self._copies.get(path) or _Copy() for path in sections}
        paths = [path for path, one in sections.items() if _is_behind(copies[path], one, now_ms)]
        return {path: sections[path] for path in sorted(paths, key=lambda p: copies[p].served)}

    def _updates(self, behind: dict[str, Section], offset_ms: int) -> list[Update]:
        updates, left = list[Update](), self._batch_bytes
        for place, (path, section) in enumerate(behind.items()):
            if left <= 0:
                break
            copy, share = self._copies[path], left // (len(behind) - place)
            share = min(left, max(share, _LEAST_SHARE_BYTES))
            update = section.update_for(path, copy.cursor, section.vouched_ms + offset_ms, share)
            left -= len(path) + _UPDATE_BYTES + sum(map(weight, update.changes))
            copy.served = self._sent
            updates.append(update)
        return updates


def _is_behind(copy: _Copy, section: Section, now_ms: int) -> bool:
    if now_ms < copy.rests_until_ms:
        return False
    cursor, told_ms = copy.cursor, copy.vouched_ms
    if cursor is None or cursor.epoch != section.epoch or cursor.version < section.version:
        return True
    if cursor.version > section.version or section.exact < section.version:
        return False
    is_news = told_ms is None or section.vouched_ms >= told_ms + VOUCH_GAP_MS
    return is_news or cursor.exact < section.exact


def _says_all(update: Update) -> bool:
    return update.since is None or update.upto == update.held.version
