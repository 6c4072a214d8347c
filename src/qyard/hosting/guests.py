"""The attempts that a site has from its upstream. To the node's core this is what qe is to qd.

Each is one submission of the site's own pool, which makes one attempt at it.
"""

from collections.abc import Callable, Iterable
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from qyard.model import orders
from qyard.model.attempts import Result
from qyard.model.guest_leases import LEASE_RAN_OUT, MAX_LINKS, GuestLeases
from qyard.model.history import Cause
from qyard.model.ranges import RangeSet
from qyard.model.records import GuestRecord, Placement, SubmissionRecord
from qyard.model.states import Action, Outcome, State
from qyard.scheduling import manager
from qyard.scheduling.cluster import Cluster

MAX_RUN_TIMES = 1_000
# Once its lease has ended, a site has this long to stop its guests gently, and then their nodes
# kill them. It is less than the upstream's `SITE_MARGIN_MS`.
GRACE_MS = 5_500
_RECALLED = Cause("it went back upstream")


class Fetch(Struct, frozen=True):
    """Bring the guest's files into the spool, and give it a number."""

    serial: int
    record: SubmissionRecord


class Discard(Struct, frozen=True):
    """The upstream has all that the guest left here."""

    result: Result  # Under the serial that it had here.


Effect = manager.Event | GuestRecord | Fetch | Discard


class Guest:
    def __init__(self, serial: int, number: int = 0, result: Result | None = None) -> None:
        self.serial, self.number = serial, number  # It has no number while its files come.
        self.cluster: Cluster | None = None  # Until it has ended.
        self.result = result
        self.has_started = self.is_recalled = self.is_stopped = False
        self.lost_because = ""
        self.wanted_turn = 0
        self.suspension = orders.Suspension(serial)

    @property
    def placement(self) -> Placement | None:
        job = self.cluster.jobs.get(0) if self.cluster else None
        return job.placement if job else None


