"""Tells a broker how a submission would fare here. Nothing is queued."""

import asyncio
import hashlib
import socket
import time
from typing import Any, NamedTuple

from msgspec.structs import asdict

from qyard.classad import as_rank, parse_expr
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.pacing import Turns
from qyard.manager.queue.allowances import Allowances
from qyard.manager.queue.canvassing import Canvassing
from qyard.manager.queue.forewarning import AwaitsPilots
from qyard.manager.queue.listings import Json, is_silent
from qyard.manager.sessions.gateway import Gateway
from qyard.model.appraisals import MAX_SAMPLES, Appraisal, Inquiry
from qyard.model.errors import InputError, RefusedError
from qyard.model.messages import Volunteer
from qyard.model.records import SubmissionRecord
from qyard.model.resources import times_it_fits
from qyard.model.states import State
from qyard.model.validation import check_submission
from qyard.scheduling import gang_prospects, prospects
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.diagnosis import JOB, SITE, Diagnosis, Refusal, known_nodes
from qyard.scheduling.matcher import share_files, without
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.seating import seats_on

EXAMINE_WITHIN_S = 1  # In a huge pool the figures are those of the nodes seen by then.
GIVE_UP_AFTER_S = 8
NODES_RETURN_WITHIN_S = 1.5
MAX_CAUSES = 3
MAX_CAUSE_CHARS = 200

_RANK = parse_expr("MY.Rank")
_UNSEEN = "it is not known to see this host's files; --sandbox would carry them"


class _Room(NamedTuple):
    nodes: int
    rank: float
    slots: int
    free: int


_NO_PROMISE = _Room(0, 0, 0, 0)


