"""What the manager believes about one node. Apart from its open attempts, all of it is a hint."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import lru_cache
from itertools import islice
from math import inf
from random import Random
from typing import TypeVar

from msgspec import Struct, msgpack
from msgspec.structs import replace

from qyard.classad import Ad, Expr, ParseError, parse_ad
from qyard.model import resources
from qyard.model.attempts import Member, Result, Use
from qyard.model.backoff import Backoff
from qyard.model.matching import OWN_CPUS, RUNNING_POLICY, reachable
from qyard.model.messages import Pause, Profile
from qyard.model.orders import FOREVER_MS
from qyard.model.records import NodeRecord
from qyard.scheduling.lineup import Lane, Line, Order
from qyard.scheduling.locality import Cached
from qyard.scheduling.quotas import Draws

MAX_TEMPLATES_REMEMBERED = 64

_Common = TypeVar("_Common", int, float, str, frozenset[str])
_NO_NAMES = frozenset[str]()
_unpack_use = msgpack.Decoder(Use).decode
_NO_TEXTS: Mapping[str, str] = {}
_FIGURE = re.compile(r"= (?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?(?=[;\]\s])")


class Stance(Enum):
    UNASKED = 1
    OFFERED = 2
    VOLUNTEERED = 3
    PARKED = 4


class Pairing:
    """One shape and one node."""

    __slots__ = (
        *("asked_ms", "count", "draws", "job_rank", "judged_until_ms", "matched", "needs"),
        *("node_rank", "offers", "rate", "reason", "stance", "takes", "until_ms", "wants_detail"),
    )

    def __init__(self, takes: dict[str, int], needs: dict[str, int]) -> None:
        self.takes, self.needs = takes, needs  # In all, and of the node.
        self.matched: Mapping[str, str] = _NO_TEXTS
        self.draws: Draws = ()
        self.rate = self.job_rank = self.node_rank = 0.0
        self.stance = Stance.UNASKED
        self.wants_detail = False  # It is parked because the shape withholds something.
        self.judged_until_ms = FOREVER_MS  # Sooner if the clock or the node's readings mattered.
        self.until_ms = FOREVER_MS  # When to offer again.
        self.offers = self.asked_ms = 0  # Those without an answer, and when the first was made.
        self.count = 0
        self.reason = ""  # Why a site has declined.


class OpenAttempt(Struct, eq=False, gc=False):
    """There may be 300,000, so the `Attempt` that travels is made only when it is sent."""

    serial: int
    proc: int
    lane: Lane
    incarnation: str
    sent_ms: int
    takes: dict[str, int]  # In all.
    claim: dict[str, int]  # Of the node.
    ahead: bool = False
    member: Member | None = None
    draws: Draws = ()
    rate: float = 0.0
    pledge: float = 0.0
    rank: float = 0.0
    rank_until_ms: int = 0
    started_ms: int | None = None
    vacated: bool = False
    revoked: bool = False
    doubted: Result | None = None  # A failure that may yet prove to be the node's.
    packed_use: bytes = b""  # A third of the size.
    pause: Pause | None = None

    @property
    def use(self) -> Use | None:
        return _unpack_use(self.packed_use) if self.packed_use else None


@lru_cache(maxsize=256, typed=True)
def one_copy(value: _Common) -> _Common:
    """For what thousands of attempts or nodes have in common."""
    return value


class Reservation:
    """Room on a node is being gathered for the file that `lane` leads."""

    def __init__(self, lane: Lane, pairing: Pairing, displacing: int) -> None:
        self.displacing = displacing  # For how many of its jobs others are being stopped.
        self.needed_at_ms = -inf  # For a parallel job: when its other nodes are sure to have room.
        self.is_tight = False  # It leaves no CPU to other lines, but for their passers.
        self.renew(lane, pairing)

    def renew(self, lane: Lane, pairing: Pairing) -> None:
        self.lane, self.needs, self.node_rank = lane, pairing.needs, pairing.node_rank
        self.draws = pairing.draws


class NodeView:
    __slots__ = (
        "__weakref__",
        *("_ad", "_described", "_outline", "_readings", "_unread", "alarm_ms", "answer_due_ms"),
        *("attempts", "barred", "beat_heard_ms", "beat_ms", "by_lane", "cached", "expires_ms"),
        *("free", "has_worked", "heard_ms", "incarnation", "is_overlooked", "is_ranked"),
        *("is_suspect", "job_ranks", "name", "only_owner", "own_cpus", "pairings"),
        *("parked_before", "parked_until_ms", "profile", "rank_preempts", "read_while_running"),
        *("reading_names", "recalls", "record", "repeat", "reservation", "session", "set_aside"),
        *("stopping", "templates", "turning", "unanswered", "uncommitted", "unstarted", "version"),
    )

    def __init__(self, record: NodeRecord, rng: Random) -> None:
        self.record, self.name = record, record.name
        self.session: int | None = None
        self.incarnation = ""
        self.only_owner = ""
        self.heard_ms = 0
        self.beat_ms = -1  # When the latest heartbeat was sent, by the node's clock.
        self.beat_heard_ms = 0
        self.expires_ms = 0
        self.alarm_ms = FOREVER_MS
        self.answer_due_ms = 0  # Until then its room is kept for the shape last offered.
        self.unanswered = 0  # Offers in a row.

        self.version = 0
        self.profile = Profile("", {}, accepting=False)  # Without the ad's text.
        self._ad = self._described = self._readings = Ad({})
        self._unread = ""  # Readings that nobody has needed yet.
        self._outline = ""  # The last that were read, without their figures.
        self.reading_names = _NO_NAMES
        self.read_while_running = _NO_NAMES
        self.is_ranked = self.rank_preempts = False
        self.pairings: dict[int, Pairing] = {}
        self.job_ranks: dict[str, tuple[float, int]] = {}  # By `Shape.taste`, and until when.
        # Every head before these is parked, until that time, so passes need not begin earlier.
        self.parked_before: dict[Line, Order] = {}
        self.parked_until_ms = FOREVER_MS
        self.templates: dict[int, None] = {}  # Those that it is known to have had.

        self.own_cpus = 0  # Of a site. They are not free.
        self.recalls: Counter[object] = Counter()  # From a site, since such a job last started.

        self.cached = Cached()
        self.reservation: Reservation | None = None
        # Its free room was of no use to the waiting jobs, so none of them has reserved it.
        self.is_overlooked = False
        self.set_aside = ""  # Why it gets no jobs for now.
        self.has_worked = False  # It has started a job, as far as this manager has heard.
        self.is_suspect = False  # Its last few jobs failed, and those failures stand.
        self.barred: set[object] = set()  # Owners and kinds of job that it gets none of for now.

        self.free: dict[str, int] = {}  # Less all that was assigned, so it can be negative.
        self.attempts: dict[int, OpenAttempt] = {}
        self.by_lane: Counter[Lane] = Counter()
        # The attempts about which word is awaited, each in order of serial.
        self.uncommitted: dict[int, OpenAttempt] = {}
        self.unstarted: dict[int, OpenAttempt] = {}
        self.stopping: set[int] = set()
        self.turning: dict[int, int] = {}  # To the turn that it has yet to obey.
        self.repeat = Backoff(rng, 100, 4_000)

    @property
    def ad(self) -> Ad:
        if self._unread:
            self._read()
        return self._ad

    @property
    def has_ad(self) -> bool:
        return bool(self._ad)

    @property
    def is_site(self) -> bool:
        return self.record.is_site

    @property
    def serves(self) -> bool:
        is_open = self.session is not None and self.profile.accepting
        return is_open and not (self.record.drained or self.set_aside or self.profile.offline)

    def describe(self, version: int, profile: Profile) -> set[str]:
        """Returns the names that its ad may read of a job."""
        try:
            self._described = ad = parse_ad(profile.ad)
        except ParseError:
            ad, profile = self._described, Profile("", {}, accepting=False)
        resources.resize(self.free, self.profile.resources, profile.resources)
        self.version, self.profile = version, replace(profile, ad="")
        self._ad = ad.overlay(self._readings) if self._readings else ad
        self.cached.resize(ad.get("CacheSize"))
        self.is_ranked = isinstance(ad.get("Rank"), Expr)
        self.rank_preempts = self.is_ranked and ad.get("RankPreempts") is not False
        running = reachable(ad, [name for name in RUNNING_POLICY if name in ad])
        self.read_while_running = one_copy(frozenset(running))
        self.unpair()
        for opened in self.attempts.values():
            opened.rank_until_ms = 0
        read = reachable(ad, [name.lower() for name in ad if isinstance(ad[name], Expr)])
        return read.union(profile.site.reads) if profile.site else read

    def measure(self, readings: str) -> bool:
        """Returns whether other jobs may fit it now. Measuring other things voids its pairings."""
        self._unread = readings or self._unread
        if readings:
            outline = _FIGURE.sub("= 0", readings)
            if outline == self._outline and not self.is_site:
                return False
            self._outline = one_copy(outline) if self._read() else ""
        names = frozenset(map(str.lower, self._readings))
        if is_new := names != self.reading_names:
            self.reading_names = one_copy(names)
            self.unpair()
        own = self._readings.get(OWN_CPUS) if self.is_site else 0
        if isinstance(own, int) and own != self.own_cpus:
            resources.take(self.free, {"cpus": own - self.own_cpus})
            self.own_cpus, is_new = own, True
        return is_new

    def _read(self) -> bool:
        readings, self._unread = self._unread, ""
        with contextlib.suppress(ParseError):
            self._readings = parse_ad(readings)
            self._ad = self._described.overlay(self._readings)
            return True
        return False

    def note_uses(self, uses: Iterable[Use]) -> None:
        for use in uses:
            opened = self.attempts.get(use.serial)
            if opened and ((last := opened.use) is None or use.wall_ms >= last.wall_ms):
                opened.packed_use = msgpack.encode(use)

    def trim_pairings(self, most: int) -> None:
        """Forgets the oldest, except those about which an offer is open or was declined."""
        settled = (shape for shape, pairing in self.pairings.items() if not pairing.offers)
        for shape in list(islice(settled, max(0, len(self.pairings) - most))):
            del self.pairings[shape]

    def unpair(self) -> None:
        self.pairings.clear()
        self.job_ranks.clear()
        self.unpark()

    def unpark(self) -> None:
        self.parked_before.clear()
        self.parked_until_ms = FOREVER_MS

    def occupants(self) -> list[OpenAttempt]:
        return [opened for opened in self.attempts.values() if not opened.vacated]

    def open(self, opened: OpenAttempt) -> None:
        serial = opened.serial
        self.attempts[serial] = self.uncommitted[serial] = self.unstarted[serial] = opened
        self.by_lane[opened.lane] += 1
        resources.take(self.free, opened.claim)

    def commit(self, serial: int) -> None:
        if (opened := self.uncommitted.pop(serial, None)) is None:
            return
        if not self.uncommitted:
            self.uncommitted.clear()  # An emptied dict would keep its room.
        self.templates[opened.lane.template.id] = None
        if len(self.templates) > MAX_TEMPLATES_REMEMBERED:
            del self.templates[next(iter(self.templates))]

    def start(self, serial: int) -> OpenAttempt | None:
        """The attempt, unless its start was known."""
        opened = self.unstarted.pop(serial, None)
        if not self.unstarted:
            self.unstarted.clear()
        return opened

    def vacate(self, opened: OpenAttempt) -> None:
        if not opened.vacated:
            opened.vacated = True
            resources.give_back(self.free, opened.claim)
            self.by_lane[opened.lane] -= 1
            if not self.by_lane[opened.lane]:
                del self.by_lane[opened.lane]

    def close(self, serial: int) -> OpenAttempt:
        opened = self.attempts.pop(serial)
        self.commit(serial)
        self.start(serial)
        self.stopping.discard(serial)
        self.turning.pop(serial, None)
        self.vacate(opened)
        return opened
