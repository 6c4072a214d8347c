"""All that one pool's directory holds: its own section, and a branch for each site."""

from collections.abc import Callable, Iterator
from random import Random

from qyard.gazetteer.branch import Branch
from qyard.gazetteer.limits import Limits
from qyard.gazetteer.packing import unpack
from qyard.gazetteer.section import Section
from qyard.model.bulletins import Bulletin, BulletinReceipt

OWN = ""  # The path of its own section.


class Holdings:
    def __init__(self, rng: Random, now_ms: int) -> None:
        self.limits, self._rng = Limits(), rng
        self.own = Section(self._new_epoch(), now_ms)
        self._branches: dict[str, Branch] = {}

    def sections(self) -> Iterator[tuple[str, Section]]:
        yield OWN, self.own
        for name, branch in self._branches.items():
            for path, section in branch.sections.items():
                yield f"{name}/{path}" if path else name, section

    def hear(
        self,
        site: str,
        session: int,
        bulletin: Bulletin,
        now_ms: int,
        is_time_up: Callable[[], bool] = bool,
    ) -> BulletinReceipt | None:
        """`site` is who the link has proved to be, and `session` is its latest."""
        if (updates := unpack(bulletin.updates)) is None:
            return None
        branch = self._branches.setdefault(site, Branch())
        branch.use_session(session)
        return branch.hear(
            bulletin.number, updates, self.limits, self.own.epoch, now_ms, is_time_up
        )

    def restore(self, path: str, section: Section) -> None:
        site, _, below = path.partition("/")
        section.is_confirmed = False
        self._branches.setdefault(site, Branch()).sections.setdefault(below, section)

    def withdraw(self, site: str, now_ms: int) -> None:
        if branch := self._branches.get(site):
            branch.withdraw(self._new_epoch(), now_ms)

    def expire(self, now_ms: int) -> None:
        for branch in self._branches.values():
            branch.expire(now_ms - self.limits.keep_silent_ms)

    def _new_epoch(self) -> int:
        return 1 + self._rng.getrandbits(61)
