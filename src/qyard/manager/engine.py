"""The scheduling core on the event loop: it is stepped here, and its effects go to the journal."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from random import Random, SystemRandom

from msgspec.structs import replace

from qyard.host.clock import boot_ms
from qyard.host.logs import about
from qyard.host.loop import crash
from qyard.host.pacer import Pacer
from qyard.manager.cadence import Cadence
from qyard.manager.journal import Journal
from qyard.manager.store import Store
from qyard.model.messages import Heartbeat, Renewal, Report, Usage
from qyard.model.progress import NodeProgress
from qyard.model.records import (
    DeliveryRecord,
    JobRecord,
    NodeRecord,
    Record,
    ResultRecord,
    StatesRecord,
)
from qyard.scheduling.effects import Admit, Befell, Close, Effect, Log, Send
from qyard.scheduling.manager import Event, Heard, Manager, Submitted, Ticked
from qyard.scheduling.rules import Rules

ROUTINE_TICK_MS = 200

_KEEPING_IN_TOUCH = (Heartbeat, Usage)
_FOR_NODES = (Send, Admit, Close)
_HEARD = (DeliveryRecord, StatesRecord)
_WATCHED = (JobRecord, DeliveryRecord, StatesRecord, NodeProgress)

log = logging.getLogger(__name__)


class Watch:
    """Which of some submissions have changed since the watcher last looked."""

    def __init__(self) -> None:
        self.touched: set[int] = set()
        self.stirred = asyncio.Event()

    async def next(self) -> set[int]:
        await self.stirred.wait()
        self.stirred.clear()
        touched, self.touched = self.touched, set()
        return touched


class Engine:
    def __init__(self, store: Store, rules: Rules) -> None:
        recovered = store.recover()
        self.core = Manager(rules, recovered, Random(), boot_ms(), SystemRandom())
        self._stored_nodes = {record.name: record for record in recovered.nodes}
        self.journal = Journal(store, self._committed)
        self.to_nodes: Callable[[Send | Admit | Close], None] = lambda effect: None
        self.on_record: Callable[[DeliveryRecord | StatesRecord], None] = lambda record: None
        self.on_commit: Callable[[list[Record]], None] = lambda records: None
        self.on_event: Callable[[Befell], None] = lambda effect: None
        self.on_step: Callable[[Event, list[Effect]], None] | None = None
        self.before_tick: Callable[[], None] = lambda: None
        self.after_tick: Callable[[], None] = lambda: None
        self.stir_pilots: Callable[[], None] = lambda: None
        self.wants_tick: Callable[[], bool] = lambda: False
        # By submission: told of each change at once, and so before its commit.
        self.followers: dict[int, Callable[[], None]] = {}
        self._watches: dict[int, set[Watch]] = {}
        self._cadence, self._pacer = Cadence(), Pacer(self._tick)
        self._pacer.soon()

    def step(self, event: Event) -> None:
        is_stalled = self.journal.trouble
        if is_stalled and isinstance(event, Heard) and isinstance(event.message, Report):
            return  # Its node repeats it.
        try:
            effects = self.core.step(event, boot_ms())
        except Exception as error:  # A route's handler would swallow it and carry on.
            crash(error)
        for effect in effects:
            if (type(effect) is JobRecord and not self.followers) or type(effect) is ResultRecord:
                self.journal.save(effect)
            elif is_stalled and isinstance(effect, Send | Admit):
                self._keep_in_touch(effect)
            elif isinstance(effect, _FOR_NODES):
                self.journal.then(partial(self.to_nodes, effect))
            elif isinstance(effect, Log):
                log.info("%s", effect.text, extra=about(f"node_{effect.event}", node=effect.node))
            elif isinstance(effect, Befell):
                self.on_event(effect)
            else:
                self.journal.save(effect)
                if isinstance(effect, _HEARD):
                    self.on_record(effect)
                if self.followers and isinstance(effect, _WATCHED):
                    self.tell_follower(effect.cluster)
        if type(event) is Submitted and not (
            event.cluster.record.node or event.cluster.record.origin
        ):
            self._cadence.note_submitted(boot_ms())
            self.journal.then(self._note_stored)
        if self.on_step:
            self.on_step(event, effects)
        elif self._is_routine(event, effects):
            self.journal.flush()
            return
        self._pacer.soon()

    def save(self, record: Record) -> None:
        """One that the core has no part in."""
        self.journal.save(record)
        if isinstance(record, DeliveryRecord):
            self.tell_follower(record.cluster)
        self._pacer.soon()

    def tell_follower(self, cluster: int) -> None:
        if follower := self.followers.get(cluster):
            follower()

    def tick_soon(self) -> None:
        self._pacer.soon()

    @contextlib.contextmanager
    def watching(self, clusters: Iterable[int]) -> Iterator[Watch]:
        watch, watched = Watch(), set(clusters)
        if boot_ms() < self._cadence.next_ms:
            self._cadence.note_waiter()
            self._pacer.soon()
        for cluster in watched:
            self._watches.setdefault(cluster, set()).add(watch)
        try:
            yield watch
        finally:
            for cluster in watched:
                self._watches[cluster].remove(watch)
                if not self._watches[cluster]:
                    del self._watches[cluster]

    def stir(self, cluster: int) -> None:
        for watch in self._watches.get(cluster, ()):
            watch.touched.add(cluster)
            watch.stirred.set()

    def _keep_in_touch(self, effect: Send | Admit) -> None:
        """In a stall, nodes get only the leases that the store would honour. All else is lost."""
        if isinstance(effect, Admit):
            self.to_nodes(effect)
        elif isinstance(renewal := effect.message, Renewal):
            node = self.core.roster.sessions.get(effect.session)
            stored = self._stored_nodes.get(node.name) if node else None
            if node and stored and stored.key == node.record.key:
                lengths = (ms for ms in (stored.lease_ms, renewal.lease_ms) if ms is not None)
                renewal = replace(renewal, lease_ms=min(lengths, default=None))
                self.to_nodes(Send(effect.session, renewal))

    def _is_routine(self, event: Event, effects: list[Effect]) -> bool:
        """Whether a node has only kept in touch. That needs no tick of its own."""
        if not (isinstance(event, Heard) and isinstance(event.message, _KEEPING_IN_TOUCH)):
            return False
        if (
            self.core.is_stirred
            or self.core.present.now_ms >= self._cadence.ticked_ms + ROUTINE_TICK_MS
        ):
            return False
        return all(isinstance(one, Send) and isinstance(one.message, Renewal) for one in effects)

    def _note_stored(self) -> None:
        self._cadence.note_stored(now_ms := boot_ms())
        if now_ms < self._cadence.next_ms:  # It may have come nearer.
            self._pacer.soon()

    def _tick(self) -> int | None:
        if boot_ms() < self._cadence.next_ms:
            self.journal.flush()
            return self._cadence.next_ms
        began_s = time.thread_time()
        self.before_tick()
        self.step(Ticked(time.time()))
        work_ms = (time.thread_time() - began_s) * 1000
        self._cadence.note_pass(len(self.core.roster.nodes), work_ms, boot_ms())
        self.journal.flush()
        self.after_tick()
        self.stir_pilots()
        return boot_ms() if self.wants_tick() else self.core.wake_at_ms()

    def _committed(self, records: list[Record]) -> None:
        for node in [record for record in records if type(record) is NodeRecord]:
            if node.key:
                self._stored_nodes[node.name] = node
            else:
                self._stored_nodes.pop(node.name, None)
        self.on_commit(records)
        if self._watches:
            for cluster in {r.cluster for r in records if isinstance(r, _WATCHED)}:
                self.stir(cluster)
