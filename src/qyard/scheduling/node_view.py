"""What the manager believes about one node. Apart from its open attempts, all of it is a hint."""

from collections import Counter
from enum import Enum
from random import Random

from qyard.classad import Ad, ParseError, accepts, parse_ad, rank
from qyard.model import resources
from qyard.model.attempts import Attempt
from qyard.model.backoff import Backoff
from qyard.model.matching import CLOCK_RECHECK_MS, reads_clock
from qyard.model.messages import Profile
from qyard.model.orders import FOREVER_MS
from qyard.model.records import NodeRecord
from qyard.scheduling.lineup import FIRST, Lane, Shape

MAX_TEMPLATES_REMEMBERED = 64


class Stance(Enum):
    UNASKED = 1
    OFFERED = 2
    VOLUNTEERED = 3
    PARKED = 4


class Pairing:
    """One shape and one node."""

    __slots__ = ("count", "job_rank", "node_rank", "offers", "stance", "until_ms")

    def __init__(self, job_rank: float, node_rank: float) -> None:
        self.job_rank, self.node_rank = job_rank, node_rank
        self.stance = Stance.UNASKED
        self.until_ms = FOREVER_MS  # When to offer again.
        self.offers = 0
        self.count = 0


class OpenAttempt:
    __slots__ = ("attempt", "incarnation", "lane", "sent_ms", "vacated")

    def __init__(self, attempt: Attempt, lane: Lane, incarnation: str, sent_ms: int) -> None:
        self.attempt, self.lane, self.incarnation = attempt, lane, incarnation
        self.sent_ms = sent_ms
        self.vacated = False


class NodeView:
    def __init__(self, record: NodeRecord, rng: Random) -> None:
        self.record, self.name = record, record.name
        self.session: int | None = None
        self.incarnation = ""
        self.only_owner = ""
        self.heard_ms = 0
        self.expires_ms = 0
        self.alarm_ms = FOREVER_MS
        self.answer_due_ms = 0  # Until then its room is kept for the shape last offered.

        self.version = 0
        self.profile = Profile("", {}, accepting=False)
        self.ad = Ad({})
        self.pairings: dict[int, Pairing] = {}
        # Every head before this one is parked, until that time, so passes need not begin earlier.
        self.parked_before, self.parked_until_ms = FIRST, FOREVER_MS
        self.templates: dict[int, None] = {}  # Those that it is known to have had.

        self.free: dict[str, int] = {}  # Less all that was assigned, so it can be negative.
        self.attempts: dict[int, OpenAttempt] = {}
        self.by_lane: Counter[Lane] = Counter()
        # The attempts about which word is awaited, each in order of serial.
        self.uncommitted: dict[int, OpenAttempt] = {}
        self.unstarted: dict[int, OpenAttempt] = {}
        self.stopping: set[int] = set()
        self.repeat = Backoff(rng, 100, 4_000)

    def describe(self, version: int, profile: Profile) -> None:
        try:
            self.ad = parse_ad(profile.ad)
        except ParseError:
            profile = Profile("", {}, accepting=False)
        resources.resize(self.free, self.profile.resources, profile.resources)
        self.version, self.profile = version, profile
        self.unpair()

    def unpair(self) -> None:
        self.pairings.clear()
        self.parked_before, self.parked_until_ms = FIRST, FOREVER_MS

    def open(self, opened: OpenAttempt) -> None:
        serial = opened.attempt.serial
        self.attempts[serial] = self.uncommitted[serial] = self.unstarted[serial] = opened
        self.by_lane[opened.lane] += 1
        resources.take(self.free, opened.lane.shape.requests)

    def commit(self, serial: int) -> None:
        if (opened := self.uncommitted.pop(serial, None)) is None:
            return
        self.templates[opened.attempt.template] = None
        if len(self.templates) > MAX_TEMPLATES_REMEMBERED:
            del self.templates[next(iter(self.templates))]

    def vacate(self, opened: OpenAttempt) -> None:
        if not opened.vacated:
            opened.vacated = True
            resources.give_back(self.free, opened.lane.shape.requests)
            self.by_lane[opened.lane] -= 1
            if not self.by_lane[opened.lane]:
                del self.by_lane[opened.lane]

    def close(self, serial: int) -> OpenAttempt:
        opened = self.attempts.pop(serial)
        self.commit(serial)
        self.unstarted.pop(serial, None)
        self.stopping.discard(serial)
        self.vacate(opened)
        return opened

    def pairing(self, shape: Shape, shared_files: bool, now_ms: int, wall_s: float) -> Pairing:
        pairing = self.pairings.get(shape.id)
        if pairing is None or (pairing.stance is Stance.PARKED and now_ms >= pairing.until_ms):
            ranks = rank(shape.ad, self.ad, now=wall_s), rank(self.ad, shape.ad, now=wall_s)
            pairing = self.pairings[shape.id] = Pairing(*ranks)
            if self.obstacle(shape, shared_files, wall_s):
                pairing.stance = Stance.PARKED
                if shape.reads_clock or reads_clock(self.ad):
                    pairing.until_ms = now_ms + CLOCK_RECHECK_MS
        return pairing

    def obstacle(self, shape: Shape, shared_files: bool, wall_s: float) -> str:
        """Why an offer would be pointless. The node's own Requirements are for it to judge."""
        if self.only_owner and shape.ad["Owner"] != self.only_owner:
            return "reserved for another user"
        for name, amount in shape.requests.items():
            if amount > self.profile.resources.get(name, 0):
                return f"not enough {name}"
        if not shared_files and shape.ad["FileSystemDomain"] != self.ad.get("FileSystemDomain"):
            return "another FileSystemDomain, so it may not see the submit directory"
        if not accepts(shape.ad, self.ad, now=wall_s):
            return "the job's Requirements are not met"
        return ""
