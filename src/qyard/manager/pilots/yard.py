"""Keeps users' pilots in step with their waiting jobs, and nodes and tokens with the pilots."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from random import SystemRandom

from qyard.grid.demand import heads_of, wants_of
from qyard.grid.fleet import Effect, Fleet, Reap, Revoke
from qyard.grid.foresight import Foresight, with_lesson
from qyard.grid.plan import Supply, plan
from qyard.manager.doors.credentials import Credentials
from qyard.manager.engine import Engine
from qyard.manager.files.undelivered import PRESENT_FOR_S
from qyard.manager.pacing import Turns
from qyard.model.pilots import Pilot, PilotRecord, Source, SourceState
from qyard.scheduling.manager import Expelled, Forgotten, Reaped

LOOK_EVERY_S = 0.25  # At most, and only after a change or while there are pilots.
REST_FACTOR = 20  # So that looking takes no more than that part of the manager's time.
TIMERS_EVERY_S = 1
RETURN_WITHIN_S = 3  # The nodes of a manager that has just started.
SLOW_QUEUE_S = 300  # Then other sources stop counting on the pilot.


class Berth:
    """One source, and what is known of it only while this manager runs."""

    def __init__(self, fleet: Fleet, foresight: Foresight) -> None:
        self.fleet, self.foresight = fleet, foresight
        self.stirred = asyncio.Event()
        self.courier, self.seen_s = "", -float("inf")
        self.departed: set[str] = set()  # Nodes that have left, of pilots that are still listed.

    @property
    def is_tended(self) -> bool:
        return time.monotonic() - self.seen_s < PRESENT_FOR_S


class PilotYard:
    def __init__(self, engine: Engine, credentials: Credentials, stored: list[PilotRecord]) -> None:
        self.berths: dict[str, Berth] = {}
        self.by_owner: dict[str, list[Berth]] = {}
        self._engine, self._core, self._credentials = engine, engine.core, credentials
        self._changed, self._began_s = asyncio.Event(), time.monotonic()
        sources = {one.source.id: one.source for one in stored if one.source}
        pilots: dict[str, list[Pilot]] = {source: [] for source in sources}
        for pilot in filter(None, (one.pilot for one in stored)):
            pilots[pilot.source].append(pilot)
        for state in sorted(filter(None, (one.state for one in stored)), key=lambda s: s.added_at):
            self._moor(sources[state.id], state, pilots[state.id])
        engine.stir_pilots = self.stir

    def stir(self) -> None:
        if self.berths:
            self._changed.set()

    def add(self, source: Source, state: SourceState) -> None:
        self._engine.save(PilotRecord(source.id, source=source))
        self._engine.save(PilotRecord(source.prefix, state=state))
        self._moor(source, state, ())

    async def run(self) -> None:
        has_timers = False
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TIMERS_EVERY_S if has_timers else None):
                    await self._changed.wait()
            self._changed.clear()
            began_s, turns = time.thread_time(), Turns()
            # Before the look, or a pause that ends during it would be followed by none.
            has_timers = any(_has_timers(one) or self._is_early() for one in self.berths.values())
            for owner in list(self.by_owner):
                await self._look(owner, turns)
            spent_s = time.thread_time() - began_s
            await asyncio.sleep(min(max(LOOK_EVERY_S, REST_FACTOR * spent_s), 10))

    def observe(self, berth: Berth) -> None:
        """Takes note of what its pilots' nodes have done."""
        fleet, now, connected = berth.fleet, time.time(), set()
        for mark, pilot in list(fleet.live.items()):
            if not (node := self._core.roster.nodes.get(mark)):
                continue
            if node.session is not None:
                connected.add(mark)
            if node.has_worked or node.serves or (node.ad and node.session is None):
                if node.ad and not pilot.has_joined:
                    fleet.note(learned=with_lesson(fleet.state.learned, node), learned_at=now)
                fleet.see(mark, has_worked=node.has_worked, now=now)
                if node.session is None and node.ad and mark not in berth.departed:
                    fleet.visits.expect_news(now)
                    berth.departed.add(mark)
        berth.departed &= fleet.live.keys() - connected
        if berth.foresight.learned_at != fleet.state.learned_at:
            berth.foresight = Foresight(self._core, fleet.source, fleet.state)

    def _moor(self, source: Source, state: SourceState, pilots: Iterable[Pilot]) -> None:
        fleet = Fleet(source, state, pilots, self._perform, SystemRandom())
        berth = self.berths[source.id] = Berth(fleet, Foresight(self._core, source, state))
        self.by_owner.setdefault(state.owner, []).append(berth)
        self.stir()

    async def _look(self, owner: str, turns: Turns) -> None:
        berths = self.by_owner[owner].copy()
        for berth in berths:
            self.observe(berth)
            if not berth.fleet.state.is_removed:
                await turns.finish(berth.foresight.study(heads_of(self._core, owner)))
            if berth.foresight.is_behind:
                self.stir()
        now, active = time.time(), [one for one in berths if not one.fleet.state.is_removed]
        wants = wants_of(self._core, owner, {b.fleet.source.id: b.foresight for b in active})
        shares = plan(wants, [_supply(berth, now) for berth in active])
        roster = self._core.roster
        is_early = self._is_early() and len(roster.nodes) > len(roster.sessions)
        for berth in berths:
            useful, more = shares.get(berth.fleet.source.id, (0, 0))
            has_work = any(berth.fleet.source.id in want.seats for want in wants)
            berth.fleet.steer(useful, 0 if is_early else more, now, has_work=has_work)
            self._tidy(berth)
            berth.stirred.set()

    def _is_early(self) -> bool:
        return time.monotonic() - self._began_s < RETURN_WITHIN_S

    def _tidy(self, berth: Berth) -> None:
        fleet, nodes = berth.fleet, self._core.roster.nodes
        for mark in fleet.ended:
            if mark in nodes and not nodes[mark].attempts:
                self._engine.step(Forgotten(mark))
        if fleet.tidy(nodes):
            del self.berths[fleet.source.id]
            self.by_owner[owner := fleet.state.owner].remove(berth)
            if not self.by_owner[owner]:
                del self.by_owner[owner]

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Revoke(pilot):
                self._credentials.discard(pilot.token)
                if (node := self._core.roster.nodes.get(pilot.mark)) and node.session is not None:
                    self._engine.step(Expelled(node.session))
            case Reap(pilot):
                self._engine.step(Reaped(pilot.mark))
            case _:
                self._engine.save(effect)


def _has_timers(berth: Berth) -> bool:
    fleet = berth.fleet
    return bool(fleet.live) or time.time() < fleet.retry_at


def _supply(berth: Berth, now: float) -> Supply:
    fleet, coming = berth.fleet, berth.fleet.coming
    prompt = sum(now - one.created_at < SLOW_QUEUE_S and one.phase != "doubtful" for one in coming)
    room = fleet.room(now) if berth.is_tended else 0
    return Supply(fleet.source.id, berth.foresight.size, len(coming), prompt, room)
