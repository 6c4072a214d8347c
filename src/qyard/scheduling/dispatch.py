"""Which waiting jobs are offered and assigned to which nodes.

A pass looks only at what has changed since the last: changed shapes against every node, and
changed nodes against every shape.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from qyard.model import messages
from qyard.model.orders import FOREVER_MS
from qyard.model.resources import times_it_fits
from qyard.scheduling.assignments import Assignments
from qyard.scheduling.backlog import Backlog
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.lineup import FIRST, LAST, Lane, Order, Shape
from qyard.scheduling.node_view import NodeView, Pairing, Stance
from qyard.scheduling.roster import Roster

OFFERS_AT_ONCE = 3
OFFER_PATIENCE_MS = 200
LONGEST_OFFER_REPEAT_MS = 5_000
# A job given to a dead node waits out the lease, so a node that has been quiet is asked first.
ASK_AGAIN_AFTER_QUIET_MS = 2_000
AHEAD_MS = 250  # How much work each slot may have waiting.
MAX_AHEAD_PER_SLOT = 64
MAX_AHEAD_PER_NODE = 1_024
MAX_LANES_RANKED = 100  # A node's own Rank picks among this many, from the front of the queue.


class Dispatcher:
    def __init__(self, backlog: Backlog, roster: Roster, assignments: Assignments) -> None:
        self._backlog, self._roster, self._assignments = backlog, roster, assignments
        self._lineup = backlog.lineup
        self.shared_files = False
        self._now_ms, self._wall_s = 0, 0.0

    def run(self, now_ms: int, wall_s: float) -> None:
        self._now_ms, self._wall_s = now_ms, wall_s
        news, self._backlog.changed = self._backlog.changed, set()
        changed, self._roster.changed = self._roster.changed, {}
        if not self._lineup.heads:
            return
        earliest, self._lineup.earliest_new = self._lineup.earliest_new, LAST
        if earliest != LAST:
            for node in self._roster.sessions.values():
                node.parked_before = min(node.parked_before, earliest)
        nodes = self._roster.sessions.values() if news else changed
        spare = [node for node in nodes if self._has_room(node)]
        for node in spare:
            self._pass_parked(node)
        # Each round gives every node a turn at the waiting jobs that its own Rank likes best.
        liked, ends = {}, {}
        for node in spare:
            if "Rank" in node.ad:
                liked[node], ends[node] = self._liked_ranks(node)
        while spare:
            wanted = {node: ranks.pop() for node, ranks in liked.items() if ranks}
            self._fill(spare, changed, news, wanted, ends)
            spare = [n for n in spare if liked.get(n) and self._has_room(n) and self._is_free(n)]
        for node in changed:
            self._send_ahead(node)

    def hear(
        self, node: NodeView, answer: messages.Volunteer | messages.Decline, now_ms: int
    ) -> None:
        pairing = node.pairings.get(answer.shape)
        if answer.version != node.version or pairing is None:
            return
        if isinstance(answer, messages.Volunteer):
            if pairing.stance is not Stance.OFFERED:
                return
            pairing.stance, pairing.count = Stance.VOLUNTEERED, answer.count
            pairing.until_ms, pairing.offers = FOREVER_MS, 0
        else:
            pairing.stance = Stance.PARKED
            pairing.until_ms = FOREVER_MS if answer.retry_ms is None else now_ms + answer.retry_ms
            self._roster.set_alarm(node, pairing.until_ms)
        node.answer_due_ms = 0
        self._roster.changed[node] = None

    def _has_room(self, node: NodeView) -> bool:
        serves = node.session is not None and node.profile.accepting
        return serves and node.free.get("cpus", 0) > 0 and self._lineup.may_fit(node.free)

    def _is_free(self, node: NodeView) -> bool:
        """Whether its room is not being kept for an offer."""
        return self._now_ms >= node.answer_due_ms

    def _pairing(self, node: NodeView, shape: Shape) -> Pairing | None:
        """None while the pair is parked."""
        pairing = node.pairing(shape, self.shared_files, self._now_ms, self._wall_s)
        if pairing.stance is Stance.PARKED:
            self._roster.set_alarm(node, pairing.until_ms)
            return None
        return pairing

    def _pass_parked(self, node: NodeView) -> None:
        if self._now_ms >= node.parked_until_ms:
            node.parked_before, node.parked_until_ms = FIRST, FOREVER_MS
        start, node.parked_before = node.parked_before, LAST
        for lane in self._lineup.heads_from(start):
            if self._pairing(node, lane.shape):
                node.parked_before = lane.order
                break
            node.parked_until_ms = min(node.parked_until_ms, node.pairings[lane.shape.id].until_ms)
        self._roster.set_alarm(node, node.parked_until_ms)

    def _unparked(self, node: NodeView) -> Iterator[tuple[Lane, Pairing]]:
        for lane in self._lineup.ready_from(node.parked_before):
            if pairing := self._pairing(node, lane.shape):
                yield lane, pairing

    def _liked_ranks(self, node: NodeView) -> tuple[list[float], Order]:
        """The node's Ranks of the jobs that fit it now, and how far along the queue it looked."""
        ranks = set()
        fitting = (p for p in self._unparked(node) if times_it_fits(p[0].shape.requests, node.free))
        for number, (lane, pairing) in enumerate(fitting, 1):
            ranks.add(pairing.node_rank)
            if number == MAX_LANES_RANKED:
                return sorted(ranks), lane.order
        return sorted(ranks), LAST

    def _fill(
        self,
        spare: list[NodeView],
        changed: dict[NodeView, None],
        news: set[Shape | Cluster],
        wanted: dict[NodeView, float],
        ends: dict[NodeView, Order],
    ) -> None:
        start = FIRST
        while free := [node for node in spare if self._is_free(node)]:
            start = max(start, min(node.parked_before for node in free))
            end = max(ends.get(node, LAST) for node in free)
            spare_changed = [node for node in spare if node in changed]
            for lane in self._lineup.ready_from(start):
                if lane.order > end:
                    return
                is_new = lane.shape in news or lane.cluster in news
                if found := self._candidates(
                    lane.shape, spare if is_new else spare_changed, wanted
                ):
                    self._place(lane, found)
                    break
            else:
                return
            start = (*lane.order, 0)
            spare = [node for node in spare if self._has_room(node)]

    def _candidates(
        self, shape: Shape, nodes: Iterable[NodeView], wanted: dict[NodeView, float]
    ) -> list[tuple[NodeView, Pairing, int]]:
        """The nodes with room for the shape, best job Rank first."""
        found = []
        for node in nodes:
            pairing = self._pairing(node, shape)
            if pairing is None or pairing.node_rank != wanted.get(node, pairing.node_rank):
                continue
            quiet = self._now_ms - node.heard_ms > ASK_AGAIN_AFTER_QUIET_MS
            if pairing.stance is Stance.VOLUNTEERED and quiet:
                pairing.stance = Stance.UNASKED
            if room := times_it_fits(shape.requests, node.free):
                found.append((node, pairing, room))
        found.sort(key=lambda c: (-c[1].job_rank, c[1].stance is not Stance.VOLUNTEERED, -c[2]))
        return found

    def _place(self, lane: Lane, candidates: list[tuple[NodeView, Pairing, int]]) -> None:
        asked = 0  # Nodes whose answer is awaited, and their room.
        asked_room = 0
        for node, pairing, room in candidates:
            if asked >= OFFERS_AT_ONCE and asked_room >= lane.available():
                break
            if pairing.stance is not Stance.VOLUNTEERED:
                self._offer(node, lane, pairing)
            if not self._is_free(node):
                asked, asked_room = asked + 1, asked_room + room
            elif pairing.stance is Stance.VOLUNTEERED:
                count = min(room, pairing.count, lane.available() - asked_room)
                if count > 0:
                    self._assignments.assign(node, lane, count, self._now_ms, ahead=False)
                if lane.available() <= 0:
                    return
        if asked:  # When they answer or fail to, the nodes passed over must be considered again.
            self._backlog.changed.add(lane.shape)

    def _offer(self, node: NodeView, lane: Lane, pairing: Pairing) -> None:
        now_ms, shape = self._now_ms, lane.shape
        if not self._is_free(node):
            return
        if pairing.stance is Stance.OFFERED and now_ms < pairing.until_ms:
            self._roster.set_alarm(node, pairing.until_ms)
            return
        if not pairing.offers:
            node.answer_due_ms = now_ms + OFFER_PATIENCE_MS
        delay_ms = min(OFFER_PATIENCE_MS << min(pairing.offers, 8), LONGEST_OFFER_REPEAT_MS)
        pairing.stance, pairing.until_ms = Stance.OFFERED, now_ms + delay_ms
        pairing.offers += 1
        self._roster.set_alarm(node, pairing.until_ms)
        offer = messages.Offer(shape.id, shape.text, shape.requests, len(lane.waiting))
        self._roster.send(node, offer)

    def _send_ahead(self, node: NodeView) -> None:
        if not (node.profile.accepting and any(map(_is_short, node.by_lane))):
            return
        lane = self._next_lane(node)
        if lane is None or lane not in node.by_lane or not _is_short(lane):
            return
        pairing, requests = node.pairings[lane.shape.id], lane.shape.requests
        slots = min(pairing.count, times_it_fits(requests, node.profile.resources))
        leaves_cpus = slots * requests["cpus"] < node.profile.resources["cpus"]
        if pairing.stance is not Stance.VOLUNTEERED or (leaves_cpus and self._lineup.heads[1:2]):
            return  # Waiting attempts count against the node's room, and would keep others out.
        per_slot = min(int(AHEAD_MS / (lane.cluster.run_ms or AHEAD_MS)), MAX_AHEAD_PER_SLOT)
        limit = slots + min(slots * per_slot, MAX_AHEAD_PER_NODE)
        count = min(limit - node.by_lane[lane], lane.available())
        if count > 0:
            self._assignments.assign(node, lane, count, self._now_ms, ahead=True)

    def _next_lane(self, node: NodeView) -> Lane | None:
        """The lane that would get the node's next free slot."""
        self._pass_parked(node)
        first = islice(self._unparked(node), MAX_LANES_RANKED if "Rank" in node.ad else 1)
        best = max(first, key=lambda pair: pair[1].node_rank, default=None)
        return best[0] if best else None


def _is_short(lane: Lane) -> bool:
    # A job that may not run twice would fail if its node vanished while it only waited there.
    run_ms = lane.cluster.run_ms
    is_short = lane.template.job.rerun and run_ms is not None and run_ms <= AHEAD_MS
    return is_short and lane.available() > 0