class Appraising:
    def __init__(
        self,
        engine: Engine,
        gateway: Gateway,
        catalog: Catalog,
        allowances: Allowances,
        awaits_pilots: AwaitsPilots,
        fingerprint: bytes,
    ) -> None:
        self._engine, self._core, self._catalog = engine, engine.core, catalog
        self._allowances, self._fingerprint = allowances, fingerprint
        self._awaits_pilots, self._began_s = awaits_pilots, time.monotonic()
        self._canvassing = Canvassing(engine.core, gateway)

    async def appraise(self, inquiry: Inquiry, caller: Caller) -> Json:
        identity = hashlib.sha256(self._fingerprint + caller.name.encode()).hexdigest()[:32]
        if inquiry.key and await self._has_key(caller.name, inquiry.key):
            return asdict(Appraisal(identity, has_key=True))
        while time.monotonic() < self._began_s + NODES_RETURN_WITHIN_S and not self._serving():
            await asyncio.sleep(0.02)  # It may have been started for this very question.
        try:
            room = await self._room(inquiry, caller)
        except RefusedError as error:
            return asdict(Appraisal(identity, refusal=error.cause))
        waiting = sum(len(one.states[State.IDLE]) for one in self._catalog.live.values())
        return asdict(Appraisal(identity, **room._asdict(), waiting=waiting))

    async def _has_key(self, owner: str, key: str) -> bool:
        return bool(await self._catalog.read_committed(lambda s: s.cluster_with_key(owner, key)))

    def _serves(self, node: NodeView) -> bool:
        return node.serves and not is_silent(node, self._engine)

    def _serving(self) -> list[NodeView]:
        return list(filter(self._serves, known_nodes(self._core)))

    async def _room(self, inquiry: Inquiry, caller: Caller) -> _Room:
        """Of several kinds of job, each figure is that of the kind which is worst off."""
        if inquiry.samples is None:
            nodes = self._serving()
            cpus = sum(node.profile.resources.get("cpus", 0) for node in nodes)
            free = sum(max(0, node.free.get("cpus", 0)) for node in nodes)
            return _Room(sum(map(_nodes_in, nodes)), 0, cpus, free)
        samples = check_submission(inquiry.samples)
        cluster = Cluster(SubmissionRecord(0, caller.name, int(time.time()), samples))
        if cluster.size > MAX_SAMPLES or inquiry.count < 1:
            raise InputError(f"an inquiry has from 1 to {MAX_SAMPLES} jobs as samples")
        self._allowances.require(caller.name, inquiry.count)
        began_s = time.monotonic()
        rooms = [
            await self._room_for(cluster, proc, inquiry.is_at_home, began_s)
            for proc in range(cluster.size)
        ]
        return _Room(*map(min, zip(*rooms, strict=True)))

    async def _room_for(
        self, cluster: Cluster, proc: int, is_at_home: bool, began_s: float
    ) -> _Room:
        never, reached = prospects.limits_in_the_way(self._core, cluster, proc)
        if never:
            raise RefusedError("; ".join(never))
        diagnosis = Diagnosis(self._core, cluster, proc)
        known = known_nodes(self._core)
        if diagnosis.trusts_shared_files and not (is_at_home or _is_among(diagnosis, known)):
            raise RefusedError(_UNSEEN)
        nodes, refusal = [node for node in known if not node.is_site], ""
        ranks, parallel = await self._examine(diagnosis, nodes, began_s), diagnosis.spec.parallel
        if ranks and parallel and len(diagnosis.refusals) == len(nodes):
            refusal = "; ".join(gang_prospects.shortfall(diagnosis, parallel, [*ranks]))
        rooms = await self._rooms_at([n for n in known if n.is_site], diagnosis, cluster, proc)
        if ranks and not refusal:
            rooms.append(self._own_room(diagnosis, ranks))
        elif not (rooms or await self._awaits_pilots(cluster, proc, Turns(GIVE_UP_AFTER_S))):
            raise RefusedError(refusal or _why_not(diagnosis))
        # A pilot that is yet to start has promised no room.
        rooms = [room for room in rooms if room.slots] or rooms[-1:] or [_NO_PROMISE]
        counts, bests, slots, free = zip(*rooms, strict=True)
        return _Room(sum(counts), max(bests), sum(slots), 0 if reached else sum(free))

    def _own_room(self, diagnosis: Diagnosis, ranks: dict[NodeView, float]) -> _Room:
        serving = [node for node in ranks if self._serves(node)]
        slots = sum(_seats(diagnosis, node, node.profile.resources) for node in serving)
        is_open = (n for n in serving if not (n.reservation or diagnosis.refusals[n]))
        free = sum(_seats(diagnosis, node, node.free) for node in is_open)
        members = parallel.members if (parallel := diagnosis.spec.parallel) else 1
        rank = max(ranks[node] for node in serving or ranks)
        return _Room(len(serving), rank, slots // members, free // members)

    async def _rooms_at(
        self, sites: list[NodeView], diagnosis: Diagnosis, cluster: Cluster, proc: int
    ) -> list[_Room]:
        """One for each site that might ever run it. The diagnosis gets the others' reasons."""
        for site in sites:
            await Turns().finish(diagnosis.examine(site))
        allowed = [site for site in sites if not diagnosis.refusals[site]]
        asked = list(filter(self._serves, allowed))
        rooms = [_NO_PROMISE] * (len(allowed) - len(asked))
        words = await self._canvassing.ask(asked, cluster, proc) if asked else []
        for site, word in zip(asked, words, strict=True):
            if isinstance(word, Volunteer):
                cpus = max(1, diagnosis.spec.requests.get("cpus", 1))
                slots = max(0, min(word.count, site.profile.resources.get("cpus", 0) // cpus))
                free = max(0, min(slots, site.free.get("cpus", 0) // cpus))
                rooms.append(_Room(_nodes_in(site), _finite(word.rank), slots, free))
            elif word and word.retry_ms is None and not word.wants_detail:
                text = f"{site.name}: {word.reason}"
                diagnosis.refusals[site] = [Refusal(SITE, text, problem=text)]
            else:
                rooms.append(_NO_PROMISE)
        return rooms

    async def _examine(
        self, diagnosis: Diagnosis, nodes: list[NodeView], began_s: float
    ) -> dict[NodeView, float]:
        """The nodes that could ever run it, with its Rank of each."""
        ranks: dict[NodeView, float] = {}
        turns = Turns(began_s + GIVE_UP_AFTER_S - time.monotonic())
        for node in nodes:
            if ranks and time.monotonic() > began_s + EXAMINE_WITHIN_S:
                break
            if not await turns.finish(diagnosis.examine(node)):
                raise RefusedError("matching the job against its nodes takes too long")
            if diagnosis.could_ever_run_on(node):
                ranks[node] = _finite(diagnosis.trace(_RANK, JOB, node).value)
        return ranks


def _finite(rank: Any) -> float:
    return max(-1e300, min(as_rank(rank), 1e300))  # JSON has no infinity.


def _nodes_in(node: NodeView) -> int:
    nodes = node.ad.get("Nodes") if node.is_site else 1
    return nodes if type(nodes) is int else 0


def _is_among(diagnosis: Diagnosis, nodes: list[NodeView]) -> bool:
    """A pool's `shared_file_system` speaks of its own hosts, and a broker's may be a laptop."""
    if diagnosis.job.get("FileSystemDomain") == socket.gethostname():
        return True
    return any(share_files(diagnosis.job, node.ad) for node in nodes)


def _seats(diagnosis: Diagnosis, node: NodeView, room: dict[str, int]) -> int:
    takes = without(diagnosis.takes[node], diagnosis.pool_resources)
    seats = times_it_fits(takes, room) if any(takes.values()) else 1
    if diagnosis.spec.exclusive:
        seats = min(seats, int(room.get("cpus") == node.profile.resources.get("cpus")))
    return seats_on(parallel, seats) if (parallel := diagnosis.spec.parallel) else seats


def _why_not(diagnosis: Diagnosis) -> str:
    """With the clauses of its Requirements that no node meets."""
    if not diagnosis.refusals:
        return "it has no nodes"
    of_nodes = [found for node, found in diagnosis.refusals.items() if not node.is_site] or [[]]
    lasting = [{r for r in found if not r.is_passing} for found in of_nodes]
    unmet = set.intersection(
        *({r.text for r in rs if r.clause and r.side == JOB} for rs in lasting)
    )
    causes = diagnosis.causes()[:MAX_CAUSES] + [f"no node has {text}" for text in sorted(unmet)[:1]]
    return "; ".join(cause[:MAX_CAUSE_CHARS] for cause in causes)
