"""The nodes, their sessions and their leases."""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import filterfalse, islice
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from qyard.model import gangs
from qyard.model.attempts import Use
from qyard.model.messages import NAME_TAKEN, ToNode
from qyard.model.orders import FOREVER_MS
from qyard.model.records import NodeRecord, Placement
from qyard.scheduling.effects import Admit, Close, Effect, Send
from qyard.scheduling.node_view import NodeView

SMALL_UP_TO = 64  # Nodes. In such a pool each job is tried on all of them.
MAX_PENDING_PER_NAME = 8
MAX_PENDING_NAMES = 20_000
SITE_MARGIN_MS = 6_000  # A site has its nodes stop the jobs, which get their grace period.


class Hello(Struct, frozen=True):
    """A handshake that proved a token and the node's own key. It may be a replay."""

    session: int
    name: str
    key: bytes
    address: tuple[str, int] | None = None
    only_owner: str = ""
    leaseless: bool = False
    is_site: bool = False


def margin_ms(lease_ms: int) -> int:
    """Covers the time to kill a job, and clocks that run at different rates."""
    return 1_000 + lease_ms // 50


class Roster:
    def __init__(self, emit: Callable[[Effect], None], rng: Random) -> None:
        self.nodes: dict[str, NodeView] = {}
        self.sessions: dict[int, NodeView] = {}
        self.pending: dict[int, Hello] = {}
        self.changed: dict[NodeView, None] = {}  # Those that every shape should be considered for.
        self.answered: dict[NodeView, None] = {}  # Those of them whose news is about an offer.
        self._pending_by_name: dict[str, list[int]] = {}
        self._alarms: list[tuple[int, str]] = []
        self._emit, self._rng = emit, rng

    @property
    def is_large(self) -> bool:
        return len(self.sessions) > SMALL_UP_TO

    def restore(self, record: NodeRecord, now_ms: int) -> None:
        node = self.nodes[record.name] = NodeView(record, self._rng)
        self._extend(node, record.lease_ms, now_ms)

    def greet(self, hello: Hello) -> None:
        if self._is_taken(hello):
            self._emit(Admit(hello.session, NAME_TAKEN))
            return
        self.pending[hello.session] = hello
        queue = self._pending_by_name.setdefault(hello.name, [])
        queue.append(hello.session)
        self._void(hello.name, len(queue) - MAX_PENDING_PER_NAME)
        if len(self._pending_by_name) > MAX_PENDING_NAMES:
            self._void(next(iter(self._pending_by_name)), MAX_PENDING_PER_NAME)
        self._emit(Admit(hello.session))

    def confirm(self, session: int) -> NodeView | None:
        """Makes a pending session count, now that the node has spoken in it."""
        hello = self.pending.pop(session)
        queue = self._pending_by_name[hello.name]
        older = queue.index(session)
        del queue[older]
        # Voided only now: were a mere hello enough, a replayed one could keep a node out.
        self._void(hello.name, older)
        if self._is_taken(hello):
            self._emit(Close(session))
            return None
        node = self.nodes.get(hello.name)
        if node is None:
            node = self.nodes[hello.name] = NodeView(NodeRecord(hello.name, b"", 0), self._rng)
        self.hang_up(node)
        lease_ms = None if hello.leaseless else node.record.lease_ms
        standing = (node.record.drained, hello.is_site, node.record.is_pilot)
        self._record(node, NodeRecord(hello.name, hello.key, lease_ms, hello.address, *standing))
        node.session, node.only_owner, node.version = session, hello.only_owner, 0
        node.beat_ms = -1
        self.sessions[session] = node
        return node

    def hang_up(self, node: NodeView) -> None:
        if node.session is not None:
            self._emit(Close(node.session))
            del self.sessions[node.session]
            self.changed[node] = None
        node.session = None
        node.unpair()
        node.templates.clear()
        node.repeat.reset()

    def forget(self, node: NodeView) -> None:
        self.hang_up(node)
        del self.nodes[node.name]
        self._emit(NodeRecord(node.name, b"", 0))

    def drain(self, node: NodeView, drained: bool) -> None:
        self._record(node, replace(node.record, drained=drained))
        self.changed[node] = None

    def note_kind(self, node: NodeView, *, is_pilot: bool) -> None:
        self._record(node, replace(node.record, is_pilot=is_pilot))

    def renew(self, node: NodeView, lease_ms: int, now_ms: int) -> int | None:
        """Extends the node's lease, and returns its length."""
        granted_ms = None if node.record.lease_ms is None else lease_ms
        # After the setting was lowered, the record keeps the longer lease until that has run out.
        if self._extend(node, granted_ms, now_ms) and granted_ms != node.record.lease_ms:
            self._record(node, replace(node.record, lease_ms=granted_ms))
        return granted_ms

    def next_changed(self, most: int) -> dict[NodeView, None]:
        """Those that have waited longest, and all that have answered, before that goes stale."""
        return dict.fromkeys(islice(self.changed, most)) | self.answered

    def take_changed(self, most: int) -> dict[NodeView, None]:
        taken, self.answered = self.next_changed(most), {}
        self.changed = dict.fromkeys(filterfalse(taken.__contains__, self.changed))
        return taken

    def use_of(self, placement: Placement) -> Use | None:
        def lately(one: Placement) -> Use | None:
            node = self.nodes.get(one.node)
            opened = node.attempts.get(one.serial) if node else None
            return opened.use if opened else None

        return gangs.use_of(placement, lately)

    def send(self, node: NodeView, message: ToNode) -> None:
        if node.session is not None:
            self._emit(Send(node.session, message))

    def set_alarm(self, node: NodeView, at_ms: int) -> None:
        if at_ms < node.alarm_ms:
            node.alarm_ms = at_ms
            heappush(self._alarms, (at_ms, node.name))

    def wake_at_ms(self) -> int | None:
        return self._alarms[0][0] if self._alarms else None

    def due(self, now_ms: int) -> Iterator[NodeView]:
        while self._alarms and self._alarms[0][0] <= now_ms:
            at_ms, name = heappop(self._alarms)
            if (node := self.nodes.get(name)) and node.alarm_ms == at_ms:
                node.alarm_ms = FOREVER_MS
                yield node

    def _extend(self, node: NodeView, lease_ms: int | None, now_ms: int) -> bool:
        expires_ms = FOREVER_MS if lease_ms is None else now_ms + lease_ms + margin_ms(lease_ms)
        expires_ms += SITE_MARGIN_MS * node.is_site
        if expires_ms < node.expires_ms:
            return False
        node.expires_ms = expires_ms
        self.set_alarm(node, expires_ms)
        return True

    def _record(self, node: NodeView, record: NodeRecord) -> None:
        if record != node.record:
            node.record = record
            self._emit(record)

    def _is_taken(self, hello: Hello) -> bool:
        return hello.name in self.nodes and self.nodes[hello.name].record.key != hello.key

    def _void(self, name: str, oldest: int) -> None:
        queue = self._pending_by_name[name]
        for _ in range(min(oldest, len(queue))):
            self._emit(Close(self.pending.pop(queue.pop(0)).session))
        if not queue:
            del self._pending_by_name[name]
