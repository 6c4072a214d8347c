"""What a pool holds of one site that is linked to it, and of all the sites beneath that one."""

import re
from collections.abc import Callable

from msgspec import Struct

from qyard.gazetteer.limits import MAX_DEPTH, MAX_SITES, Limits, Room, UnfitError
from qyard.gazetteer.section import Section, weight
from qyard.model.bulletins import BulletinReceipt, Cursor, Update

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.@:+-]{0,127}"
_PATH = re.compile(rf"(?:{_NAME}(?:/{_NAME})*)?")
_MAX_PATH_CHARS = 129 * (MAX_DEPTH + 1)


class _Draft(Struct):
    """A copy that is made afresh. The old one is shown until this is whole."""

    section: Section
    began: int  # The sender's version then. Earlier deletions do not concern it.


class Branch:
    def __init__(self) -> None:
        self.sections: dict[str, Section] = {}  # By path from that site down.
        self._drafts: dict[str, _Draft] = {}
        self._session = self._number = 0

    def use_session(self, session: int) -> None:
        if session != self._session:
            self._session, self._number = session, 0

    def hear(
        self,
        number: int,
        updates: list[Update],
        limits: Limits,
        own_epoch: int,
        now_ms: int,
        is_time_up: Callable[[], bool],
    ) -> BulletinReceipt:
        is_late, self._number = number <= self._number, max(number, self._number)
        cursors, refusals = dict[str, Cursor](), dict[str, str]()
        loads = [self._load(path) for path in self.sections.keys() | self._drafts.keys()]
        room = Room(limits.max_entries, limits.max_bytes).less(*loads)
        # The small ones first, in case there is no time for all.
        for update in sorted(updates[:MAX_SITES], key=lambda one: sum(map(weight, one.changes))):
            path = update.path
            room = room.plus(self._load(path))
            try:
                if update.held.epoch == own_epoch:
                    raise UnfitError("it is that pool itself, so the links form a circle")
                cursors[path] = self._take(update, is_late, room, now_ms, is_time_up)
            except UnfitError as error:
                refusals[path[:_MAX_PATH_CHARS]] = str(error)
                if path in self._drafts or path in self.sections:
                    self._begin_draft(update, now_ms)  # What follows may never make sense.
            room = room.less(self._load(path))
        return BulletinReceipt(number, now_ms, cursors, refusals)

    def expire(self, before_ms: int) -> None:
        self.sections = {p: s for p, s in self.sections.items() if s.vouched_ms >= before_ms}
        self._drafts = {p: d for p, d in self._drafts.items() if d.section.vouched_ms >= before_ms}

    def withdraw(self, epoch: int, now_ms: int) -> None:
        """Empty sections take their place, so that the pools above drop them too."""
        self._drafts.clear()
        self.sections = {path: Section(epoch, now_ms) for path in self.sections}

    def _take(
        self, update: Update, is_late: bool, room: Room, now_ms: int, is_time_up: Callable[[], bool]
    ) -> Cursor:
        draft = self._drafts.get(update.path)
        section = draft.section if draft else self.sections.get(update.path)
        began = draft.began if draft else 0
        if (
            section is None
            or section.epoch != update.held.epoch
            or update.floor > max(section.version, began)
        ):
            if is_late:
                return section.cursor if section else Cursor()
            draft = self._begin_draft(update, now_ms)
            section = draft.section
        elif update.held.version < began:
            return section.cursor
        if draft:
            section.floor, section.vouched_ms = max(section.floor, update.floor), now_ms
        if section.apply(update, room, is_time_up):
            vouched_ms = min(update.vouched_ms, now_ms)
            section.vouched_ms = vouched_ms if draft else max(vouched_ms, section.vouched_ms)
            section.is_confirmed = True
            self.sections[update.path] = section
            self._drafts.pop(update.path, None)
        return section.cursor

    def _begin_draft(self, update: Update, now_ms: int) -> _Draft:
        path = update.path
        if path not in self.sections and path not in self._drafts:
            if path.count("/") + 2 > MAX_DEPTH:
                raise UnfitError(f"it is further down than the limit of {MAX_DEPTH} levels")
            if not _PATH.fullmatch(path):
                raise UnfitError("that cannot name a site")
            if len(self.sections) + len(self._drafts.keys() - self.sections.keys()) >= MAX_SITES:
                raise UnfitError(f"one link may carry only {MAX_SITES:,} sites")
        draft = self._drafts[path] = _Draft(Section(update.held.epoch, now_ms), update.held.version)
        return draft

    def _load(self, path: str) -> Room:
        """A draft takes the room of what it will replace, so memory is at most twice the limit."""
        draft = self._drafts.get(path)
        both = [one for one in (self.sections.get(path), draft and draft.section) if one]
        return Room(
            max([len(one.entries) for one in both], default=0),
            max([one.size for one in both], default=0),
        )