class Guests:
    def __init__(
        self,
        pool: manager.Manager,
        stored: Iterable[GuestRecord],
        lease_until_ms: int,
        emit: Callable[[Effect], None],
    ) -> None:
        self.by_serial = {one.serial: Guest(one.serial, one.cluster, one.result) for one in stored}
        self.by_cluster = {guest.number: guest for guest in self.by_serial.values()}
        self.lease_until_ms: int | None = lease_until_ms
        # After a reboot only the date tells, and it may be wrong. Nodes keep what they last heard.
        self.is_lease_guessed = False
        self._above = GuestLeases()  # Of the links above the site's own.
        self._passed_down: tuple[int, ...] = ()
        self.turning: set[Guest] = set()
        self.tell: Callable[[orders.Progress], None]
        self._pool, self._emit = pool, emit
        self._run_ms: dict[int, float] = {}  # By the submission at home.
        for guest in self.by_serial.values():
            if guest.result is None:
                guest.cluster = pool.jobs.clusters[guest.number]
                guest.has_started = bool(guest.placement and guest.placement.started_at)

    def inventory(self, incarnation: str) -> orders.Inventory:
        claims: tuple[dict[int, dict[str, int]], ...] = ({}, {})
        for guest in self.by_serial.values():
            if guest.cluster:
                claims[guest.has_started][guest.serial] = guest.cluster.spec(0).requests
        ended = (guest for guest in self.by_serial.values() if guest.result)
        results = tuple(replace(one.result, serial=one.serial) for one in ended if one.result)
        held = dict.fromkeys(claims[True], 0)
        return orders.Inventory(incarnation, claims[False], claims[True], results, {}, held)

    def wake_at_ms(self) -> int:
        return min(end or orders.FOREVER_MS for end in (self.lease_until_ms, self._above.due_ms))

    def renew(self, until_ms: int, above_until_ms: Iterable[int], now_ms: int) -> None:
        if until_ms > now_ms:
            known_ms = 0 if self.is_lease_guessed else self.lease_until_ms or 0
            self.lease_until_ms, self.is_lease_guessed = max(until_ms, known_ms), False
            self._above.renew(above_until_ms, now_ms)
            self._pass_down()

    def enforce_lease(self, now_ms: int) -> None:
        if self.lease_until_ms is not None and now_ms >= self.lease_until_ms:
            self.evict_all(LEASE_RAN_OUT)
        if self._above.expire(now_ms):
            self._evict(filter(self._has_overstayed, self.by_serial.values()), LEASE_RAN_OUT)
        self._pass_down()

    def evict_all(self, reason: str) -> None:
        self.lease_until_ms = None
        self._evict(self.by_serial.values(), reason)

    def arrive(self, serial: int, record: SubmissionRecord) -> None:
        self.by_serial[serial] = Guest(serial)
        self._emit(Fetch(serial, record))

    def is_awaited(self, serial: int) -> bool:
        """Whether its files are still wanted."""
        guest = self.by_serial.get(serial)
        return guest is not None and not guest.number

    def admit(self, serial: int, record: SubmissionRecord) -> None:
        if self.is_awaited(serial) and record.origin:
            guest = self.by_cluster[record.cluster] = self.by_serial[serial]
            guest.number, guest.cluster = record.cluster, Cluster(record)
            guest.cluster.pace.run_ms = self._run_ms.get(record.origin.cluster)
            self._emit(GuestRecord(serial, record.cluster))
            self._emit(manager.Submitted(guest.cluster))

    def turn_away(self, result: Result) -> None:
        """Nothing need be stored of one that never got a number: sent again, it is new."""
        if self.is_awaited(result.serial):
            del self.by_serial[result.serial]
            self.tell(orders.Progress((), (result,)))

    def recall(self, serials: Iterable[int], *, even_running: bool, fate: State | None) -> None:
        for guest in filter(None, map(self.by_serial.get, serials)):
            if not guest.number and even_running:  # A long transfer is no reason to go back.
                self.turn_away(Result(guest.serial, Outcome.RETURNED))
            if not guest.cluster or guest.is_stopped or (guest.has_started and not even_running):
                continue
            guest.is_recalled, guest.is_stopped = True, even_running
            if not guest.placement:
                self.review(guest)
            elif even_running and fate in (State.CANCELLED, State.HELD):  # For the right signal.
                self._command(guest, Action.HOLD if fate is State.HELD else Action.CANCEL)
            else:
                self._emit(manager.Evicted(guest.cluster, even_running))

    def turn(self, turns: Iterable[tuple[int, int]]) -> None:
        for serial, turn in turns:
            guest = self.by_serial.get(serial)
            if guest and guest.cluster and turn > guest.wanted_turn:
                guest.wanted_turn = turn
                self.turning.add(guest)
                self._command(guest, Action.SUSPEND if turn % 2 else Action.RESUME)

    def forget(self, serials: Iterable[int]) -> None:
        for serial in serials:
            if (guest := self.by_serial.get(serial)) and guest.result:
                del self.by_serial[serial], self.by_cluster[guest.number]
                self._emit(GuestRecord(serial))
                self._emit(Discard(guest.result))

    def review(self, guest: Guest, result: Result | None = None) -> None:
        """Its job may have moved. `result` is that of the attempt that has just closed."""
        if (cluster := guest.cluster) is None:
            return
        if placement := guest.placement:
            self._follow(guest, cluster, placement)
        elif result:
            self._note_run_time(cluster)
            self._end(guest, self._as_seen_upstream(guest, result))
        elif guest.is_recalled or self.is_lease_guessed or cluster.state_of(0) is not State.IDLE:
            self._command(guest, Action.CANCEL)
            self._end(guest, Result(0, Outcome.RETURNED))

    def _pass_down(self) -> None:
        own_ms = self.lease_until_ms + GRACE_MS if self.lease_until_ms else 0
        own_ms *= not self.is_lease_guessed
        ends_ms, before = (own_ms, *self._above.ends_ms)[:MAX_LINKS], self._passed_down
        if ends_ms != before:
            self._passed_down = ends_ms
            is_new = any(end and not old for end, old in zip_longest(ends_ms, before))
            self._emit(manager.Leased(ends_ms, is_urgent=is_new))

    def _has_overstayed(self, guest: Guest) -> bool:
        origin = guest.cluster.record.origin if guest.cluster else None
        return origin is not None and not self._above.cover(origin.links - 1)

    def _evict(self, guests: Iterable[Guest], reason: str) -> None:
        for guest in (chosen := list(guests)):
            guest.lost_because = guest.lost_because or reason
        self.recall([guest.serial for guest in chosen], even_running=True, fate=None)

    def _follow(self, guest: Guest, cluster: Cluster, placement: Placement) -> None:
        if placement.started_at and not guest.has_started:
            guest.has_started = True
            self.tell(orders.Progress((guest.serial,), ()))
        turn = guest.suspension.turn
        if placement.turn % 2 == guest.wanted_turn % 2 and (
            placement.serial not in self._pool.roster.nodes[placement.node].turning
        ):
            turn = guest.wanted_turn
            self.turning.discard(guest)
        since_ms = 0 if cluster.state_of(0) is State.SUSPENDED else None
        if (now := orders.Suspension(guest.serial, turn, since_ms=since_ms)) != guest.suspension:
            guest.suspension = now
            self.tell(orders.Progress((), (), (now,)))

    def _as_seen_upstream(self, guest: Guest, result: Result) -> Result:
        if result.outcome is not Outcome.STOPPED:
            return result
        if guest.lost_because:
            return replace(result, outcome=Outcome.LOST, message=guest.lost_because)
        if guest.is_stopped:
            return result
        return replace(result, outcome=Outcome.EVICTED, message="its site stopped it")

    def _note_run_time(self, cluster: Cluster) -> None:
        if cluster.pace.run_ms and cluster.record.origin:
            self._run_ms.pop(cluster.record.origin.cluster, None)
            self._run_ms[cluster.record.origin.cluster] = cluster.pace.run_ms
            if len(self._run_ms) > MAX_RUN_TIMES:
                del self._run_ms[next(iter(self._run_ms))]

    def _end(self, guest: Guest, result: Result) -> None:
        guest.cluster, guest.result = None, result
        self.turning.discard(guest)
        self._emit(GuestRecord(guest.serial, guest.number, result))
        self.tell(orders.Progress((), (replace(result, serial=guest.serial),)))

    def _command(self, guest: Guest, action: Action) -> None:
        if guest.cluster:
            cause = _RECALLED if action in (Action.CANCEL, Action.HOLD) else None
            self._emit(manager.Commanded(guest.cluster, action, RangeSet.span(0, 1), cause=cause))
